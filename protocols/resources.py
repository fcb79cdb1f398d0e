"""Amounts of memory, vcores and named resources."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from msgspec.structs import force_setattr

from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.values import brief_repr, whole_number
from aioyarn.protocols.wire import Record

MIB = 2**20
MAX_AMOUNT = 2**40
GPU = "yarn.io/gpu"  # The named resource that stands for devices, under Hadoop's name.
SLOTS = "slots"  # The named resource under which reports count map or reduce slots.

_SIZE = re.compile(r"\s*([0-9]{1,20}|[0-9]{0,20}\.[0-9]{1,20})\s*(b|[kmgt](?:i?b?))?\s*", re.IGNORECASE)
_RESOURCE_NAME = re.compile(r"[A-Za-z][\w./-]{0,63}", re.ASCII)


def parse_memory(amount: int | str) -> int:
    """Return a size in whole MiB, rounded up. Raises `InvalidRequest`."""
    return amount if type(amount) is int else -(-parse_bytes(amount) // MIB)


def parse_bytes(amount: int | str) -> int:
    """Return a size in bytes. As in Hadoop, MB and GB mean MiB and GiB, and a bare number is MiB."""
    if (mebibytes := whole_number(amount)) is not None:
        return mebibytes * MIB
    match = _SIZE.fullmatch(amount) if isinstance(amount, str) else None
    if match is None:
        raise InvalidRequest(
            f"Invalid memory size {brief_repr(amount)}: give whole MiB, or text such as '2GiB'"
        )
    power = "bkmgt".index((match[2] or "m")[0].lower())
    exact: Fraction = Fraction(match[1]) * 1024**power
    return math.ceil(exact)


class Resource(Record, frozen=True, gc=False):
    """An amount of memory, vcores and named resources. Resources can be added and subtracted.

    Attributes:
        memory: MiB. Text such as "2GiB" is converted.
        vcores: Virtual cores.
        resources: Counts of anything else by name, such as `{"licence": 1}`.

    Raises:
        InvalidRequest: An amount is not a whole number, or a size or a name is malformed.
    """

    memory: int = 0
    vcores: int = 0
    resources: dict[str, int] = {}

    if TYPE_CHECKING:

        def __init__(
            self, memory: int | str = 0, vcores: int = 0, resources: Mapping[str, int] = ...
        ) -> None: ...

    def __post_init__(self) -> None:
        if type(self.memory) is not int:
            force_setattr(self, "memory", parse_memory(self.memory))
        if type(self.vcores) is not int:
            force_setattr(self, "vcores", _whole("vcores", self.vcores))
        if self.resources != {}:
            if not isinstance(self.resources, Mapping):
                raise InvalidRequest(f"resources must be a dict, not {type(self.resources).__name__}")
            for name in self.resources:
                _check_name(name)
            counts = {name: _whole(name, amount) for name, amount in self.resources.items()}
            force_setattr(self, "resources", {name: count for name, count in counts.items() if count})

    def __hash__(self) -> int:
        return hash((self.memory, self.vcores, *sorted(self.resources.items())))

    def __str__(self) -> str:
        named = "".join(f", {name}: {amount}" for name, amount in self.resources.items())
        return f"<memory:{self.memory}, vCores:{self.vcores}{named}>"

    def __sub__(self, other: "Resource") -> "Resource":
        named = {
            name: self.resources.get(name, 0) - other.resources.get(name, 0)
            for name in self.resources | other.resources
        }
        return Resource(self.memory - other.memory, self.vcores - other.vcores, named)

    def __add__(self, other: "Resource") -> "Resource":
        return self - (Resource() - other)

    @classmethod
    def total(cls, parts: Sequence["Resource"]) -> "Resource":
        """Return the sum of `parts`."""
        named: Counter[str] = Counter()
        for part in parts:
            if part.resources:
                named.update(part.resources)
        return cls(sum([part.memory for part in parts]), sum([part.vcores for part in parts]), dict(named))

    @property
    def gpus(self) -> int:
        """The number of GPUs, which `resources` holds under Hadoop's name for them."""
        return self.resources.get(GPU, 0)

    @property
    def slots(self) -> int:
        """The number of map or reduce slots, in a report on a cluster that has them."""
        return self.resources.get(SLOTS, 0)

    def amounts(self) -> dict[str, int]:
        """Return every amount by name, `memory` and `vcores` included."""
        return {"memory": self.memory, "vcores": self.vcores, **self.resources}

    def capped_by(self, limit: "Resource", fill: bool = False) -> "Resource":
        """Return this resource, with no amount above `limit`.

        Args:
            limit: The most of each kind. An amount of 0 there means no limit.
            fill: Whether an amount that is 0 here becomes the limit's.
        """
        amounts = self.amounts()
        for name, most in limit.amounts().items():
            if most:
                amounts[name] = min(amounts.get(name) or most * fill, most)
        return Resource(amounts.pop("memory"), amounts.pop("vcores"), amounts)

    def fits_in(self, other: "Resource") -> bool:
        """Whether `other` has at least as much of every kind."""
        return (
            self.memory <= other.memory
            and self.vcores <= other.vcores
            and all(amount <= other.resources.get(name, 0) for name, amount in self.resources.items())
        )


def _whole(name: str, amount: object) -> int:
    if (number := whole_number(amount)) is None:
        raise InvalidRequest(f"{name} must be a whole number, not {brief_repr(amount)}")
    return number


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not _RESOURCE_NAME.fullmatch(name) or name in ("memory", "vcores"):
        raise InvalidRequest(
            f"Invalid resource name {brief_repr(name)}: use up to 64 letters, digits and _ . / -, "
            "starting with a letter; 'memory' and 'vcores' have their own arguments"
        )
