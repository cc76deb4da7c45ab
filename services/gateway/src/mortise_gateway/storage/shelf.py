"""One key's view of the store. It compresses what it keeps, and takes a damaged entry for one that is gone."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import zstandard

from mortise_common.errors import BodyTooLargeError
from mortise_gateway.core import limits
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.storage.store import Entry, Store

_LARGE_BYTES = 64 * 2**10


@dataclass(frozen=True)
class Shelf:
    # None where storing is switched off.
    store: Store | None
    # The key's name, so that its responses outlast a rotation.
    owner: str

    async def put(self, name: str, entry: Entry) -> bool:
        """Stores an entry, and returns whether it was kept. One that no request could bring back is not."""
        size = sum(map(len, entry.values()))
        if not self.store or size > limits.BODY_BYTES:
            return False
        return await self.store.put(self.owner, name, await in_thread_if(size > _LARGE_BYTES, lambda: _packed(entry)))

    async def get(self, names: Sequence[str], part: str) -> dict[str, bytes]:
        """Returns that part of each of the entries that are still there."""
        if not self.store or not names:
            return {}
        found = zip(names, await self.store.get(self.owner, names, part), strict=True)
        return await asyncio.to_thread(_unpacked, {name: data for name, data in found if data})

    async def delete(self, name: str) -> bool:
        return self.store is not None and await self.store.delete(self.owner, name)


def _packed(entry: Entry) -> Entry:
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    return {part: compressor.compress(data) for part, data in entry.items()}


def _unpacked(packed: dict[str, bytes]) -> dict[str, bytes]:
    decompressor, found, room = zstandard.ZstdDecompressor(), {}, limits.BODY_BYTES
    for name, data in packed.items():
        try:
            room -= zstandard.frame_content_size(data)
            if room < 0:
                raise BodyTooLargeError(f"The stored items are larger than the limit of {limits.BODY_BYTES >> 20} MiB.")
            found[name] = decompressor.decompress(data)
        except zstandard.ZstdError:
            continue
    return found
