"""Chooses the fewest and youngest containers whose end would really make room for an ask.

Take the queue where the paths of the ask and of a victim part. The ask's branch of it must stay within its
guarantee, and the victim's branch must be above its own all the way down to the leaf. Both sides use the same
threshold, so what one queue has taken the other cannot take back.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import chain, islice

from msgspec import Struct

from aioyarn.actors.scheduler.engine.model.objects import (
    Allocation,
    Ask,
    Locality,
    Reservation,
    SchedulerNode,
)
from aioyarn.actors.scheduler.engine.model.vectors import (
    UNLIMITED,
    Vector,
    componentwise_max,
    componentwise_min,
    fits,
    from_amounts,
    kinds_in,
    memory_of,
    remaining,
    to_amounts,
)
from aioyarn.actors.scheduler.engine.placement.partition import Partition
from aioyarn.actors.scheduler.engine.placement.shares import Entry, QueueShare
from aioyarn.actors.scheduler.engine.placement.underserved_queues import is_any_underserved, uncapped_children
from aioyarn.actors.scheduler.engine.preemption.borrowers import Borrowers
from aioyarn.actors.scheduler.engine.preemption.search_guide import SearchGuide
from aioyarn.actors.scheduler.engine.queues.capacities import exact
from aioyarn.protocols.queues import Scheduling

# Unless one container is enough, at most this many nodes are compared to find the cheapest victims.
_NODES_COMPARED = 32
# After this many comparisons, a round takes the first node that will do, so that it does not stall the loop.
_COMPARED_PER_ROUND = 1024
_MAX_AMOUNT = memory_of(UNLIMITED)

# Compares sets of victims, and the lower is better. See `VictimSelector._cost`.
_Cost = tuple[int, int, int, int, int]


class _Preemptor(Struct, frozen=True):
    """An ask for which room is sought.

    Attributes:
        path: The shares of its leaf and that leaf's ancestors.
        entitled_in: The ancestors inside which it may preempt, because its branch stays within its guarantee.
        reservation: The reservation that the plan would replace.
    """

    ask: Ask
    path: tuple[QueueShare, ...]
    entitled_in: frozenset[QueueShare]
    reservation: Reservation | None


class _SearchProgress(Struct):
    """What similar asks need not try again: the candidates before `start`, and the `useless` nodes."""

    start: int = 0
    useless: set[SchedulerNode] = set()


class VictimSelector:
    """Makes the plans of one round in one partition. Each plan assumes that the earlier ones are carried out.

    Attributes:
        victims: The victims of the plan that `place` made last.
        was_cut_short: Whether `preemption_percent` stopped the round, so that another is needed.
    """

    def __init__(
        self,
        partition: Partition,
        settings: Scheduling,
        warned: Mapping[Allocation, float],
        being_killed: Collection[Allocation],
    ) -> None:
        self.victims: list[Allocation] = []
        self.was_cut_short = False
        self._partition = partition
        self._pool, self._index = partition.pool, partition.index
        self._loans = partition.loans.preemptible
        self._reservations = partition.reservations.all
        self._warned = warned
        self._margin = 1 + exact(settings.preemption_margin) / 100
        self._allowance = self._pool.scale.whole * exact(settings.preemption_percent) / 100
        self._newly_warned = 0
        self._thresholds: dict[Vector, Vector] = {}  # For each guarantee, that with the margin.
        self._hopeless: set[Hashable] = set()
        # By the queues that entitle an ask, and its size: how many containers a failed plan had room for.
        # Until the next plan, a wider group needs no search of its own.
        self._most_copies: dict[tuple[tuple[QueueShare, ...], Vector], int] = {}
        self._progress: defaultdict[Hashable, _SearchProgress] = defaultdict(_SearchProgress)
        self._compared = 0
        self._on_node: dict[SchedulerNode, list[Allocation]] = {}
        self._taken: set[Allocation] = set()
        # For each queue and node: what the plans so far free there, and what they will use there.
        self._lost: Counter[QueueShare | SchedulerNode] = Counter()
        self._gained: Counter[QueueShare | SchedulerNode] = Counter()
        # The nodes where victims may free more than the plans use.
        self._with_spare: dict[SchedulerNode, None] = {}
        # Upper bounds on the room that needs no more victims, on one node and in all, until the next plan.
        self._left_over: tuple[Vector, Vector] | None = None
        for allocation in being_killed:
            if allocation.node.label == self._pool.label:
                self._take(allocation, 1)

    @property
    def may_find_room(self) -> bool:
        """Whether any queued ask could be given room. The cheap tests come first."""
        if not self._loans and not is_any_underserved(self._pool):
            return False
        return bool(self._with_spare or next(self._borrowed_containers(), None) or self._borrowed_room)

    def children_to_search(self, parent: QueueShare) -> Iterable[Entry]:
        """Return, in order, the pending children in which some ask could be given room."""
        return uncapped_children(parent) if self._loans else self._guide.children(parent)

    @cached_property
    def _guide(self) -> SearchGuide:
        return SearchGuide(self._borrowers, self._may_have_room_without_victims)

    def _may_have_room_without_victims(self, parent: QueueShare) -> bool:
        """Whether a queued ask might fit inside `parent` in what is idle, or what the plans leave over."""
        if self._left_over is None:
            reserved = (node for reservation in self._borrowed_room for node in reservation.nodes)
            nodes = dict.fromkeys(chain(self._with_spare, reserved))
            rooms = [remaining(node.free + self._lost[node], self._gained[node]) for node in nodes]
            self._left_over = (
                reduce(componentwise_max, rooms, self._index.largest_room()),
                self._index.room + self._index.reserved + sum(rooms),
            )
        on_one_node, in_all = self._left_over
        for share in parent.path:
            if share.maximum is not None:
                held = share.used - share.reserved + self._gained[share]
                in_all = componentwise_min(in_all, remaining(share.maximum + self._lost[share], held))
        return self._pool.has_ask_within(on_one_node, in_all)

    def place(self, ask: Ask, reservation: Reservation | None = None) -> list[SchedulerNode] | None:
        """Plan one grant: set `victims`, and return the nodes that have room once those are gone.

        Return None if the ask cannot be given room. `reservation` is the one that the plan would replace.
        """
        if not ask.may_reserve:
            return None
        if reservation is None and ask.locality is not Locality.OFF_SWITCH:
            return None  # Nothing is killed for an ask that is still in its locality delay.
        path = self._pool.share_of(ask.application.queue).path
        entitled = tuple(share for share in path[:-1] if self._fits_in_guarantee(share, ask))
        entitled_in = frozenset(share.parent for share in entitled if share.parent)
        request = (entitled_in, (ask.size, ask.copies) if ask.takes_any_node else ask)
        if request in self._hopeless or not (entitled_in or self._loans):
            return None
        is_plain = reservation is None and ask.takes_any_node
        if is_plain and ask.copies > self._most_copies.get((entitled, ask.size), ask.copies):
            self._hopeless.add(request)
            return None
        preemptor, nodes = _Preemptor(ask, path, entitled_in, reservation), list[SchedulerNode]()
        self.victims = []
        # What an ask lacks on a node depends on where its reservation ranks there.
        progress = self._progress[request, reservation and (reservation.urgent or reservation)]
        for node, victims in islice(self._places(preemptor, progress), ask.copies):
            nodes.append(node)
            self._gained[node] += ask.size
            self._add_victims(victims)
        has_room = len(nodes) == ask.copies
        if has_room and self._make_room_under_maxima(preemptor) and self._is_within_allowance():
            self._gained.update(dict.fromkeys(path, ask.total))
            self._left_over = None
            self._most_copies.clear()
            return nodes
        # The plan has failed, so undo it.
        if nodes:
            self._progress.clear()  # The victims of this plan become candidates again.
        for node in nodes:
            self._gained[node] -= ask.size
            self._with_spare[node] = None
        for victim in self.victims:
            self._take(victim, -1)
        if reservation is None and not has_room:
            self._hopeless.add(request)
            if is_plain:
                self._most_copies[entitled, ask.size] = len(nodes)
        return None

    def drop_unneeded_victims(self, plans: list[list[Allocation]]) -> None:
        """Remove needless victims: a large one in a later plan may cover earlier plans."""
        for victim in sorted(chain(*plans), key=lambda each: self._cost([each]), reverse=True):
            self._take(victim, -1)
            if self._is_needed(victim):
                self._take(victim, 1)
        for victims in plans:
            victims[:] = [victim for victim in victims if victim in self._taken]

    def _is_needed(self, victim: Allocation) -> bool:
        """Whether the plans overfill the victim's node, or exceed a maximum, while it is spared."""
        node = victim.node
        if not fits(self._gained[node], node.free + self._lost[node]):
            return True
        for share in self._partition.pool_of(victim).shares[victim.ask.application.queue].path:
            if share.maximum is not None and (gained := self._gained[share]):
                over = remaining(share.used - share.reserved + gained, share.maximum + self._lost[share])
                if over & kinds_in(gained):
                    return True
        return False

    # Who may preempt whom.

    def _fits_in_guarantee(self, share: QueueShare, ask: Ask) -> bool:
        return share.fits_in_guarantee(ask.total, beside=self._gained[share])

    def _excess(self, share: QueueShare, beside: Vector = 0) -> Vector:
        """Return how far a queue's containers, plus `beside`, exceed its guarantee and the margin."""
        guarantee = share.rounded_guarantee
        if (threshold := self._thresholds.get(guarantee)) is None:
            due = to_amounts(guarantee, len(self._pool.kinds))
            threshold = self._thresholds[guarantee] = from_amounts(
                min(int(amount * self._margin), _MAX_AMOUNT) for amount in due
            )
        return remaining(share.used - share.reserved - self._lost.get(share, 0) + beside, threshold)

    def _may_take(self, preemptor: _Preemptor, victim: Allocation, wanted: Vector) -> bool:
        """Whether the preemptor may kill this container to get a kind of resource in `wanted`."""
        kinds = kinds_in(wanted) & kinds_in(victim.size)
        if victim in self._taken or not kinds:
            return False
        if victim.on_loan:
            return True  # A container on loan from another label may be taken, however little its queue uses.
        return self._is_preemptible_for(victim.ask, preemptor, kinds)

    def _is_preemptible_for(
        self, holder: Ask, preemptor: _Preemptor, kinds: Vector, beside: Vector = 0
    ) -> bool:
        """Apply the module's rule to the queues of `holder` and of the preemptor."""
        for share in self._pool.shares[holder.application.queue].path:
            if share in preemptor.path:
                return share in preemptor.entitled_in
            if not self._excess(share, beside) & kinds:
                return False
        return False

    @cached_property
    def _borrowed_room(self) -> list[Reservation]:
        """The reservations for containers that could be preempted as soon as they started."""
        return [
            each
            for each in self._reservations
            if not each.urgent
            and each.ask.application.queue.preemptible
            and self._excess(self._pool.share_of(each.ask.application.queue), each.ask.total)
        ]

    @cached_property
    def _borrowers(self) -> Borrowers:
        return Borrowers(self._pool.preemptible, self._excess)

    def _borrowed_containers(self) -> Iterator[Allocation]:
        """Yield the containers of the queues that are above their guarantees, and those on loan."""
        borrowed = (self._pool.preemptible[leaf] for leaf in self._borrowers.leaves)
        for inside in chain(borrowed, self._loans.values()):
            yield from (each for each in inside if each.node.present)

    @cached_property
    def _candidates(self) -> list[Allocation]:
        """The containers that might be preempted, cheapest first. This also fills `_on_node`."""
        found = sorted(self._borrowed_containers(), key=lambda allocation: self._cost([allocation]))
        for allocation in found:
            self._on_node.setdefault(allocation.node, []).append(allocation)
        return found

    # Choosing the victims.

    def _cost(self, victims: list[Allocation]) -> _Cost:
        """Rank a set of victims: fewest masters, fewest new warnings, fewest containers, loans, youngest.

        Those already warned are preferred, or a stream of younger containers would put the kill off for ever.
        """
        return (
            sum(victim.ask.for_master for victim in victims),
            sum(victim.ask.copies for victim in victims if victim not in self._warned),
            sum(victim.ask.copies for victim in victims),
            sum(not victim.on_loan for victim in victims),
            -min((victim.number for victim in victims), default=0),
        )

    def _places(
        self, preemptor: _Preemptor, progress: _SearchProgress
    ) -> Iterator[tuple[SchedulerNode, list[Allocation]]]:
        """Yield a node for one container after another, with its victims. The caller must count each in.

        Room that needs no victims goes first. A node that has too little stays so until it loses victims, so
        a wide group passes each node once.
        """
        for node in list(self._with_spare):
            while self._can_use_spare(preemptor, node):
                yield node, []
        idle = set()
        for node in self._idle_nodes(preemptor):
            idle.add(node)
            while not self._shortfall(preemptor, node):
                yield node, []
        while found := self._best_node(preemptor, progress):
            yield found
            node = found[0]
            while self._can_use_spare(preemptor, node) or (
                node in idle and not self._shortfall(preemptor, node)
            ):
                yield node, []

    def _best_node(
        self, preemptor: _Preemptor, progress: _SearchProgress
    ) -> tuple[SchedulerNode, list[Allocation]] | None:
        """Return the node where victims make room for one container most cheaply, with those victims."""
        best: tuple[_Cost, SchedulerNode, list[Allocation]] | None = None
        compared: set[SchedulerNode] = set()
        most = _NODES_COMPARED if self._compared < _COMPARED_PER_ROUND else 1
        ask, candidates = preemptor.ask, self._candidates
        for position in range(progress.start, len(candidates)):
            candidate = candidates[position]
            node = candidate.node
            if best is None:
                progress.start = position
            elif len(compared) >= most or best[0] <= self._cost([candidate]):
                break
            if (
                node in compared
                or node in progress.useless
                or not self._may_take(preemptor, candidate, ask.size)
            ):
                continue
            is_usable = ask.allows(node) and fits(ask.size, node.capacity)
            victims = (
                self._cover(preemptor, self._shortfall(preemptor, node), self._on_node[node])
                if is_usable
                else None
            )
            if victims is None:
                progress.useless.add(node)
                continue
            compared.add(node)
            if best is None or self._cost(victims) < best[0]:
                best = self._cost(victims), node, victims
        self._compared += len(compared)
        return best and best[1:]

    def _can_use_spare(self, preemptor: _Preemptor, node: SchedulerNode) -> bool:
        """Whether a container fits on a node where the victims so far free more than the plans use."""
        if not remaining(self._lost[node], self._gained[node]):
            self._with_spare.pop(node, None)
            return False
        return node.present and preemptor.ask.allows(node) and not self._shortfall(preemptor, node)

    def _idle_nodes(self, preemptor: _Preemptor) -> Iterator[SchedulerNode]:
        """Yield the nodes whose idle room the ask may use. A node may repeat."""
        ask = preemptor.ask
        yield from dict.fromkeys(preemptor.reservation.nodes) if preemptor.reservation else ()
        yield from self._index.nodes_for(ask)
        for other in self._borrowed_room:
            if self._is_preemptible_for(other.ask, preemptor, kinds_in(ask.size), other.ask.total):
                yield from filter(ask.allows, dict.fromkeys(other.nodes))

    def _shortfall(self, preemptor: _Preemptor, node: SchedulerNode) -> Vector:
        """Return what must still be freed on a node for one container of the ask.

        Idle room that is reserved for an earlier ask does not count as free, unless that ask's queue is
        preemptible.
        """
        own = preemptor.reservation
        set_aside = sum(
            held
            for other, held in node.reservations.items()
            if not other.urgent
            and (own is None or other.rank < own.rank)
            and not other.ask.application.queue.preemptible
        )
        supply = self._lost[node] + remaining(node.free, set_aside)
        return remaining(preemptor.ask.size + self._gained[node], supply) & kinds_in(preemptor.ask.size)

    def _make_room_under_maxima(self, preemptor: _Preemptor) -> bool:
        """Add victims until the ask fits under its queues' maxima. Return whether it does."""
        for share in preemptor.path:
            share.refresh()
            if share.maximum is not None:
                after = share.used - share.reserved + self._gained[share] + preemptor.ask.total
                shortfall = remaining(after, share.maximum + self._lost[share]) & kinds_in(
                    preemptor.ask.total
                )
                inside = [
                    victim
                    for victim in (self._candidates if shortfall else ())
                    if not victim.on_loan and share.queue in victim.ask.application.queue.path
                ]
                if (victims := self._cover(preemptor, shortfall, inside)) is None:
                    return False
                self._add_victims(victims)
        return True

    def _cover(
        self, preemptor: _Preemptor, shortfall: Vector, candidates: list[Allocation]
    ) -> list[Allocation] | None:
        """Return victims that free `shortfall`: the cheaper of youngest first and largest first."""
        youngest = self._pick(preemptor, shortfall, candidates, by_size=False)
        if youngest is not None and len(youngest) <= 1:
            return youngest
        workers = [victim for victim in candidates if not victim.ask.for_master]
        alike = len({victim.size for victim in workers}) <= 1
        largest = None if alike else self._pick(preemptor, shortfall, workers, by_size=True)
        return min((each for each in (youngest, largest) if each is not None), key=self._cost, default=None)

    def _pick(
        self, preemptor: _Preemptor, shortfall: Vector, candidates: list[Allocation], by_size: bool
    ) -> list[Allocation] | None:
        """Choose victims greedily until `shortfall` is freed, or return None. Nothing is recorded."""
        picked: list[Allocation] = []
        rest, scale = shortfall, self._pool.scale
        in_order: Iterable[Allocation] = iter(candidates)
        while rest:
            allowed = (
                each
                for each in (candidates if by_size else in_order)
                if self._may_take(preemptor, each, rest)
            )
            if by_size:
                victim = max(
                    allowed,
                    key=lambda each: scale.dominant_share(componentwise_min(each.size, rest)),
                    default=None,
                )
            else:
                victim = next(allowed, None)
            if victim is None:
                break
            picked.append(victim)
            self._take(victim, 1)
            rest = remaining(rest, victim.size)
        for victim in picked:
            self._take(victim, -1)
        if rest:
            return None
        freed = sum(victim.size for victim in picked)
        for victim in picked[::-1]:  # A large victim that was picked late can make earlier ones needless.
            if fits(shortfall, freed - victim.size):
                picked.remove(victim)
                freed -= victim.size
        return picked

    def _is_within_allowance(self) -> bool:
        """Count the plan against `preemption_percent`, if it fits. A round's first always does."""
        new = sum(
            self._pool.scale.dominant_share(victim.size)
            for victim in self.victims
            if victim not in self._warned
        )
        if new and self._newly_warned and self._newly_warned + new > self._allowance:
            self.was_cut_short = True
            return False
        self._newly_warned += new
        return True

    def _add_victims(self, victims: list[Allocation]) -> None:
        self.victims += victims
        for victim in victims:
            self._take(victim, 1)

    def _take(self, victim: Allocation, times: int) -> None:
        """Count a container as killed (`times` 1), or undo that (-1)."""
        if times > 0:
            self._taken.add(victim)
            self._with_spare[victim.node] = None
        else:
            self._taken.remove(victim)
        self._lost[victim.node] += victim.size * times
        if not victim.on_loan:
            for share in self._pool.shares[victim.ask.application.queue].path:
                self._lost[share] += victim.size * times
