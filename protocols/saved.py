"""The rows that the resource manager stores, and their encoding.

These classes, and every record inside them, are the stored format that docs/reference/state.md describes.
Their tags and field names never change, and a new field needs a default.

Each row has an owner, which is an application or the cluster. If an owner can have several rows of one class,
a key tells them apart.
"""

import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, Protocol, TypeVar

from msgspec import field

from aioyarn.protocols import codec
from aioyarn.protocols.details import ApplicationUsage, LogFile, NodeDetails
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.jobs import Attempt, Fingerprint, JobOutcome, JobSpec, TaskCounts
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.output import Output
from aioyarn.protocols.queues import Queue, QueueEdit
from aioyarn.protocols.records import ApplicationSpec, AttemptReport, ContainerEnded, ContainerStatus
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.settings import NodeSettings
from aioyarn.protocols.states import FinalStatus, Reason
from aioyarn.protocols.tags import Tags
from aioyarn.protocols.task_spec import TaskSpec
from aioyarn.protocols.tasks import TaskStatus
from aioyarn.protocols.tokens import FIRST_GENERATION, Generation
from aioyarn.protocols.usage import NO_USAGE, Usage, UsageLine
from aioyarn.protocols.wire import Record, RedactedRecord

# Version 2 only adds kinds of row, and fields whose defaults mean what version 1 did. So no row needs to be
# rewritten, and migrating a store is raising its version with the first write. That keeps out release 0.1.0,
# which would take the new rows for damage, and would run a confined job with no confinement.
FORMAT_VERSION = 2
CLUSTER = 0  # The owner of the cluster's own rows. An owner above 0 is an application's number.
LOGS = -3  # The owner of the rows that describe logs, which may outlast their applications.
USAGE = -10  # The owner of the ledger's rows.
EVERY_OWNER = -1  # Given in place of an owner, to wait until all rows are saved.

_CHECKSUM_BYTES = 4
_MAX_SHARED_ROW_BYTES = 512


class Saved(RedactedRecord, frozen=True):
    """A row of the store. It is stored under its `row_tag`."""


row_tag = Tags[Saved]()
SavedT = TypeVar("SavedT", bound=Saved)


# Rows that the cluster owns.


@row_tag("SavedCluster")
class SavedCluster(Saved, frozen=True):
    """The cluster's identity. `key` signs its tokens, and `epoch` counts its restarts."""

    key: bytes
    timestamp: int
    epoch: int = 0
    has_slots: bool = False


@row_tag("SavedNumbering")
class SavedNumbering(Saved, frozen=True):
    """The highest application number that has been given out, so that none is used twice."""

    last_application: int


@row_tag("SavedQueues")
class SavedQueues(Saved, frozen=True):
    """The queues and labels, as they were changed while the cluster ran.

    `started_with` is a digest of the queue settings that the cluster was started with. If a later start gives
    other settings, those win, and only the `queue_edits` are kept. Those are by path, and lie over `root`.
    """

    started_with: bytes
    root: Queue
    from_file: dict[str, Any] | None
    keywords: dict[str, Any]
    edits: dict[str, Any]
    labels: list[str]
    queue_edits: dict[str, QueueEdit] = {}


@row_tag("SavedNode")
class SavedNode(Saved, frozen=True):
    """A registered node. `lease` is the longest lease that it may have been granted, in seconds."""

    id: NodeId
    identity: str
    address: str
    settings: NodeSettings
    version: str
    joined_at: float
    lease: float
    is_relabelled: bool = False
    is_draining: bool = False
    is_durable: bool = False
    session: str = ""  # See `NodeRegistered.session`.
    key_generation: Generation = FIRST_GENERATION  # See `Signer.key_for`.
    can_confine: bool = False  # A node of version 0.1.0 would ignore a container's confinement.


@row_tag("SavedRevocation")
class SavedRevocation(Saved, frozen=True):
    """The earliest generation of tokens that is still good: a user's, or with no `user`, the nodes'.

    It is keyed by a hash of the user's name.
    """

    user: str | None
    generation: Generation


@row_tag("SavedDepartedNode")
class SavedDepartedNode(Saved, frozen=True):
    """A node that was lost or has left, keyed by its name. It is kept only to be listed."""

    node: NodeDetails


