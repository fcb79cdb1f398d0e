"""Two compact maps for a keyed sweep, which must hold the name and the result of every task that it has run.

A dict costs over 100 bytes for each entry, with the objects of its key and value. These hold no object for
each task.
"""

import zlib
from collections.abc import Iterator

from aioyarn.protocols import codec
from aioyarn.protocols.jobs import DIGEST_BYTES

RESULTS_PER_BLOCK = 32
# A larger block is left as it is. Reading one result of it would take too long, in a list that is shuffled.
MAX_BLOCK_BYTES = 2**16

_BUCKETS = 1024
_NUMBER_BYTES = 8
_ENTRY_BYTES = DIGEST_BYTES + _NUMBER_BYTES


class PackedResults:
    """Encoded outcomes by number. Neighbours are much alike, so each full block of them is compressed."""

    __slots__ = ("_last_read", "_loose", "_packed")

    def __init__(self) -> None:
        # By the number of the block. Each block is in one of the two.
        self._loose: dict[int, dict[int, bytes]] = {}
        self._packed: dict[int, bytes] = {}
        self._last_read: tuple[bytes, list[bytes]] | None = None  # A packed block, and its content.

    def __contains__(self, number: int) -> bool:
        block = number // RESULTS_PER_BLOCK
        return block in self._packed or number in self._loose.get(block, ())

    def __iter__(self) -> Iterator[int]:
        for block in self._packed:
            yield from _numbers_in(block)
        for results in self._loose.values():
            yield from results

    def __getitem__(self, number: int) -> bytes:
        block, place = divmod(number, RESULTS_PER_BLOCK)
        return self._read(block)[place] if block in self._packed else self._loose[block][number]

    def __setitem__(self, number: int, result: bytes) -> None:
        block = number // RESULTS_PER_BLOCK
        results = self._loosen(block)
        results[number] = result
        if len(results) == RESULTS_PER_BLOCK and sum(map(len, results.values())) <= MAX_BLOCK_BYTES:
            in_order = [results[each] for each in _numbers_in(block)]
            self._packed[block] = zlib.compress(codec.encode_value(in_order), level=1)
            del self._loose[block]

    def pop(self, number: int) -> bytes:
        return self._loosen(number // RESULTS_PER_BLOCK).pop(number)

    def _loosen(self, block: int) -> dict[int, bytes]:
        if block in self._packed:
            self._loose[block] = dict(zip(_numbers_in(block), self._read(block), strict=True))
            del self._packed[block]
        return self._loose.setdefault(block, {})

    def _read(self, block: int) -> list[bytes]:
        packed = self._packed[block]
        if self._last_read is None or self._last_read[0] is not packed:
            self._last_read = packed, codec.decode_value(zlib.decompress(packed), list[bytes])
        return self._last_read[1]


def _numbers_in(block: int) -> range:
    return range(block * RESULTS_PER_BLOCK, (block + 1) * RESULTS_PER_BLOCK)


class NumbersByName:
    """Maps digests to numbers. Each bucket is one run of entries, and an entry is a digest and its number.

    Python's salted hash chooses the bucket, so that a client cannot send names that all fall into one.
    """

    __slots__ = ("_buckets",)

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def get(self, name: bytes) -> int | None:
        bucket = self._buckets.get(hash(name) % _BUCKETS)
        if bucket is None or (start := _find(bucket, name)) is None:
            return None
        return int.from_bytes(bucket[start + DIGEST_BYTES : start + _ENTRY_BYTES])

    def put(self, name: bytes, number: int) -> None:
        self.discard(name)
        self._buckets.setdefault(hash(name) % _BUCKETS, bytearray()).extend(
            name + number.to_bytes(_NUMBER_BYTES)
        )

    def discard(self, name: bytes) -> None:
        bucket = self._buckets.get(hash(name) % _BUCKETS)
        if bucket is not None and (start := _find(bucket, name)) is not None:
            del bucket[start : start + _ENTRY_BYTES]


def _find(bucket: bytearray, name: bytes) -> int | None:
    """Return where the name's entry starts. The same bytes may also occur across two entries."""
    start = bucket.find(name)
    while start > 0 and start % _ENTRY_BYTES:
        start = bucket.find(name, start + _ENTRY_BYTES - start % _ENTRY_BYTES)
    return None if start < 0 else start
