"""A mapping from UIDs to digests that takes about 60 bytes an entry, where a dict takes about 180."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping

import msgspec

BUCKET = 32  # the most entries in an average bucket; each lookup decodes one bucket

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[str, int]).decode


class PackedDigests(MutableMapping[str, int]):
    """A hash table whose buckets are encoded dicts.

    A dict would also keep each object's UID string. Those are spread among the rest of a list's records, so Python
    could not return that memory after the list.
    """

    def __init__(self, digests: Mapping[str, int]) -> None:
        self._buckets, self._size = [_encode({})], 0
        self.update(digests)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        for bucket in self._buckets:
            yield from _decode(bucket)

    def __getitem__(self, uid: str) -> int:
        return self._find(uid)[1][uid]

    def __setitem__(self, uid: str, digest: int) -> None:
        index, bucket = self._find(uid)
        self._size += uid not in bucket
        bucket[uid] = digest
        self._buckets[index] = _encode(bucket)
        if self._size > BUCKET * len(self._buckets):
            self._split_buckets()

    def __delitem__(self, uid: str) -> None:
        index, bucket = self._find(uid)
        del bucket[uid]
        self._size -= 1
        self._buckets[index] = _encode(bucket)

    def _find(self, uid: str) -> tuple[int, dict[str, int]]:
        index = hash(uid) % len(self._buckets)
        return index, _decode(self._buckets[index])

    def _split_buckets(self) -> None:
        """Double the number of buckets. Each entry stays in its bucket, or moves up by the old number."""
        count = len(self._buckets)
        for index in range(count):
            bucket = _decode(self._buckets[index])
            moved = {uid: bucket.pop(uid) for uid in list(bucket) if hash(uid) % (2 * count) != index}
            self._buckets[index] = _encode(bucket)
            self._buckets.append(_encode(moved))
