"""Records the jobs that end as a trace for `aioyarn simulate`. A thread of its own encodes and writes."""

import os
import stat
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import msgspec

from aioyarn.actors.resource_manager.core.outbox import AppRetired, AppSummary, ContainerClosed
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.errors import ConfigError
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages.scheduler import AskKey
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.settings import SLOT_POOLS, NodeSettings
from aioyarn.protocols.states import ExitStatus
from aioyarn.protocols.trace import TRACE_FORMAT, TRACE_VERSION, Size, Stage, TraceHeader, TraceJob

MAX_FILE_BYTES = 2**30
# What is kept in memory of the jobs that have not been written yet. An entry takes about 100 bytes.
MAX_ENTRIES = 1_000_000
_ENTRIES_PER_JOB = 8
_ENTRIES_PER_STAGE = 8

log = Log(__name__)


_Run = tuple[int, int, int]  # The manager's epoch, the application's attempt, and a number within those.


@dataclass(slots=True)
class _JobNotes:
    """What is known of one job so far.

    `stages` has the seconds of each run, by kind and size of task. Runs sort by their grants.
    """

    application: AppSummary | None = None
    stages: dict[tuple[str, Resource], dict[_Run, float]] = field(default_factory=dict)
    interrupted: set[_Run] = field(default_factory=set)
    after: list[str] = field(default_factory=list)
    key: AskKey | None = None
    master: Resource | None = None
    master_seconds: float = 0
    entries: int = 0


class TraceRecorder:
    """Follows the ends of containers and applications. `open` and `close` block, so call them in a thread."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.expanduser(path)
        self._notes: dict[ApplicationId, _JobNotes | None] = {}  # None for a job that there was no room for.
        self._ended: SimpleQueue[_JobNotes | None] = SimpleQueue()
        self._writer: threading.Thread | None = None
        self._taken = 0
        self._written = 0  # Only the writer changes this.
        self._left_out = 0

    def open(self, nodes: Mapping[str, NodeSettings], slots: dict[str, int] | None) -> None:
        """Start the trace, or continue the one in the file after a restart. Raises `ConfigError`."""
        header = TraceHeader(format=TRACE_FORMAT, version=TRACE_VERSION, slots=slots)
        if node := next(iter(nodes.values()), None):
            offer = {"vcores": node.vcores, "memory": node.memory, "resources": node.resources or None}
            header = msgspec.structs.replace(header, nodes=len(nodes), gpus=len(node.gpus) or None, **offer)
        try:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                size = self._begin(descriptor, header)
            except BaseException:
                os.close(descriptor)
                raise
        except (OSError, ValueError) as error:
            raise ConfigError(f"record_trace: {self._path}: {getattr(error, 'strerror', error)}") from None
        self._writer = threading.Thread(target=self._write, args=(descriptor, size), daemon=True)
        self._writer.start()

    def _begin(self, descriptor: int, header: TraceHeader) -> int:
        status = os.fstat(descriptor)
        size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if size and TRACE_FORMAT.encode() not in os.pread(descriptor, 100, 0):
            raise ValueError("it holds something other than a trace")
        is_torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
        return size + os.write(descriptor, b"\n" * is_torn + msgspec.json.encode(header) + b"\n")

    def close(self) -> None:
        """Write the unfinished jobs with what they have run, and close. The actors must have stopped."""
        if self._writer is not None:
            for notes in filter(None, self._notes.values()):
                self._ended.put(notes)
            self._ended.put(None)
            self._writer.join()
        if self._left_out:
            log.warning("jobs are missing from the trace", jobs=self._left_out)

    # On the event loop.

    def container_closed(self, entry: ContainerClosed) -> None:
        report, key, seconds = entry.report, entry.key, entry.seconds
        exit_status = report.exit_status
        if key.task and report.exit_code is None and exit_status == ExitStatus.KILLED_BY_APPMASTER:
            return  # The job released this container without running anything in it.
        if (notes := self._notes_of(entry.application.id, 1)) is None:
            return
        notes.application, notes.key = entry.application, key
        if key.for_master:
            notes.master, notes.master_seconds = key.resource, seconds
            return
        *_, attempt, number = report.container.numbers
        run = report.container.epoch, attempt, (number - 1) // key.copies
        # The simulator makes preemptions of its own, and its nodes are never lost.
        if exit_status in (ExitStatus.PREEMPTED, ExitStatus.ABORTED) and not entry.is_stopping:
            notes.interrupted.add(run)
        stage = key.task.kind if key.task else "task", key.resource
        if stage in notes.stages or self._notes_of(entry.application.id, _ENTRIES_PER_STAGE):
            runs = notes.stages.setdefault(stage, {})
            runs[run] = max(seconds, runs.get(run, 0))

    def application_retired(self, entry: AppRetired) -> None:
        name = entry.application.id
        for dependent in entry.dependents:
            if notes := self._notes_of(dependent, 1):
                notes.after.append(name)
        if notes := self._notes.pop(name, None):
            notes.application = entry.application
            self._ended.put(notes)

    def _notes_of(self, application: ApplicationId, entries: int) -> _JobNotes | None:
        """Return a job's notes, with room for more `entries`. If there is none, drop the whole job."""
        if application not in self._notes:
            self._notes[application] = _JobNotes()
            entries += _ENTRIES_PER_JOB
        if (notes := self._notes[application]) is None:
            return None
        if self._taken - self._written + entries > MAX_ENTRIES:
            self._taken -= notes.entries
            self._notes[application] = None
            self._left_out += 1
            if self._left_out == 1:
                log.warning("a job is left out of the trace: it is too long, or the disk too slow")
            return None
        notes.entries += entries
        self._taken += entries
        return notes

    # In the thread.

    def _write(self, descriptor: int, size: int) -> None:
        is_open = True
        while (ended := self._ended.get()) is not None:
            if is_open and (job := _as_job(ended)):
                line = msgspec.json.encode(job) + b"\n"
                try:
                    if size + len(line) > MAX_FILE_BYTES:
                        raise OSError(f"it has reached its limit of {MAX_FILE_BYTES} bytes")
                    if os.write(descriptor, line) < len(line):
                        os.ftruncate(descriptor, size)
                        raise OSError("its disk is full")
                    size += len(line)
                except OSError as error:
                    is_open = False
                    log.warning("stopped recording the trace", file=os.fspath(self._path), why=str(error))
            self._written += ended.entries
        os.close(descriptor)