@row_tag("SavedKeptJobs")
class SavedKeptJobs(Saved, frozen=True):
    """Some applications of one user that have left the history, keyed by the first one's number.

    Attributes:
        records: A list in msgpack, compressed with zlib. For each of `numbers` it has a `KeptJob` in msgpack,
            or empty bytes if that application is no job.
        keys: The key of each, or nothing if none has one.
        failed: The numbers of those that did not succeed.
        tickets: The number of each whose client has not confirmed that it has the outcome, by its ticket.
    """

    user: str
    kept_at: float
    numbers: list[int]
    records: bytes
    keys: list[str] = []
    failed: list[int] = []
    tickets: dict[str, int] = {}


# The rows of `LOGS`.

KeptFor = Literal["", "reader", "key", "files"]


@row_tag("SavedLog")
class SavedLog(Saved, frozen=True, gc=False):
    """The logs of an ended container, keyed by its id.

    Attributes:
        size: The bytes of all its files.
        prefix: How the names of its blobs begin, or "" if it has none.
        is_own: Whether a node of the manager's process wrote them. A blob's name then ends with its file's
            name, and otherwise with its place in `files`.
        inline: The content of the short files that have no blob, by name.
        kept_for: Whether it is the output of a result that has not been read, or of one that has a key,
            or has files that its job asked to keep.
    """

    user: str
    ended_at: float
    files: list[LogFile]
    size: int
    prefix: str = ""
    is_own: bool = False
    inline: dict[str, bytes] = {}
    kept_for: KeptFor = ""

    def blob_of(self, file: LogFile) -> str:
        return f"{self.prefix}{file.name if self.is_own else self.files.index(file)}"

    @property
    def blobs(self) -> list[str]:
        """What to delete with it. A prefix that ends in / is a folder, and may hold more than `files`."""
        if self.prefix.endswith("/"):
            return [self.prefix]
        return [self.blob_of(file) for file in self.files] if self.prefix else []


# The rows of `USAGE`, each keyed by a serial number. `key` is "queue", or a key of jobs' metadata.


@row_tag("SavedUsageLine")
class SavedUsageLine(Saved, frozen=True, gc=False):
    """A line of the ledger that may still grow."""

    user: str
    key: str
    line: UsageLine


@row_tag("SavedUsageBlock")
class SavedUsageBlock(Saved, frozen=True, gc=False):
    """Lines from `start` to `end`, as a list in msgpack, compressed with zlib. A summary has whole days."""

    user: str
    key: str
    start: float
    end: float
    lines: bytes
    is_summary: bool = False


# Rows that any application may own.


@row_tag("SavedSubmission")
class SavedSubmission(Saved, frozen=True, gc=False):
    """What was submitted: a `job` or an `application`. `sizes` are its containers' sizes, once rounded.

    `by_user_token` says whether a user's token submitted it. It is None in rows of release 0.1.0.
    `confinement` is None unless it is a tenant's. `is_attached` says that the job ends with its submitter.
    """

    user: str
    submitted_at: float
    sizes: list[Resource]
    job: JobSpec | None = None
    application: ApplicationSpec | None = None
    ticket: str | None = None
    by_user_token: bool | None = None
    confinement: Confinement | None = None
    is_attached: bool = False


@row_tag("SavedStanding")
class SavedAppState(Saved, frozen=True, gc=False):
    """An application's state.

    Clients still see `state_before_kill` while the state is KILLING. `failures` are the times of the failed
    attempts that count against its limit.
    """

    queue: str
    priority: int
    attempt: int
    state: str = field(name="phase")
    state_before_kill: str = field(name="shown")
    final_status: FinalStatus
    diagnostics: str = ""
    failures: tuple[float, ...] = ()
    expires_at: float | None = None
    lifetime_expired: bool = field(name="has_outlived", default=False)
    launched_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    failed_dependency: ApplicationId | None = field(name="obstacle", default=None)
    usage: ApplicationUsage | None = None  # Of the containers that have ended.
    refusal: str | None = None  # Set if the submission was refused because its first save failed.
    is_shared: bool = False  # Several submitters have waited for it at once, by its key.
    tickets: tuple[str, ...] = ()  # Only release 0.1.0 used these, to find a job that its key no longer did.


@row_tag("SavedLease")
class SavedContainer(Saved, frozen=True):
    """A container, keyed by its id. It has a `report` if it ended while the cluster was stopping.

    The ledger has its usage up to `charged_until`, and that comes to `charged`. One that `is_queued` has a
    `SavedQueuedTask`, and counts against its queue and node only if it `has_allocation`.
    """

    node: NodeId
    node_identity: str
    resource: Resource
    label: str
    granted_at: float
    attempt: int = 1
    request_id: int = 0
    priority: int = 0
    for_master: bool = False
    version: int = 0
    slots: int = 0
    has_started: bool = False
    kill: tuple[int, str] | None = None
    report: ContainerEnded | None = None
    charged: Usage = NO_USAGE
    charged_until: float | None = None
    is_queued: bool = False
    has_allocation: bool = True


