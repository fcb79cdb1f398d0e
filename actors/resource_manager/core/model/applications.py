"""The registry of applications: those that are live, and those that have ended lately.

An application that has retired is listed for as long as it is in the history. After that it is still found by
its id or its key. A keyed sweep then stays as it is, since it may run again, and any other application is
packed among the `KeptJobs`.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Iterator

from aioyarn.actors.fair_share import Holdings, SharedRoom
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.events import Caller, LogRoom
from aioyarn.actors.resource_manager.core.model.idempotency_keys import IdempotencyKeys
from aioyarn.actors.resource_manager.core.model.input_uses import InputUses
from aioyarn.actors.resource_manager.core.model.kept_jobs import KeptJobs, TimedRoom
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.usage_meter import RunningMeters
from aioyarn.actors.resource_manager.core.outbox import Outbox
from aioyarn.protocols.errors import (
    AccessDenied,
    ClusterClosed,
    InvalidRequest,
    NotFound,
    QueueFull,
    StoreUnavailable,
)
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.queues import MAX_LIVE_APPLICATIONS
from aioyarn.protocols.records import NodeReport
from aioyarn.protocols.saved import CLUSTER, SavedKeptJobs, SavedNumbering
from aioyarn.protocols.states import ApplicationState

# What all unfinished jobs together may hold in commands, environments, input and stored results.
MAX_LIVE_BYTES = 2**30
# What all keyed sweeps that have ended may hold, whether they are in the history or not.
MAX_ENDED_SWEEP_BYTES = 2 * 2**30
# Jobs that have left the history are packed once they have this many attempts together. More would compress
# better, and take longer to unpack.
_ATTEMPTS_PER_PACKING = 64


class Applications:
    """Finds applications by id, key or ticket, and keeps the live ones and the history within their limits.

    Users share each limit as `fair_share` describes, whichever token submitted their applications.

    Attributes:
        live: The applications that have not retired, each with the bytes that it holds.
        with_external_master: Those of the live ones that are not jobs.
        state_counts: How many applications are in each state. Ended ones stay counted.
        is_stopping: Whether the cluster is stopping. Applications then stay as they are, for the next start.
        meters: The usage of the containers that run, and the ledger of all usage.
        log_room: The latest word on the room for logs.
    """

    def __init__(self, outbox: Outbox, cluster: ClusterInfo) -> None:
        self.cluster = cluster
        self.tickets = IdempotencyKeys()
        self.kept = KeptJobs(outbox)
        self.inputs = InputUses(outbox, cluster, self)
        self.meters = RunningMeters(outbox)
        self.live: dict[RMApp, int] = {}
        self.with_external_master: dict[RMApp, None] = {}
        self.state_counts: Counter[ApplicationState] = Counter()
        self.last_number = 0
        self.is_stopping = False
        self._outbox = outbox
        self.log_room = LogRoom()
        self._cluster_rows = outbox.row_writer(CLUSTER)
        self._live_count, self._live_bytes = SharedRoom(), SharedRoom()
        self._by_id: dict[ApplicationId, RMApp] = {}
        self._by_key: dict[tuple[str, str], RMApp] = {}
        self._numbers: list[int] = []  # Those that are live or in the history, in ascending order.
        self._numbers_by_user: dict[str, list[int]] = {}  # So that a user's list costs only what it holds.
        self._history: Holdings[RMApp] = Holdings(cluster.settings.history)
        self._ended_sweeps: TimedRoom[RMApp] = TimedRoom(
            outbox, MAX_ENDED_SWEEP_BYTES, "no room to keep the results of all keyed sweeps for a day"
        )
        self._to_pack: list[RMApp] = []
        self._attempts_to_pack = 0

    # Adding and removing.

    def new_id(self) -> ApplicationId:
        self.last_number += 1
        self._cluster_rows.put(SavedNumbering(self.last_number))
        return ApplicationId.of(self.cluster.timestamp, self.last_number)

    def submitting_user(self, user: str | None, token_user: str | None) -> str:
        """Return the user for whom a submission is made. Only the cluster's own token may name another."""
        if self.is_stopping:
            raise ClusterClosed("The cluster is stopping")
        if token_user is not None and user not in (None, token_user):
            raise AccessDenied(f"The token of user {token_user} cannot act for user {user}")
        if "\0" in (user or ""):
            raise InvalidRequest("A user's name cannot hold a NUL character")
        return user or token_user or self.cluster.default_user

    def check_room(self, user: str, size: int) -> None:
        """Raise `QueueFull` unless the user has room for one more application, which holds `size` bytes."""
        if not self._live_count.fits(user, 1, MAX_LIVE_APPLICATIONS):
            raise QueueFull(
                f"Maximum system application limit reached: {len(self.live)} are unfinished, "
                f"and user {user} has {self._live_count.held_by(user)} of them"
            )
        if user in self.log_room.refused_users:
            if self.log_room.is_disk_full:  # Then any unread output is too much, and reading it is no cure.
                raise StoreUnavailable("The manager's disk is full, so there is no room for more output")
            raise QueueFull(
                f"The unread output of user {user} takes all the room that it may. Read those results with "
                "wait(), or drop their handles"
            )
        self._check_bytes(user, size)

    def _check_bytes(self, user: str, size: int) -> None:
        if not self._live_bytes.fits(user, size, MAX_LIVE_BYTES):
            raise QueueFull(
                f"Unfinished jobs may hold at most {MAX_LIVE_BYTES} bytes of commands, input and results, "
                f"and those of user {user} hold {self._live_bytes.held_by(user)}. "
                "Submit again when some have ended"
            )

    def hold_bytes(self, application: RMApp, change: int, may_refuse: bool) -> None:
        """Count more or fewer bytes for a live sweep. If `may_refuse`, raise `QueueFull` unless they fit."""
        if change > 0 and may_refuse:
            self._check_bytes(application.user, change)
        self.live[application] += change
        self._live_bytes.change(application.user, change)

    def add(self, application: RMApp, size: int) -> None:
        if application.previous is not None:
            self._unlist(application.previous)
            self._ended_sweeps.discard(application.previous)
        insort(self._numbers, application.number)
        insort(self._numbers_by_user.setdefault(application.user, []), application.number)
        self._index(application)
        self.state_counts[application.machine.public_state] += 1
        self.live[application] = size
        self._live_count.change(application.user, 1)
        self._live_bytes.change(application.user, size)
        if not application.master.is_job:
            self.with_external_master[application] = None

    def _index(self, application: RMApp) -> None:
        self._by_id[application.id] = application
        if application.key is not None:
            self._by_key[application.user, application.key] = application

    def retire(self, application: RMApp) -> None:
        """Move an application to the history. If that is full, the user who has most there loses one."""
        self._live_count.change(application.user, -1)
        self._live_bytes.change(application.user, -self.live.pop(application))
        self.with_external_master.pop(application, None)
        self.inputs.remove_all(application.id)
        if application.refusal is not None or application.key is not None:
            # A refused submission may be repeated, and the repeat of one with a key finds its job by that.
            self.tickets.drop_all_of(application)
        if application.previous is not None:  # A sweep's rerun was refused, so its earlier run comes back.
            application = application.previous
            self._index(application)
        elif application.refusal is not None and application.master.is_job:
            # Nobody has been told the id of a refused job, and refusals must not flush the history.
            self._unlist(application)
            self._forget(application)
            return
        self._history.add(application, application.user)
        if (size := application.master.bytes_kept_for_rerun()) is not None:
            self._ended_sweeps.add(application, application.user, size)
        if len(self._history) > self.cluster.settings.history:
            self._leave_history(self._history.pop())
        for sweep in self._ended_sweeps.take_surplus():
            # Its key goes with its results, so that the next sweep with that key runs afresh.
            self._release_key(sweep)
            self._leave_history(sweep)
            self._pack()

    def _leave_history(self, application: RMApp) -> None:
        self._unlist(application)
        if application in self._ended_sweeps:
            self._ended_sweeps.start_clock(application, self._outbox.now)
            return
        self._to_pack.append(application)
        outcome, history = application.master.outcome, self.cluster.settings.history
        self._attempts_to_pack += (outcome and len(outcome.attempts)) or 1
        # An application that is no job must not be found any more, so it does not wait for others.
        if outcome is None or self._attempts_to_pack >= min(_ATTEMPTS_PER_PACKING, history):
            self._pack()

    def _pack(self) -> None:
        packed, self._to_pack, self._attempts_to_pack = self._to_pack, [], 0
        self.kept.add(packed)
        for application in packed:
            self._forget(application)

    def _unlist(self, application: RMApp) -> None:
        self._history.discard(application)
        place = bisect_left(self._numbers, application.number)
        if self._numbers[place : place + 1] == [application.number]:
            del self._numbers[place]
            own = self._numbers_by_user[application.user]
            del own[bisect_left(own, application.number)]
            if not own:
                del self._numbers_by_user[application.user]

    def _release_key(self, application: RMApp) -> None:
        key, application.key = application.key, None
        if key is not None and self._by_key.get((application.user, key)) is application:
            del self._by_key[application.user, key]

    def _forget(self, application: RMApp) -> None:
        del self._by_id[application.id]
        self._release_key(application)
        self.tickets.drop_all_of(application)
        application.erase()

    def node_changed(self, report: NodeReport) -> None:
        for application in self.with_external_master:
            application.master.node_changed(report)

    # Finding.

    def get(self, application_id: ApplicationId) -> RMApp | None:
        return self._by_id.get(application_id)

    def get_live(self, application_id: ApplicationId) -> RMApp | None:
        application = self._by_id.get(application_id)
        return None if application is None or application.retired else application

    def with_key(self, user: str, key: str) -> RMApp | None:
        return self._by_key.get((user, key)) or self._rebuild(self.kept.number_with_key(user, key))

    def with_ticket(self, user: str, ticket: str | None) -> RMApp | None:
        return self.tickets.find(ticket, user) or self._rebuild(self.kept.number_with_ticket(user, ticket))

    def _rebuild(self, number: int | None) -> RMApp | None:
        if number is None:
            return None
        return self.kept.rebuild(ApplicationId.of(self.cluster.timestamp, number), self)

    def _kept_batch(self, application_id: ApplicationId) -> SavedKeptJobs | None:
        is_ours = application_id == ApplicationId.of(self.cluster.timestamp, application_id.number)
        return self.kept.batch_of(application_id.number) if is_ours else None

    def user_of(self, application_id: ApplicationId) -> str | None:
        """Return whose an application is, even if it has left the history, or None if it is not known."""
        known = self._by_id.get(application_id) or self._kept_batch(application_id)
        return None if known is None else known.user

    def ended_by(self, application_id: ApplicationId) -> float | None:
        """Return when an application ended or, if it is packed, when that was done. None if it has not."""
        if (application := self._by_id.get(application_id)) is not None:
            return application.finished_at
        batch = self._kept_batch(application_id)
        return batch.kept_at if batch else None

    def look_up(self, application_id: ApplicationId) -> RMApp:
        """Return an application, whoever owns it, or a job that has left the history. Raises `NotFound`."""
        application = self._by_id.get(application_id)
        if application is None and self._kept_batch(application_id) is not None:
            application = self.kept.rebuild(application_id, self)
        if application is None:
            raise NotFound(
                f"Application with id '{application_id}' doesn't exist in RM. "
                f"Up to {self.cluster.settings.history} that have ended are remembered, "
                "and then the outcomes of jobs for a day, while there is room."
            )
        return application

    def find(self, application_id: ApplicationId, caller: Caller) -> RMApp:
        """Return an application that the caller may act on. Raises `NotFound` or `AccessDenied`."""
        application = self.look_up(application_id)
        if caller.user not in (None, application.user):
            raise AccessDenied(f"{application_id} belongs to another user")
        return application

    def find_many(
        self, ids: Iterable[ApplicationId], caller: Caller
    ) -> tuple[list[RMApp], ApplicationId | None]:
        """Check each id as `find` does, but unpack no job, since there may be very many.

        Returns the applications that are not packed, and the id of a packed one that did not succeed.
        """
        found, failed = [], None
        for name in ids:
            batch = None if name in self._by_id else self._kept_batch(name)
            if batch is None or caller.user not in (None, batch.user):
                found.append(self.find(name, caller))
            elif failed is None and name.number in batch.failed:
                failed = name
        return found, failed

    def in_order(self, after: ApplicationId | None, newest_first: bool = False) -> Iterator[RMApp]:
        """Iterate over the live applications and the history by number, beginning just past `after`."""
        return self._walk(self._numbers, after, newest_first)

    def visible_to(self, caller: Caller, after: ApplicationId | None) -> Iterator[RMApp]:
        numbers = self._numbers if caller.user is None else self._numbers_by_user.get(caller.user, [])
        return self._walk(numbers, after, newest_first=False)

    def _walk(self, numbers: list[int], after: ApplicationId | None, newest_first: bool) -> Iterator[RMApp]:
        if newest_first:
            places = range((bisect_left(numbers, after.number) if after else len(numbers)) - 1, -1, -1)
        else:
            places = range(bisect_right(numbers, after.number) if after else 0, len(numbers))
        return (self._by_id[ApplicationId.of(self.cluster.timestamp, numbers[place])] for place in places)
