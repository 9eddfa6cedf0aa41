import tracemalloc
import uuid

from hypothesis import given
from hypothesis import strategies as st

from watcher.watch.packed_digests import PackedDigests

DIGESTS = st.integers(-(2**63), 2**63 - 1)
UIDS = st.text(max_size=3) | st.integers(0, 200).map(str)


@given(st.integers(0, 200), st.lists(st.tuples(UIDS, st.none() | DIGESTS)))
def test_it_behaves_like_a_dict(size, steps):
    plain = {str(n): n for n in range(size)}
    packed = PackedDigests(plain)

    for uid, digest in steps:
        if digest is None:
            assert packed.pop(uid, None) == plain.pop(uid, None)
        else:
            packed[uid] = plain[uid] = digest

    assert (dict(packed), len(packed)) == (plain, len(plain))


def test_an_entry_takes_under_80_bytes():
    digests = {str(uuid.UUID(int=n)): 2**62 + n for n in range(1000)}
    tracemalloc.start()
    try:
        packed = PackedDigests(digests)
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/watch/packed_digests.py")])
    finally:
        tracemalloc.stop()

    assert 36 < sum(trace.size for trace in traces.traces) / len(packed) < 80