# Rows of an application with an external master.


@row_tag("SavedAttempts")
class SavedAttempts(Saved, frozen=True):
    """The application's attempts. The last one is the current attempt."""

    reports: list[AttemptReport]
    master: ContainerId | None = None


@row_tag("SavedCompletion")
class SavedCompletion(Saved, frozen=True):
    """A container's end, keyed by its id. It is kept until the master is known to have received it."""

    status: ContainerStatus


# Rows of a job.


@row_tag("SavedRun")
class SavedRun(Saved, frozen=True):
    """A run in progress, keyed by its first container's id.

    `reports` holds the replicas that have ended, by rank. `command` is set only in a sweep. `rendezvous`
    is the host and port at which replicas meet. They are launched once it is known.
    """

    number: int
    attempts: list[Attempt]
    command: list[str] = []
    reports: dict[str, ContainerEnded] = {}
    started_at: float | None = None
    stopping: Reason | None = None
    cause: int | None = None
    rendezvous: tuple[str, int] | None = None


@row_tag("SavedAttempt")
class SavedAttempt(Saved, frozen=True):
    """An attempt that has ended, keyed by its serial number."""

    attempt: Attempt


@row_tag("SavedRetries")
class SavedRetries(Saved, frozen=True):
    """A task's failures so far, keyed by task. It is kept from the first failure until there is a result.

    `command` and `attempts` are set only in a sweep. `stdout` and `stderr` are those of the last run, by
    rank, and are empty in older rows.
    """

    runs: int
    failures: int
    node_losses: int
    due_at: float
    command: list[str] = []
    attempts: tuple[Attempt, ...] = ()
    stdout: tuple[Output, ...] = ()
    stderr: tuple[Output, ...] = ()


@row_tag("SavedStdin")
class SavedStdin(Saved, frozen=True):
    """A streamed stdin, whose bytes are never saved. One that `is_spent` cannot be sent to another run.

    `delivered_to` is the latest container that needs no more of it.
    """

    is_spent: bool = False
    delivered_to: ContainerId | None = None


@row_tag("SavedResult")
class SavedResult(Saved, frozen=True):
    """The result of a sweep's task, keyed by its number.

    It is kept until the client has it. A sweep with a key keeps it for as long as the sweep is kept, with the
    task's `name`. That is None in rows of release 0.1.0.
    """

    outcome: JobOutcome
    name: bytes | None = None


@row_tag("SavedNamedTask")
class SavedNamedTask(Saved, frozen=True):
    """A keyed sweep's task that has started and has no result yet, keyed by its number.

    `index` is its command's place in the list of the client that fed it.
    """

    name: bytes
    index: int


@row_tag("SavedQueuedTask")
class SavedQueuedTask(Saved, frozen=True):
    """A sweep's task that waits at a node, or may have started there, keyed by its container's id."""

    number: int
    index: int
    name: bytes | None
    command: list[str]
    is_cancelled: bool = False


@row_tag("SavedTaskSpec")
class SavedTaskSpec(Saved, frozen=True):
    """What sets a task apart from its sweep's others, keyed by its number, from its start to its result."""

    options: TaskSpec | None = None
    is_cancelled: bool = False


@row_tag("SavedUnclaimed")
class SavedUnclaimed(Saved, frozen=True):
    """A bit for each result of a keyed sweep that its latest run has not asked for, 1,024 to a row."""

    bits: bytes


@row_tag("SavedSweep")
class SavedSweep(Saved, frozen=True):
    """The totals of a sweep with no key. One with a key counts its results again."""

    succeeded: int
    failed: int
    first_failure: JobOutcome | None
    cancelled: int = 0


@row_tag("SavedTask")
class SavedTask(Saved, frozen=True):
    """An ended task of a sweep, keyed by its number. It is kept only to be listed."""

    task: TaskStatus


@row_tag("SavedWinner")
class SavedSuccessfulAttempt(Saved, frozen=True):
    """The attempt of a map or reduce task whose output is used, keyed by task."""

    name: str


@row_tag("SavedFailure")
class SavedFailure(Saved, frozen=True):
    """The outcome of the map or reduce task that made its job fail."""

    kind: str
    outcome: JobOutcome


