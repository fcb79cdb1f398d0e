"""The engine's records of nodes, applications, asks, allocations and reservations.

They refer to each other, and so share a module. Each is compared and hashed by identity. Here and throughout
the engine, a dict whose values are None serves as a set that keeps its order.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from aioyarn.actors.scheduler.engine.model.vectors import Vector, copies_in, remaining
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, PendingTotal, QueueNode
from aioyarn.protocols.records import ANY
from aioyarn.protocols.resources import Resource


class SchedulerNode(Struct, eq=False):
    """What one node contributes under one label.

    Attributes:
        number: The order in which it joined. Among equally empty nodes, the oldest is used first.
        free: The capacity that no container uses.
        room: What is free and not reserved.
        reserved: The total of its reservations, which may be more than is free.
        masters: What application masters use on it.
        present: False once it has been removed. Its allocations may outlast it.
        freed_at: When a container last left it.
        level: The vcores of its room, by which `NodeIndex` groups it.
        rank: Its sort key within that group: the memory of its room, then its age.
        reservations: What each reservation needs of this node.
    """

    id: str
    host: str
    rack: str
    label: str
    number: int
    capacity: Vector
    free: Vector
    room: Vector
    reserved: Vector = 0
    masters: Vector = 0
    present: bool = True
    freed_at: float = 0
    level: int = 0
    rank: int = 0
    allocations: dict["Allocation", None] = {}
    reservations: dict["Reservation", Vector] = {}

    @property
    def reservable(self) -> Vector:
        """What a new reservation can expect here once the containers have ended.

        Masters are not expected to end, because they may be waiting for the very ask that reserves.
        """
        return remaining(self.capacity, self.masters + self.reserved)

    def room_for(self, reservation: "Reservation") -> Vector:
        """Return what is free for a reservation, after the reservations ahead of it have had theirs."""
        ahead = sum(held for other, held in self.reservations.items() if other.rank < reservation.rank)
        return remaining(self.free, ahead)


class SchedulerApp(Struct, eq=False):
    """An application, as the scheduler sees it. `Engine.add_application` explains its first fields.

    Attributes:
        master: The size of its master's container, or 0 if the cluster runs no master for it.
        active: Whether the activation limits have let it in. Only then are its asks served.
        waiting: Whether it still waits for its first container.
        held: Whether it waits for other jobs to end, and so cannot be activated yet.
        ended: Whether it has been removed. It may still have containers.
        in_slots: Whether it is a map/reduce job under the slot rules.
        initialized: Whether a job in slots has been initialized, which must come before activation.
        task_memory: The MiB of a map and of a reduce task, so that a move can check later tasks too.
        pending: The total size of all that it still asks for.
        blacklist: The hosts and racks on which it takes no container.
    """

    id: str
    user: str
    queue: QueueNode
    priority: int
    number: int
    master: Vector = 0
    master_label: str = NO_LABEL
    active: bool = False
    waiting: bool = False
    held: bool = False
    ended: bool = False
    in_slots: bool = False
    initialized: bool = False
    task_memory: Mapping[str, int] | None = None
    pending: Vector = 0
    asks: dict[Hashable, "Ask"] = {}
    allocations: dict["Allocation", None] = {}
    blacklist: frozenset[str] = frozenset()

    @property
    def order(self) -> int:
        """Its sort key in its queue: the higher priority, then the older. Fair queues ignore priority."""
        settings = self.queue.settings
        by_priority = settings.priorities if self.in_slots else settings.ordering in (None, "fifo")
        return (2**31 - self.priority * by_priority) << 64 | self.number


class Locality(IntEnum):
    """How far from the hosts and racks that it names an ask may go. It widens as the ask waits."""

    NODE_LOCAL = 0
    RACK_LOCAL = 1
    OFF_SWITCH = 2


class AskPool(Protocol):
    """Somewhere that an ask waits to be served. `placement.pool.Pool` implements it."""

    def add_ask(self, ask: "Ask") -> None: ...

    def remove_ask(self, ask: "Ask") -> None: ...


class Ask(Struct, eq=False):
    """A request for `count` grants of one size and priority. `Engine.set_ask` explains most fields.

    In YARN's terms, it is all the `ResourceRequest`s of one key: that for `ANY`, and those for hosts and
    racks.

    Attributes:
        size: The size of one container.
        total: The size of one grant, which is `copies` containers.
        places: How many grants it wants on each host and rack that it names.
        strict: The locations that may not serve as a fallback, because `relax_locality` is false for them.
        locality: How far from `places` its locality delay lets it go now.
        waiting_since: When its locality delay began.
        wake_at: When `locality` is next due to widen.
        pools: The pools in which it is queued while it wants something.
        pending_totals: The totals of its queue and that queue's ancestors, which it keeps up to date.
        order: Its sort key while it is queued.
        bucket_key: None unless it is queued. Asks with equal keys can be placed on just the same nodes.
    """

    application: SchedulerApp
    key: Hashable
    label: str
    resource: Resource
    size: Vector
    copies: int
    total: Vector
    priority: int
    number: int
    for_master: bool = False
    # A speculative attempt of a slow task sets `may_reserve` to False, so that it takes only idle room, and
    # `avoid` to the host of the first attempt.
    may_reserve: bool = True
    avoid: str | None = None
    count: int = 0
    places: dict[str, int] = {}
    strict: dict[str, None] = {}  # A dict, because an empty set takes three times the memory.
    locality: Locality = Locality.OFF_SWITCH
    waiting_since: float = 0
    wake_at: float | None = None
    reservations: dict["Reservation", None] = {}
    pools: tuple[AskPool, ...] = ()
    pending_totals: Sequence[PendingTotal] = ()
    order: int = 0
    bucket_key: Hashable = None

    @property
    def takes_any_node(self) -> bool:
        """Whether it would take any node that has room, at this moment."""
        is_restricted = self.strict or self.application.blacklist or self.avoid
        return not is_restricted and self.locality is Locality.OFF_SWITCH

    def enqueue(self) -> None:
        """Queue the ask in its pools, if its application is active and it wants more than it has reserved.

        In slots, a fully reserved ask stays queued, because it still takes any node where it fits.
        """
        if self.bucket_key is not None or not self.application.active:
            return
        wants_more = self.count > len(self.reservations)
        if wants_more or (self.count and self.application.in_slots):
            self.order = (self.application.order << 32 | self.priority + 2**31) << 64 | self.number
            is_ordinary = self.takes_any_node and self.may_reserve and wants_more
            self.bucket_key = (self.size, self.copies) if is_ordinary else self
            for pool in self.pools:
                pool.add_ask(self)

    def dequeue(self) -> None:
        """Take the ask out of its pools. Call this before changing anything that its position depends on."""
        if self.bucket_key is not None:
            for pool in self.pools:
                pool.remove_ask(self)
            self.bucket_key = None

    def set_row(self, location: str, count: int, relax_locality: bool) -> None:
        """Set the count for one host, one rack or `ANY`."""
        if location == ANY:
            self._change_count(count - self.count)
        elif count:
            self.places[location] = count
        else:
            self.places.pop(location, None)
        if count and not relax_locality:
            self.strict[location] = None
        else:
            self.strict.pop(location, None)

    def _change_count(self, change: int) -> None:
        self.count += change
        self.application.pending += (size := change * self.total)
        for pending in self.pending_totals:
            pending.size += size
            pending.containers += change * self.copies

    def count_in(self, leaf: QueueNode) -> None:
        """Move what the ask wants from the pending totals of its old queue to those of `leaf`."""
        self._change_count(-(count := self.count))
        self.pending_totals = leaf.pending_totals(self.label)
        self._change_count(count)

    def resize(self, size: Vector) -> None:
        """Change the size of its containers. It must not be queued, or have a reservation."""
        self._change_count(-(count := self.count))
        self.size, self.total = size, size * self.copies
        self._change_count(count)

    def accepts(self, node: SchedulerNode) -> bool:
        """Whether the ask would ever take this node, once its locality delay is over."""
        blacklist = self.application.blacklist
        if node.host in blacklist or node.rack in blacklist or node.host == self.avoid:
            return False
        if node.host in self.places:
            return True
        return node.rack not in self.strict and (node.rack in self.places or ANY not in self.strict)

    def allows(self, node: SchedulerNode) -> bool:
        """Whether the ask would take this node now."""
        if self.locality is not Locality.OFF_SWITCH and node.host not in self.places:
            return self.locality is Locality.RACK_LOCAL and node.rack in self.places and self.accepts(node)
        return self.accepts(node)

    def spread_over(self, rooms: Iterable[tuple[SchedulerNode, Vector]]) -> list[SchedulerNode] | None:
        """Return a node for each copy, as `fill` chooses them, or None if not all fit."""
        nodes = self.fill(rooms)
        return nodes if len(nodes) == self.copies else None

    def fill(self, rooms: Iterable[tuple[SchedulerNode, Vector]]) -> list[SchedulerNode]:
        """Return a node for each copy that fits, filling the nodes in the order given.

        `rooms` has each node with the room to count on there. If a node is repeated, only its first entry
        counts.
        """
        nodes: list[SchedulerNode] = []
        seen = set()
        for node, room in rooms:
            if node not in seen:
                seen.add(node)
                nodes += [node] * copies_in(room, self.size, self.copies - len(nodes))
                if len(nodes) == self.copies:
                    break
        return nodes

    def count_grant(self, node: SchedulerNode) -> None:
        """Subtract one grant from what the ask wants: in all, and on the node's host and rack."""
        self._change_count(-1)
        if self.places:
            for place in (node.host, node.rack):
                if place in self.places:
                    self.places[place] -= 1
                    if not self.places[place]:
                        del self.places[place]


class Allocation(Struct, eq=False):
    """One container. It outlives its application and its node, until it is released.

    It is `on_loan` if its node has another label than its ask.
    """

    number: int
    ask: Ask
    node: SchedulerNode
    size: Vector
    on_loan: bool


class Reservation(Struct, eq=False):
    """Room that is set aside for one grant as it comes free.

    Attributes:
        nodes: One for each copy of the ask.
        rank: On every node, the lower is served first: urgent reservations, and then the older.
        group: Equal for reservations that could all use the same room on another node.
        retry_at: It cannot fit until its partition's nodes have changed so many times in all.
    """

    ask: Ask
    nodes: list[SchedulerNode]
    rank: tuple[bool, int]
    group: Hashable = None
    retry_at: int = 0

    @property
    def urgent(self) -> bool:
        """Whether containers are being preempted for it."""
        return not self.rank[0]