def _size(resource: Resource) -> dict[str, Any]:
    return {"vcores": resource.vcores, "memory": resource.memory, "resources": resource.resources or None}


def _as_job(notes: _JobNotes) -> TraceJob | None:
    """Return the job's line of the trace, or None if it never ran. The retries of a single task add up."""
    application = notes.application
    if application is None or notes.key is None:
        return None
    facts: dict[str, Any] = {
        "id": str(application.id),
        "user": application.user,
        "queue": application.queue,
        "priority": application.priority or None,
        "submit": round(application.submitted_at, 6),
        "label": None if notes.key.label in SLOT_POOLS else notes.key.label,
        "replicas": notes.key.copies,
        "after": tuple(map(str, notes.after)),
    }
    stages = []
    for (kind, resource), runs in sorted(notes.stages.items(), key=lambda stage: min(stage[1])):
        if durations := [round(runs[run], 6) for run in sorted(runs.keys() - notes.interrupted)]:
            if application.has_one_task:
                return TraceJob(**facts, **_size(resource), duration=round(sum(durations), 6))
            stages.append(Stage(**_size(resource), durations=durations, kind=kind))  # type: ignore[arg-type]
    if notes.master is None:
        return TraceJob(**facts, stages=tuple(stages)) if stages else None
    if stages:
        return TraceJob(**facts, stages=tuple(stages), master=Size(**_size(notes.master)))
    return TraceJob(**facts, **_size(notes.master), duration=round(notes.master_seconds, 6))
