"""The overview and a finding's page, with a long history and with a tenth of it."""

from __future__ import annotations

import itertools
import os
import statistics

from bench.report import say
from bench.run.ground import MB, Ground, Line, at_most, percentile
from bench.run.history import History

DELETIONS = 500_000
SAMPLES, WARM_UP = 200, 5


def measure(ground: Ground) -> list[Line]:
    history, most = History(ground), ground.scaled(DELETIONS, 10)
    timings = []
    for size in (most // 10, most):
        say(f"Storing {size:,} past deletions")
        history.grow(size)
        os.sync()  # or the kernel is still writing the copies out while the pages are timed
        ground.calm()
        timings.append(_sample(ground, size))
    megabytes = ground.one("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") / MB
    ground.notes.append(f"With {most:,} past deletions the database was {megabytes:,.0f} MB.")
    few, many = timings
    return [
        at_most(f"{page}, p95, with {most:,} past deletions", many[page], few[page], 1.5, "ms", f"with {most // 10:,}")
        for page in many
    ]


def _sample(ground: Ground, size: int) -> dict[str, float]:
    stuck = ground.sql("SELECT id, name FROM findings_finding WHERE state = 'stuck' ORDER BY id")
    turns = itertools.islice(itertools.cycle(stuck), WARM_UP + ground.scaled(SAMPLES, 20))
    both = [(ground.fetch("/", "example.test"), ground.fetch(f"/findings/{id}", name)) for id, name in turns]
    columns = dict(zip(("Overview", "A finding's page"), zip(*both[WARM_UP:], strict=True), strict=True))
    medians = " and ".join(f"{1000 * statistics.median(seconds):.0f}" for seconds in columns.values())
    ground.notes.append(f"With {size:,} past deletions the two pages' medians were {medians} ms.")
    return {page: 1000 * percentile(seconds, 0.95) for page, seconds in columns.items()}