@row_tag("SavedService")
class SavedService(Saved, frozen=True):
    """A service's last committed version, its port, and its counts of restarts."""

    committed: LaunchContext
    versions: int
    port: int
    runs: int
    restarts: int
    quick_failures: int
    has_run: bool
    restart_at: float | None


@row_tag("SavedOutcome")
class SavedOutcome(Saved, frozen=True):
    """The outcome of a job that has ended."""

    outcome: JobOutcome
    counts: dict[str, TaskCounts] = {}


class KeptJob(Record, frozen=True, gc=False):
    """All that is kept of a job that has left the history. It has no command, environment or input.

    The job's status lists the last `listed_attempts` of the outcome's attempts.
    """

    kind: str
    name: str
    public_name: str
    by_user_token: bool | None
    submitted_at: float
    label: str | None
    resource: Resource
    sizes: list[Resource]
    replicas: int
    state: SavedAppState
    outcome: JobOutcome
    listed_attempts: int
    counts: dict[str, TaskCounts] = {}
    fingerprint: Fingerprint | None = None
    metadata: dict[str, str] = {}


class RowWriter(Protocol):
    """Takes one owner's changes. Those made in answer to one event are stored together or not at all."""

    def put(self, record: Saved, key: object = "") -> None: ...

    def put_built(self, build: Callable[[], Saved], key: object = "") -> None:
        """Put the row that `build` returns. A writer that discards its rows saves the time of building it."""

    def delete(self, kind: type[Saved], key: object = "") -> None: ...

    def clear(self) -> None: ...


class NullRowWriter:
    """The `RowWriter` of a cluster with no store. It discards every change."""

    def put(self, record: Saved, key: object = "") -> None:
        pass

    def put_built(self, build: Callable[[], Saved], key: object = "") -> None:
        pass

    def delete(self, kind: type[Saved], key: object = "") -> None:
        pass

    def clear(self) -> None:
        pass


NULL_WRITER = NullRowWriter()


class Rows:
    """One owner's rows, as they were read from the store.

    Most owners have only rows with no key. Those need no dict for each kind, which keeps a large store small.
    """

    __slots__ = ("_keyed", "_unkeyed")

    def __init__(self) -> None:
        self._unkeyed: dict[type[Saved], Saved] = {}
        self._keyed: dict[type[Saved], dict[str, Saved]] | None = None

    def count(self) -> int:
        return len(self._unkeyed) + (sum(map(len, self._keyed.values())) if self._keyed else 0)

    def add(self, name: str, data: bytes) -> None:
        """Decode a stored row and add it. Raises `ValueError` if it is damaged."""
        is_state = name == _APP_STATE_ROW and len(data) <= _MAX_SHARED_ROW_BYTES
        key, row = _decode_shared(name, data) if is_state else _decode(name, data)
        if not key:
            self._unkeyed[type(row)] = row
        elif self._keyed is None:
            self._keyed = {type(row): {key: row}}
        else:
            self._keyed.setdefault(type(row), {})[key] = row

    def all(self, kind: type[SavedT]) -> dict[str, SavedT]:
        """Return the rows of one kind, by key."""
        rows: dict[str, Any] = self._keyed.get(kind, {}) if self._keyed else {}
        return rows if (unkeyed := self.get(kind)) is None else {"": unkeyed, **rows}

    def get(self, kind: type[SavedT], key: str = "") -> SavedT | None:
        row: Any = self.all(kind).get(key) if key else self._unkeyed.get(kind)
        return row  # type: ignore[no-any-return]


def row_name(kind: type[Saved], key: object) -> str:
    return f"{row_tag.of(kind)} {key}"


def row_data(name: str, record: Saved) -> bytes:
    body = codec.pack(codec.to_plain(record))
    return _checksum(name, body) + body


def _decode(name: str, data: bytes) -> tuple[str, Saved]:
    """Return a stored row's key and record."""
    tag, _, key = name.partition(" ")
    kind, body = row_tag.find(tag), data[_CHECKSUM_BYTES:]
    if kind is None or data[:_CHECKSUM_BYTES] != _checksum(name, body):
        raise ValueError(f"row {name[:100]!r} is damaged")
    return key, codec.decode_value(body, kind)


# All jobs that wait in one queue have the same state, so they share one record of it.
_decode_shared = lru_cache(maxsize=256)(_decode)
_APP_STATE_ROW = row_name(SavedAppState, "")


def _checksum(name: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)
