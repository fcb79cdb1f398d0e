"""What is known of an application: the facts that are saved in its rows, and shown in its reports."""

from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from aioyarn.actors.resource_manager.core.events import (
    Caller,
)
from aioyarn.actors.resource_manager.core.model.app_master import AppMaster
from aioyarn.actors.resource_manager.core.model.app_state_machine import (
    ApplicationMachine,
)
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer
from aioyarn.actors.resource_manager.core.outbox import (
    AppSummary,
    Outbox,
    Reply,
)
from aioyarn.protocols.details import ApplicationUsage
from aioyarn.protocols.errors import StoreUnavailable, YarnError
from aioyarn.protocols.ids import ApplicationId, AttemptId, ContainerId
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.records import ApplicationReport, ApplicationSpec, AttemptReport
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.saved import (
    NULL_WRITER,
    RowWriter,
    SavedAppState,
    SavedSubmission,
)

_LISTED_ATTEMPTS = 100
# Applications share these two, which are never changed. So replace an empty dict before adding to it.
_EMPTY: dict[Any, Any] = {}
_NO_USAGE = ApplicationUsage()

ValueT = TypeVar("ValueT")


@lru_cache(maxsize=256)
def _shared(value: ValueT) -> ValueT:
    """Return an equal value that other applications have too, which keeps a waiting job small."""
    return value


