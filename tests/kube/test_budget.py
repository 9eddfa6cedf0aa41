import pytest

from limbo.kube import budget
from tests.kube.scripted import scripted


@pytest.fixture
def waits(monkeypatch):
    """Stop the budget's clock, and record the waits instead of sleeping."""
    seconds = []
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: 100.0, "sleep": seconds.append}))
    return seconds


def test_requests_past_the_burst_wait_their_turn_and_another_client_overtakes_them(waits):
    with scripted({"/x": (200, {})}) as server:
        other = server.client()
        client = budget.BudgetedClient(other.credentials, per_second=2)
        for _ in range(2 * budget.BURST_SECONDS + 2):
            client.request("GET", "/x")
        other.request("PATCH", "/x", body={})

    assert waits == [0] * 2 * budget.BURST_SECONDS + [0.5, 1]


def test_a_large_response_counts_as_several_requests(waits):
    with scripted({"/x": (200, {"data": "x" * 10 * budget.BYTES_PER_REQUEST})}) as server:
        client = budget.BudgetedClient(server.client().credentials, per_second=1)
        client.request("GET", "/x")
        client.request("GET", "/x")

    assert waits == [0, 12 - budget.BURST_SECONDS]
