"""What a queue allows each of its containers, and who must end when containers use too much memory."""

from collections.abc import Mapping
from typing import TypeVar

from aioyarn.protocols.sandbox import Sandbox
from aioyarn.protocols.wire import Record

# These bind a tenant's container if its queue gives no others.
DEFAULT_MAX_DISK = 10 * 1024  # MiB
DEFAULT_MAX_PROCESSES = 4096
DEFAULT_MAX_KILL_GRACE = 60  # Seconds

KeyT = TypeVar("KeyT")


class QueueLimits(Record, frozen=True, gc=False):
    """The settings of a container's queue that its node enforces. `max_disk` is in MiB.

    `is_memory_capped` says that the queue or one above it has a maximum for memory. The node then spends more
    on measuring exactly. `max_memory` is the least of those maxima, in MiB, apart from any for a node label.
    """

    max_disk: int | None = None
    max_processes: int | None = None
    is_memory_capped: bool = False
    max_memory: int | None = None


NO_LIMITS = QueueLimits()


class QueuePolicy(Record, frozen=True, gc=False):
    """What a queue, with what it inherits, says about each of its jobs. See `Queue` for the fields."""

    limits: QueueLimits = NO_LIMITS
    sandbox: Sandbox | bool = True
    default_memory: int | None = None
    default_timeout: float | None = None
    max_kill_grace: float | None = None


DEFAULT_POLICY = QueuePolicy()


def choose_victims(usage: Mapping[KeyT, tuple[int, int]], limit: int) -> list[KeyT]:
    """Return the containers to end so that the rest fit in `limit`, the furthest above its request first.

    `usage` has each container's use and request. One that keeps within its request is never chosen, even if
    the limit has been lowered since it started.
    """
    excess, victims = sum(used for used, _ in usage.values()) - limit, []
    for key, (used, request) in sorted(usage.items(), key=lambda item: item[1][1] - item[1][0]):
        if excess <= 0 or used <= request:
            break
        victims.append(key)
        excess -= used
    return victims
