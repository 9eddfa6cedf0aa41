"""Shows that the rows on the mock fail when Limbo costs too much, or gives a wrong answer."""

import pytest

from bench.mock import scenarios
from bench.mock.client import Mock
from bench.run import ownership, testbed
from bench.run.deployment import deploy

pytestmark = pytest.mark.usefixtures("servers")


def test_a_scan_that_takes_too_much_memory_misses_its_target(monkeypatch):
    monkeypatch.setattr(ownership, "MOST_MIB", 10)

    assert [row.met for row in ownership.fan(testbed.Testbed(scale=0))] == [False, False]


def test_a_scan_that_names_the_wrong_finalizer_fails_its_row(monkeypatch):
    monkeypatch.setattr(scenarios, "LEAF_FINALIZER", "other.vendor.io/cleanup")  # the mock's process keeps its own

    with pytest.raises(AssertionError, match="right cause for 0 objects of 101"):
        ownership.fan(testbed.Testbed(scale=0))


def test_linear_growth_meets_the_target_and_quadratic_growth_misses_it():
    def cost(depth):
        return ownership.Cost(cpu_seconds=1 + depth / 100, megabytes=80 + depth**2 / 1000)

    assert [row.met for row in ownership.growth("scan", cost, shallow=500)] == [True, False]


def test_a_server_that_grows_past_the_cap_is_killed():
    with Mock(objects=4, kinds=1) as mock, pytest.raises(MemoryError, match="`limbo up` grew past 30 MB"):
        deploy(mock, most_megabytes=30).__enter__()
