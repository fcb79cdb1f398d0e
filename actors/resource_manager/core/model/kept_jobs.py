"""Keeps the keys and outcomes of the jobs that have left the history, for a day and within a bound.

A busy cluster ends hundreds of thousands of jobs in a day, so they are packed: a user's jobs are compressed
together in batches, and each batch is one row. Only what `after` and the check of a log's owner need stays
unpacked. A request about one job unpacks its batch, and is answered by an `RMApp` that is rebuilt for it.
"""

import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from aioyarn.actors.fair_share import Holdings
from aioyarn.actors.jobs.history import AttemptHistory
from aioyarn.actors.jobs.task_pages import page_of
from aioyarn.actors.resource_manager.core.events import Caller
from aioyarn.actors.resource_manager.core.model.app_state_machine import ApplicationMachine
from aioyarn.actors.resource_manager.core.model.job_record import JobRecord
from aioyarn.actors.resource_manager.core.model.rm_app import AppRegistry, RMApp
from aioyarn.actors.resource_manager.core.outbox import LogLine, Outbox, Receipt
from aioyarn.protocols import codec
from aioyarn.protocols.errors import InvalidState
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobLaunch, JobSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages import client
from aioyarn.protocols.messages.monitor import DescribeTasks
from aioyarn.protocols.messages.scheduler import TASK
from aioyarn.protocols.saved import CLUSTER, NULL_WRITER, KeptJob, SavedKeptJobs, SavedSubmission
from aioyarn.protocols.states import FinalStatus
from aioyarn.protocols.tasks import TaskPage
from aioyarn.protocols.wire import Message

KEPT_SECONDS = 24 * 3600
# Jobs with a key have a room of their own, so that no number of other jobs can make one of them run again.
MAX_KEYED_BYTES = 256 * 2**20
MAX_UNKEYED_BYTES = 64 * 2**20

# Estimates of the memory that finding them takes.
_BYTES_PER_BATCH = 1000
_BYTES_PER_JOB = 100
_BYTES_PER_KEY = 200
_SECONDS_BETWEEN_NOTICES = 3600

ItemT = TypeVar("ItemT", bound=Hashable)


class TimedRoom(Generic[ItemT]):
    """Says which items must go: those whose time is up, and then, while it is too full, the largest user's.

    If the room has a `notice`, it logs that when it drops an item early.
    """

    def __init__(self, outbox: Outbox, limit: int, notice: str | None = None) -> None:
        self._outbox = outbox
        self._limit = limit
        self._notice = notice
        self._next_notice_at = 0.0
        self._holdings: Holdings[ItemT] = Holdings(limit)
        self._deadlines: OrderedDict[ItemT, float] = OrderedDict()

    def __contains__(self, item: ItemT) -> bool:
        return item in self._holdings

    def add(self, item: ItemT, user: str, size: int) -> None:
        self._holdings.add(item, user, size)

    def start_clock(self, item: ItemT, since: float) -> None:
        """Have an item go `KEPT_SECONDS` after `since`, which must not be before that of any other."""
        self._deadlines[item] = since + KEPT_SECONDS

    def discard(self, item: ItemT) -> None:
        self._holdings.discard(item)
        self._deadlines.pop(item, None)

    def take_surplus(self) -> Iterator[ItemT]:
        now = self._outbox.now
        while self._deadlines and next(iter(self._deadlines.values())) < now:
            self.discard(item := next(iter(self._deadlines)))
            yield item
        while self._holdings.total > self._limit:
            item = next(self._holdings.of_largest())
            if self._notice is not None and now >= self._next_notice_at:
                self._next_notice_at = now + _SECONDS_BETWEEN_NOTICES
                self._outbox.add(LogLine(self._notice, {"user": self._holdings.user_of(item)}))
            self.discard(item)
            yield item


