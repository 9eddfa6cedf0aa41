"""The Overview's ranking and counts."""

import re

from limbo.diagnosis.core.model import State
from tests.ui import rows
from tests.ui.markup import text
from tests.ui.rows import ago, bucket, incident_of


def test_the_overview_ranks_critical_then_large_then_left_over(admin, prod):
    incident_of(prod, "left1", "left2", "left3", key="a", state=State.LEFTOVER, since=ago(days=9))
    incident_of(prod, "small", key="b")
    incident_of(prod, "large1", "large2", key="c")
    incident_of(prod, "critical", key="d", since=ago(hours=3))

    assert re.findall(r"such as (\w+)", text(admin.page("/"))) == ["critical", "large1", "small", "left1"]


def test_the_overview_counts_each_state_and_names_the_team_and_the_next_action(admin, prod):
    incident_of(prod, "a", "b", "c")
    rows.finding(prod, bucket("terminating"), State.DELETING)
    for name in ("slow", "slower"):
        rows.finding(prod, bucket(name), State.DELETING, waiting_until=ago(hours=-1))

    shown = text(admin.page("/"))

    assert re.findall(r"(Stuck|Terminating|Waiting|Leftover) (\d+)", shown) == [
        ("Stuck", "3"),
        ("Terminating", "1"),
        ("Waiting", "2"),
        ("Leftover", "0"),
    ]
    assert "3 25 min shop Likely Scale storage-manager up to 1" in shown


def test_a_clean_overview_says_what_is_being_watched(admin, prod):
    rows.coverage(prod, "pods")
    rows.coverage(prod, "nodes")
    rows.coverage(prod, "secrets", "excluded")

    assert "Nothing is stuck in Terminating or left over Limbo is watching 2 kinds in prod" in text(admin.page("/"))
