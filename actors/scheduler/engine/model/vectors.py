"""Stores a resource as one integer, with a 64-bit field for each kind: memory, vcores, then the named ones.

Every decision adds, subtracts and compares resources at every level of the tree. On integers, `+` and `-` do
that for all kinds at once and exactly, and a kind that appears later is simply zero in older values. Compare
with `fits`, never with `<=` alone, and use `remaining` where a difference could be negative in any kind.
"""

from collections.abc import Iterable

from aioyarn.protocols.errors import Rejected
from aioyarn.protocols.resources import Resource

Vector = int

MAX_KINDS = 32
_BITS = 64
_FIELD = (1 << _BITS) - 1
# The top bit of each field. A subtraction sets it in the lowest field that would go below zero.
_GUARDS = sum(1 << (_BITS * (kind + 1) - 1) for kind in range(MAX_KINDS))
# The same bits for the first few kinds only. Short integers are faster, and most clusters have two kinds.
_GUARDS_UP_TO = [_GUARDS % (1 << (_BITS * (kind + 1))) for kind in range(MAX_KINDS)]
_ONES = _GUARDS >> (_BITS - 1)
# The largest amount of every kind.
UNLIMITED = _GUARDS - _ONES


def fits(size: Vector, room: Vector) -> bool:
    """Whether `size` is at most `room` in every kind."""
    return size <= room and not (room - size) & _GUARDS


def componentwise_min(one: Vector, other: Vector) -> Vector:
    """Return the smaller amount of each kind."""
    if one > other:
        one, other = other, one
    if other is UNLIMITED or not (other - one) & _GUARDS:
        return one
    guards = _GUARDS_UP_TO[other.bit_length() // _BITS]
    other_is_smaller = ((one | guards) - other) & guards
    mask = other_is_smaller - (other_is_smaller >> (_BITS - 1))
    return (other & mask) | (one & ~mask)


def componentwise_max(one: Vector, other: Vector) -> Vector:
    """Return the larger amount of each kind."""
    return one + remaining(other, one)


def remaining(limit: Vector, used: Vector) -> Vector:
    """Return `limit - used`, with zero for each kind that would be negative."""
    left = limit - used
    return left if left >= 0 and not left & _GUARDS else limit - componentwise_min(limit, used)


def kinds_in(vector: Vector) -> Vector:
    """Return a mask of the kinds that are not zero. `other & kinds_in(vector)` keeps only those kinds."""
    present = ((vector | _GUARDS) - _ONES) & _GUARDS
    return present - (present >> (_BITS - 1))


def first_kind(vector: Vector) -> int:
    """Return the index of the first kind that is not zero."""
    return ((vector & -vector).bit_length() - 1) // _BITS


def amount_of(vector: Vector, kind: int) -> int:
    return (vector >> (_BITS * kind)) & _FIELD


def copies_in(room: Vector, size: Vector, most: int) -> int:
    """Return how many times `size` fits in `room`, up to `most`."""
    while size:
        if size & _FIELD:
            most = min(most, (room & _FIELD) // (size & _FIELD))
        room, size = room >> _BITS, size >> _BITS
    return most


def memory_of(vector: Vector) -> int:
    return vector & _FIELD


def vcores_of(vector: Vector) -> int:
    return (vector >> _BITS) & _FIELD


def with_memory_and_vcores(vector: Vector, memory: int, vcores: int) -> Vector:
    return (vector >> 2 * _BITS << 2 * _BITS) | (vcores << _BITS) | memory


def from_amounts(amounts: Iterable[int]) -> Vector:
    return sum(amount << (_BITS * kind) for kind, amount in enumerate(amounts))


def to_amounts(vector: Vector, kinds: int) -> list[int]:
    return [amount_of(vector, kind) for kind in range(kinds)]


class Kinds:
    """Assigns each named resource its field, and converts between a `Resource` and a `Vector`."""

    def __init__(self) -> None:
        self.names = ["memory", "vcores"]

    def __len__(self) -> int:
        return len(self.names)

    def pack(self, resource: Resource) -> Vector:
        """Return the vector, giving each new name a field. Raises `Rejected` if there are too many names."""
        if not resource.resources:
            return resource.memory | (resource.vcores << _BITS)
        new = [name for name in resource.resources if name not in self.names]
        if len(self.names) + len(new) > MAX_KINDS:
            raise Rejected(f"A cluster may have at most {MAX_KINDS - 2} named resources")
        self.names += new
        amounts = resource.amounts()
        return from_amounts(amounts.get(name, 0) for name in self.names)

    def unpack(self, vector: Vector) -> Resource:
        memory, vcores, *named = to_amounts(vector, len(self.names))
        return Resource(memory, vcores, dict(zip(self.names[2:], named, strict=True)))


class Scale:
    """Measures a vector by its dominant share: its largest fraction of any kind in a pool's total.

    To stay exact without `Fraction`, a share is an integer, in units of 1 / `whole` of the pool.
    """

    def __init__(self, total: Vector, kinds: int) -> None:
        self.amounts = to_amounts(total, kinds)
        self.whole = 1
        for amount in self.amounts:
            self.whole *= amount or 1
        self._weights = [(_BITS * kind, self.whole // n) for kind, n in enumerate(self.amounts) if n]

    def dominant_share(self, vector: Vector) -> int:
        largest = 0
        for shift, weight in self._weights:
            share = ((vector >> shift) & _FIELD) * weight
            if share > largest:
                largest = share
        return largest