class AppRecord:
    """The part of an `RMApp` that decides nothing. It has slots because 100,000 may wait.

    Attributes:
        public_name: The name that other users see. A job's name may be made of its command.
        by_user_token: Whether a user's token submitted it. None if release 0.1.0 saved it, and did not say.
        key: The name under which its user can submit the same job again.
        sizes: The size of each of its master's `needs`, as the scheduler rounded it.
        confinement: How it was confined when it was admitted, or None if it is not a tenant's.
        usage: That of its ended containers. Rows and other applications may share it, so change only a copy.
        rows: Where it saves. Before it is admitted, and after it is erased, that is nowhere.
        refusal: Why it was not accepted: its queue refused it, or it could not be saved.
        tickets: The idempotency keys of the submissions that are to find it if they are repeated.
        is_shared: Whether several submitters have waited for it at once.
        is_restored: Whether an earlier resource manager admitted it.
        failed_dependency: A job that it comes after, and that did not succeed.
    """

    __slots__ = (
        *("_outbox", "attempt_number", "by_user_token", "confinement", "containers", "expires_at"),
        *("failed_dependency", "finished_at", "id", "is_admitted", "is_restored", "key", "label"),
        *("launched_at", "lifetime_expired", "machine", "master", "name", "number", "priority"),
        *("public_name", "queue", "refusal", "retired", "rows", "sizes", "started_at", "submitted_at"),
        *("is_shared", "metadata", "tickets", "usage", "user"),
    )
    master: AppMaster

    def __init__(
        self, outbox: Outbox, machine: ApplicationMachine, user: str, spec: JobSpec | ApplicationSpec
    ) -> None:
        self.id = machine.id
        self.number = machine.id.number
        self.machine = machine
        self.user: str = _shared(user)
        self.by_user_token: bool | None = False
        self.name: str = _shared(spec.name)
        self.public_name = self.name
        self.key: str | None = None
        self.metadata: dict[str, str] = (spec.metadata if isinstance(spec, JobSpec) else None) or _EMPTY
        self.queue, self.priority, self.label = spec.queue, spec.priority or 0, spec.label
        self.sizes: tuple[Resource, ...] = ()
        self.confinement: Confinement | None = None
        self.attempt_number = 0
        self.containers: dict[ContainerId, RMContainer] = _EMPTY
        self.usage = _NO_USAGE
        self.rows: RowWriter = NULL_WRITER
        self.refusal: YarnError | None = None
        self.tickets: dict[str, None] = _EMPTY
        self.is_shared = False
        self.failed_dependency: ApplicationId | None = None
        self.submitted_at = outbox.now
        self.launched_at: float | None = None
        self.started_at: float | None = None
        self.expires_at: float | None = None
        self.finished_at: float | None = None
        self.is_admitted = self.is_restored = self.retired = self.lifetime_expired = False
        self._outbox = outbox

    def reply(self, caller: Caller, value: object = None) -> None:
        """Answer a call once the application's rows are saved, so that a restart cannot undo the answer."""
        self._outbox.add(Reply(caller, value, self.number))

    # The store.

    def save_submission(self) -> None:
        self.rows.put_built(self._submission_row)

    def _submission_row(self) -> SavedSubmission:
        ticket = next(iter(self.tickets), None)
        origin = self.by_user_token, self.confinement
        row = SavedSubmission(self.user, self.submitted_at, list(self.sizes), None, None, ticket, *origin)
        return self.master.add_spec(row)

    def save(self) -> None:
        self.rows.put_built(self.state_row)

    def state_row(self) -> SavedAppState:
        machine = self.machine
        return SavedAppState(
            queue=self.queue,
            priority=self.priority,
            attempt=self.attempt_number,
            state=machine.state.value,
            state_before_kill=machine.state_before_kill.value,
            final_status=machine.final_status,
            diagnostics=machine.diagnostics,
            failures=machine.failures,
            expires_at=self.expires_at,
            lifetime_expired=self.lifetime_expired,
            launched_at=self.launched_at,
            started_at=self.started_at,
            finished_at=self.finished_at,
            failed_dependency=self.failed_dependency,
            usage=self.usage,
            refusal=None if self.refusal is None else str(self.refusal),
            is_shared=self.is_shared,
        )

    def erase(self) -> None:
        self.rows.clear()
        self.rows = NULL_WRITER

    def restore(self, submission: SavedSubmission, saved: SavedAppState) -> None:
        self.rows = self._outbox.row_writer(self.number)
        self.is_admitted = self.is_restored = True
        self.submitted_at, self.sizes = submission.submitted_at, _shared(tuple(submission.sizes))
        self.by_user_token, self.confinement = submission.by_user_token, submission.confinement
        self.queue, self.priority, self.attempt_number = saved.queue, saved.priority, saved.attempt
        self.launched_at, self.started_at = saved.launched_at, saved.started_at
        self.finished_at, self.expires_at = saved.finished_at, saved.expires_at
        self.lifetime_expired, self.is_shared = saved.lifetime_expired, saved.is_shared
        self.failed_dependency, self.usage = saved.failed_dependency, saved.usage or _NO_USAGE
        self.refusal = None if saved.refusal is None else StoreUnavailable(saved.refusal)
        self.machine.restore(saved)

    # Reports.

    def summary(self) -> AppSummary:
        has_one_task = self.master.has_one_task
        return AppSummary(self.id, self.user, self.queue, self.priority, self.submitted_at, has_one_task)

    def allocated_containers(self) -> list[RMContainer]:
        """Return its containers but for those that are queued without an allocation, which hold nothing."""
        return [each for each in self.containers.values() if each.has_allocation]

    def usage_so_far(self) -> ApplicationUsage:
        """Return `usage`, which is that of its ended containers, with that of the live ones added."""
        usage = replace(self.usage)
        for container in self.containers.values():
            usage.add(container.usage_so_far())
        return usage

    def attempt_reports(self) -> list[AttemptReport]:
        """Return the latest attempts of its master, oldest first."""
        numbers = range(max(1, self.attempt_number - _LISTED_ATTEMPTS), self.attempt_number + 1)
        reports = (self.master.attempt_report(AttemptId.of(self.id, number)) for number in numbers)
        return list(filter(None, reports))

    def report(self) -> ApplicationReport:
        machine, master = self.machine, self.master
        return ApplicationReport(
            id=self.id,
            name=self.name,
            user=self.user,
            queue=self.queue,
            type=master.type,
            tags=master.tags,
            priority=self.priority,
            state=machine.public_state,
            final_status=machine.final_status,
            diagnostics=machine.diagnostics,
            progress=1.0 if machine.ended else master.progress(),
            current_attempt_id=AttemptId.of(self.id, self.attempt_number) if self.attempt_number else None,
            tracking_url=master.tracking_url,
            unmanaged=master.unmanaged,
            containers=len(self.allocated_containers()),
            submitted_at=self.submitted_at,
            finished_at=self.finished_at,
        )
