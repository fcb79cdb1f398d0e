"""What a queue is guaranteed and allowed of its parent, worked out in exact fractions."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from aioyarn.protocols.queues import Queue
from aioyarn.protocols.resources import GPU, Resource, parse_memory

# An amount for each kind of resource, in the order of `Kinds.names`.
Amounts = list[Fraction]
_ZERO = Fraction(0)
# Fractions are slow to make, and thousands of queues have the same few settings.
_VALUES_CACHED = 1024


@lru_cache(_VALUES_CACHED, typed=True)
def exact(number: float) -> Fraction:
    """Return the decimal that the user wrote, rather than the binary float nearest to it."""
    return Fraction(str(number))


@lru_cache(_VALUES_CACHED, typed=True)
def exact_part(percent: float) -> Fraction:
    """Return a percentage as an exact fraction of 1."""
    return exact(percent) / 100


def slot_user_limit_percent(settings: Queue) -> Fraction:
    """Return a queue's `min_user_percent` under the slot rules, where the default is 100."""
    return exact(100 if settings.min_user_percent is None else settings.min_user_percent)


class QueueCapacities(Struct, frozen=True, eq=False):
    """A queue's configured guarantee and maximum under one label.

    Queues with the same settings nearly always get the same object, so that it can be the key of a cache.

    Attributes:
        amounts: The guarantee, if it is given as amounts. At most one of this and the next two is set.
        part: The guarantee as a fraction of the parent's.
        weight: The guarantee as a weight among siblings.
        max_part: The maximum as a fraction of the parent's maximum.
        max_amounts: The maximum as amounts, by the name of the resource.
        has_explicit_maximum: Whether `max_part` is enforced even when it is 1.
    """

    amounts: Resource | None = None
    part: Fraction = _ZERO
    weight: Fraction = _ZERO
    max_part: Fraction = Fraction(1)
    max_amounts: dict[str, int] = {}
    has_explicit_maximum: bool = False

    @classmethod
    def of(cls, queue: Queue) -> "QueueCapacities":
        """Read them from a queue's settings. Raises `InvalidRequest` if `max_memory` is not a size."""
        memory = None if queue.max_memory is None else parse_memory(queue.max_memory)
        maxima = {"memory": memory, "vcores": queue.max_vcores, GPU: queue.max_gpus}
        limits = {name: n for name, n in maxima.items() if n is not None} | dict(queue.max_resources)
        return _capacities(queue.capacity, queue.weight, queue.max_capacity, tuple(limits.items()))

    @classmethod
    def on_slots(cls, queue: Queue) -> "QueueCapacities":
        """Read them for a slot pool, where amounts of memory and vcores mean nothing.

        Reserved slots can take a queue's usage past the pool's total, so even a maximum of 100% has an
        effect.
        """
        capacity = None if isinstance(queue.capacity, Resource) else queue.capacity
        return _capacities(capacity, queue.weight, queue.max_capacity, (), queue.max_capacity is not None)

    @property
    def has_maximum(self) -> bool:
        return self.max_part < 1 or bool(self.max_amounts) or self.has_explicit_maximum

    def without_guarantee(self) -> "QueueCapacities":
        return _without_guarantee(self)

    def maximum(self, parents: Amounts, names: Sequence[str]) -> Amounts:
        """Return the queue's maximum, given its parent's."""
        parts = zip((amount * self.max_part for amount in parents), names, strict=False)
        return [min(part, Fraction(self.max_amounts.get(name, part))) for part, name in parts]


@lru_cache(_VALUES_CACHED)
def _capacities(
    capacity: Resource | float | None,
    weight: float | None,
    max_capacity: float | None,
    max_amounts: tuple[tuple[str, int], ...],
    has_explicit_maximum: bool = False,
) -> QueueCapacities:
    maxima = QueueCapacities(
        max_part=exact_part(100 if max_capacity is None else max_capacity),
        max_amounts=dict(max_amounts),
        has_explicit_maximum=has_explicit_maximum,
    )
    if isinstance(capacity, Resource):
        return replace(maxima, amounts=capacity)
    if capacity is not None:
        return replace(maxima, part=exact_part(capacity))
    return replace(maxima, weight=exact(1 if weight is None else weight))


@lru_cache(_VALUES_CACHED)
def _without_guarantee(capacities: QueueCapacities) -> QueueCapacities:
    return replace(capacities, amounts=None, part=_ZERO, weight=_ZERO)


class ChildCapacities:
    """The sums of the guarantees of a parent's children, which say how the parent is divided.

    Amounts are served first, then percentages of the rest, and weights share what those leave.
    """

    def __init__(self) -> None:
        self.amounts: Counter[Resource] = Counter()
        self.parts = self.weights = _ZERO

    @property
    def by_weight_alone(self) -> bool:
        return not self.amounts and not self.parts

    def count(self, capacities: QueueCapacities, times: int) -> None:
        """Add so many children with these capacities, or subtract them if `times` is negative."""
        if capacities.part:
            self.parts += capacities.part * times
        if capacities.weight:
            self.weights += capacities.weight * times
        if capacities.amounts is not None:
            self.amounts[capacities.amounts] += times
            if not self.amounts[capacities.amounts]:
                del self.amounts[capacities.amounts]

    def total_amounts(self, whole: Amounts, names: Sequence[str]) -> Amounts:
        """Return the sum of the children's amounts, which may exceed the parent's `whole`."""
        total = [_ZERO] * len(whole)
        for amounts, times in self.amounts.items():
            total = [
                sum_ + n * times for sum_, n in zip(total, _with_defaults(amounts, whole, names), strict=True)
            ]
        return total

    def part_of_rest(self, capacities: QueueCapacities) -> Fraction:
        """Return a child's fraction of what is left once the amounts have been served."""
        if capacities.weight:
            return max(1 - self.parts, _ZERO) * capacities.weight / self.weights
        return capacities.part

    def guarantee(
        self, capacities: QueueCapacities, whole: Amounts, total_amounts: Amounts, names: Sequence[str]
    ) -> Amounts:
        """Return a child's guarantee, given its parent's (`whole`) and the parent's `total_amounts`."""
        if capacities.amounts is None:
            part = self.part_of_rest(capacities)
            return [max(n - taken, _ZERO) * part for n, taken in zip(whole, total_amounts, strict=True)]
        # If the parent has less than its children are guaranteed, they all shrink in proportion.
        wanted = zip(_with_defaults(capacities.amounts, whole, names), whole, total_amounts, strict=True)
        return [own * n / taken if taken > n else own for own, n, taken in wanted]


def _with_defaults(amounts: Resource, whole: Amounts, names: Sequence[str]) -> Amounts:
    """Fill in the kinds that `amounts` leaves out, at the largest fraction of `whole` that it does give."""
    by_name = amounts.amounts()
    given = [(Fraction(by_name.get(name, 0)), n) for name, n in zip(names, whole, strict=False)]
    part = min(max((own / n for own, n in given if n), default=_ZERO), Fraction(1))
    return [own or n * part for own, n in given]
