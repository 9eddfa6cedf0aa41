"""Lists full objects and keeps each one compressed. Decoded, 20,000 of them would take about 200 MB."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping

import msgspec

from limbo.diagnosis.core.reader import FullName, full_name
from limbo.kube.client import Client
from limbo.kube.decode import JSON, Page, decode_full_list, decode_json
from limbo.records import APIResource, Json

PAGE = 1000  # only one page at a time is decoded


class CompressedObjects(Mapping[FullName, Json]):
    """Objects of one kind are much alike, so the first one serves as the compression dictionary for all."""

    def __init__(self) -> None:
        self._compressed: dict[FullName, bytes] = {}
        self._first = b""

    def add(self, obj: Json) -> None:
        encoded = msgspec.json.encode(obj)
        self._first = self._first or encoded
        compressor = zlib.compressobj(1, memLevel=4, zdict=self._first)
        self._compressed[full_name(obj)] = compressor.compress(encoded) + compressor.flush()

    def __getitem__(self, name: FullName) -> Json:
        return decode_json(zlib.decompressobj(zdict=self._first).decompress(self._compressed[name]))

    def __iter__(self) -> Iterator[FullName]:
        return iter(self._compressed)

    def __len__(self) -> int:
        return len(self._compressed)


def list_compressed(
    client: Client, namespace: str | None, fields: str, resource: APIResource, retry_for: float
) -> CompressedObjects:
    found = CompressedObjects()

    def keep(served: APIResource, body: bytes) -> Page[Json]:
        page = decode_full_list(served, body)
        for obj in page.items:
            found.add(obj)
        page.items.clear()
        return page

    client.list_pages(resource, namespace, {"limit": PAGE, "fieldSelector": fields}, keep, JSON, retry_for)
    return found