class KeptJobs:
    """The packed jobs. A batch is known by its first number. An application that is no job has no record."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._rows = outbox.row_writer(CLUSTER)
        self._batches: dict[int, SavedKeptJobs] = {}  # By the number of each of their jobs.
        self._numbers: dict[tuple[str, str], int] = {}  # By user and key.
        self._unconfirmed: dict[tuple[str, str], int] = {}  # By user and ticket.
        self._keyed: TimedRoom[int] = TimedRoom(outbox, MAX_KEYED_BYTES, "no room to keep all keys for a day")
        self._unkeyed: TimedRoom[int] = TimedRoom(outbox, MAX_UNKEYED_BYTES)

    def add(self, applications: Iterable[RMApp]) -> None:
        """Pack and save applications that have retired."""
        groups: defaultdict[tuple[str, bool], list[RMApp]] = defaultdict(list)
        for application in applications:
            groups[application.user, application.key is None].append(application)
        for (user, _), group in groups.items():
            batch = _pack(user, group, self._outbox.now)
            self._rows.put(batch, batch.numbers[0])
            self._index(batch)
        for room in (self._keyed, self._unkeyed):
            for first in room.take_surplus():
                self._drop(self._batches[first])

    def restore_in_steps(self, batches: Iterable[SavedKeptJobs]) -> Iterator[None]:
        for batch in sorted(batches, key=lambda each: (each.kept_at, each.numbers[0])):
            self._index(batch)
            yield

    def _index(self, batch: SavedKeptJobs) -> None:
        self._batches.update(dict.fromkeys(batch.numbers, batch))
        size = _BYTES_PER_BATCH + len(batch.records) + _BYTES_PER_JOB * len(batch.numbers)
        for key, number in zip(batch.keys, batch.numbers, strict=False):
            self._numbers[batch.user, key] = number
            size += _BYTES_PER_KEY + len(key)
        for ticket, number in batch.tickets.items():
            self._unconfirmed[batch.user, ticket] = number
            size += _BYTES_PER_KEY + len(ticket)
        room = self._keyed if batch.keys else self._unkeyed
        room.add(batch.numbers[0], batch.user, size)
        room.start_clock(batch.numbers[0], batch.kept_at)

    def _drop(self, batch: SavedKeptJobs) -> None:
        self._rows.delete(SavedKeptJobs, batch.numbers[0])
        for number in batch.numbers:
            del self._batches[number]
        for key, number in zip(batch.keys, batch.numbers, strict=False):
            if self._numbers.get((batch.user, key)) == number:
                del self._numbers[batch.user, key]
        for ticket in batch.tickets:
            self._unconfirmed.pop((batch.user, ticket), None)

    def batch_of(self, number: int) -> SavedKeptJobs | None:
        return self._batches.get(number)

    def number_with_key(self, user: str, key: str) -> int | None:
        return self._numbers.get((user, key))

    def number_with_ticket(self, user: str, ticket: str | None) -> int | None:
        return self._unconfirmed.get((user, ticket)) if ticket else None

    def rebuild(self, name: ApplicationId, registry: AppRegistry) -> RMApp | None:
        """Return a kept job as a retired application that is in no index and saves nothing, or None."""
        if (batch := self._batches.get(name.number)) is None:
            return None
        records = codec.decode_value(zlib.decompress(batch.records), list[bytes])
        if not (record := records[batch.numbers.index(name.number)]):
            return None
        kept: KeptJob = codec.decode_value(record, KeptJob)
        spec = JobSpec(
            LaunchContext(),
            JobLaunch("/"),
            kept.resource,
            kept.name,
            label=kept.label,
            replicas=kept.replicas,
            metadata=kept.metadata,
        )
        machine = ApplicationMachine(name)
        machine.restore(kept.state)
        job = RMApp(self._outbox, registry, machine, batch.user, spec)
        job.restore(SavedSubmission(batch.user, kept.submitted_at, kept.sizes), kept.state)
        job.rows, job.retired = NULL_WRITER, True
        job.by_user_token, job.public_name = kept.by_user_token, kept.public_name
        job.master = _KeptMaster(self._outbox, job, spec, kept)
        return job


def _pack(user: str, applications: Sequence[RMApp], now: float) -> SavedKeptJobs:
    masters = (each.master for each in applications)
    records = [codec.encode_value(each.to_kept()) if isinstance(each, JobRecord) else b"" for each in masters]
    return SavedKeptJobs(
        user=user,
        kept_at=now,
        numbers=[each.number for each in applications],
        records=zlib.compress(codec.encode_value(records), level=1),
        keys=[each.key for each in applications if each.key is not None],
        failed=[each.number for each in applications if each.machine.final_status != FinalStatus.SUCCEEDED],
        tickets={next(iter(each.tickets)): each.number for each in applications if each.tickets},
    )


class _KeptMaster(JobRecord):
    """The master of a rebuilt job. It answers calls, and gets no event: its application has long retired."""

    __slots__ = ()
    needs = ()
    in_slots = False

    def __init__(self, outbox: Outbox, application: RMApp, spec: JobSpec, kept: KeptJob) -> None:
        history = AttemptHistory(application.id, kept.listed_attempts)
        history.load(kept.outcome.attempts)
        super().__init__(outbox, application, spec, history, kept.counts)
        self.job_kind, self.outcome, self.fingerprint = kept.kind, kept.outcome, kept.fingerprint

    def attach(self, request: client.SubmitJob, caller: Caller, is_repeat: bool) -> None:
        if request.receipt:
            self._outbox.add(Receipt(caller, self._app.id, self._app.number))
        self._app.reply(caller, self.outcome)

    def serve(self, request: Message, caller: Caller) -> None:
        if isinstance(request, client.FeedSweep | client.ReadSweep):
            raise InvalidState(f"{self._app.id} has ended, and takes no more commands")
        if self.job_kind == "service" and isinstance(request, client.AwaitService | client.UpgradeService):
            self._require_unfinished()
        super().serve(request, caller)

    def task_page(self, request: DescribeTasks, is_whole: bool) -> TaskPage | None:
        is_sweep = self.job_kind == "sweep"
        return page_of([], self._counts[TASK.kind], False, request, is_whole) if is_sweep else None

    def _never_called(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError(f"{self._app.id} has retired")

    start_attempt = stop_work = retire = handle = add_spec = resume = explain = _never_called
    wants = granted = preempt = container_entered = container_ended = call_withdrawn = _never_called
