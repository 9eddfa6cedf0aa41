import asyncio

import pytest

from watcher.watch import sync_turns
from watcher.watch.sync_turns import AT_ONCE, SyncTurns


class Fleet:
    """Clusters whose lists never finish by themselves."""

    def __init__(self, size):
        self.turns, self.ends, self.probed = SyncTurns(), {}, set()
        self.tasks = [asyncio.create_task(self.sync(number)) for number in range(size)]

    async def sync(self, number):
        async def probe():
            self.probed.add(number)

        async with self.turns.take(probe) as self.ends[number]:
            await asyncio.Event().wait()

    async def started(self):
        """Return the number of clusters that got a turn, once every other one has waited through a probe."""
        for _ in range(2):
            self.probed.clear()
            while len(self.probed | self.ends.keys()) < len(self.tasks):
                await asyncio.sleep(0.001)
        return len(self.ends)


@pytest.fixture(autouse=True)
def frequent_probes(monkeypatch):
    monkeypatch.setattr(sync_turns, "WHILE_WAITING_EVERY", 0.005)


def test_a_turn_passes_on_once_whether_it_is_ended_or_its_cluster_fails():
    async def scenario():
        fleet = Fleet(AT_ONCE + 3)
        assert await fleet.started() == AT_ONCE
        fleet.ends[0]()
        assert await fleet.started() == AT_ONCE + 1
        fleet.tasks[0].cancel()
        fleet.tasks[1].cancel()
        assert await fleet.started() == AT_ONCE + 2

    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_slow_clusters_do_not_hold_up_the_rest(monkeypatch):
    async def scenario():
        fleet = Fleet(3 * AT_ONCE)
        while await fleet.started() < 3 * AT_ONCE:
            pass
        assert not any(task.done() for task in fleet.tasks)

    monkeypatch.setattr(sync_turns, "LONGEST_TURN", 0.01)
    asyncio.run(asyncio.wait_for(scenario(), 30))
