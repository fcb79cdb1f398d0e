"""The records of jobs, which are applications whose master is built into the resource manager."""

from typing import Annotated, Literal

from msgspec import Meta, field

from aioyarn.protocols.addresses import join_host_port
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.functions import CALL_INPUT, Function, FunctionValue, ModuleNames
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.job_files import Inputs, Patterns
from aioyarn.protocols.launch import LaunchContext, Seconds
from aioyarn.protocols.metadata import check_metadata
from aioyarn.protocols.output import INLINE_BYTES, Output
from aioyarn.protocols.records import Label, Name, Priority
from aioyarn.protocols.resources import MIB, Resource
from aioyarn.protocols.sandbox import SandboxChoice
from aioyarn.protocols.settings import Amount, KillGrace
from aioyarn.protocols.states import ApplicationState, ExitStatus, Reason
from aioyarn.protocols.usage import NO_USAGE, RecordOfRun, Usage
from aioyarn.protocols.wire import Record

MAX_INPUT_BYTES = 32 * MIB
MAX_REPLICAS = 1024
MAX_START_AT = 2**35  # It is in the year 3058, so Unix milliseconds are refused.
MAX_RETRIES = 1000
MIN_HEALTH_INTERVAL = 0.01
MAX_DEPENDENCIES = 100_000
MAX_TASKS = 100_000  # The most maps, and the most reduces, in one job.
DIGEST_BYTES = 16

# A service finds its port, and the number of its version, in these variables.
SERVICE_PORT = "PORT"
SERVICE_VERSION = "AIOYARN_VERSION"

Stream = Literal["stdout", "stderr"]
HealthState = Literal["starting", "healthy", "unhealthy"]
RestartPolicy = Literal["always", "on-failure", "never"]
Argv = Annotated[list[str], Meta(min_length=1)]
Path = Annotated[str, Meta(max_length=4096, pattern=r"^/[^\x00]*\Z")]
Offset = Annotated[int, Meta(ge=0, le=2**62)]
Digest = Annotated[bytes, Meta(min_length=DIGEST_BYTES, max_length=DIGEST_BYTES)]
# What a key's work is: a digest of each option that decides the result. See `clients/fingerprints.py`.
Fingerprint = Annotated[dict[Annotated[str, Meta(max_length=32)], Digest], Meta(max_length=32)]


class Probe(Record, frozen=True):
    """A service's health check.

    Attributes:
        path: A path to GET on the service's port.
        command: A command that must exit with 0, if there is no `path`.
        interval: Seconds between checks.
        port: The port that the service had before, which it gets again if that is free. 0 is any.
    """

    path: Path | None = None
    command: list[str] = []
    interval: Annotated[float, Meta(ge=MIN_HEALTH_INTERVAL, le=1e9)] = 1
    port: Annotated[int, Meta(ge=0, le=65535)] = 0


class JobLaunch(Record, frozen=True, gc=False):
    """What a node needs to start a job's container, beyond the `LaunchContext` that any container has.

    A field that has the name of a job option gets that option's value: see `clients/options.py`.

    Attributes:
        cwd: The directory to run in. Other containers get a directory of their own.
        input: The bytes for stdin.
        limit_memory: Whether the container's memory is enforced, as it is if the job asked for an amount.
        probe: The health check, if the job is a service.
        streaming: Whether to run the node's own map/reduce task program, which reads its task from `input`.
        cwd_origin: "given" if the job named its `cwd`. Otherwise that is only the caller's directory: with
            "default" a tenant's job does not get it, and with "caller" it does under the cluster's token.
        in_own_folder: The resource manager's decision that it runs in its own folder, and not in `cwd`.
        limit_threads: Whether thread pools are told its vcores, as they are if the job asked for a number.
        disk: The MiB that its own folder may hold. None leaves that to its queue.
        kill_grace: The seconds between SIGTERM and SIGKILL. None takes the node's.
        streams_stdin: Whether its stdin is a pipe, to which its submitter writes while it runs.
        inputs: What the `files` option puts in its folder.
        outputs: The patterns of the files to keep. None keeps all that it leaves in its own folder.
        function: The Python function to call, in place of the context's command.
        preload: The modules to import before a function is called. With False it gets a new interpreter.
    """

    cwd: Annotated[str, Meta(min_length=1, max_length=4096)]
    input: bytes | None = None
    limit_memory: bool = False
    probe: Probe | None = None
    streaming: bool = False
    cwd_origin: Literal["given", "default", "caller"] = "caller"
    in_own_folder: bool = False
    limit_threads: bool = False
    disk: Amount | None = None
    kill_grace: KillGrace | None = None
    inputs: Inputs = ()
    outputs: Patterns | None = None
    streams_stdin: bool = False
    function: Function | None = None
    preload: ModuleNames | bool = ()

    @property
    def has_files(self) -> bool:
        """Whether the job has `files` or `outputs`."""
        return self.outputs is not None or any(each.name != CALL_INPUT for each in self.inputs)

    def __post_init__(self) -> None:
        if self.input is not None and len(self.input) > MAX_INPUT_BYTES:
            raise InvalidRequest(
                f"input is {len(self.input)} bytes, over the limit of {MAX_INPUT_BYTES}: "
                "put it in a file, and pass the file's name to the command"
            )


class SweepSpec(Record, frozen=True, tag="sweep"):
    """Marks a job as a sweep. The client sends its commands later, a few at a time."""


class ServiceSpec(Record, frozen=True, tag="service"):
    """What a service has beyond other jobs. With `max_restarts` None, its restarts have no limit."""

    probe: Probe = Probe()
    restart: RestartPolicy = "on-failure"
    max_restarts: Annotated[int, Meta(ge=0)] | None = None


class MapReduceSpec(Record, frozen=True, tag="mapreduce"):
    """What a map/reduce job has beyond other jobs. The job's own command is the mapper.

    The fields are the arguments of `ClusterClient.mapreduce`, with memory in MiB, except for these.

    Attributes:
        splits: The input of each map: a file and a range of its bytes.
        raw: It is None in a job that version 0.1.0 saved. Such a job counts as raw, since some of its maps
            may have run that way already.
    """

    splits: Annotated[list[tuple[Path, Offset, Offset]], Meta(max_length=MAX_TASKS)]
    output: Path
    reducer: Argv
    reduces: Annotated[int, Meta(ge=0, le=MAX_TASKS)]
    sort_memory: Amount
    combiner: Argv | None = None
    map_memory: Amount | None = None
    reduce_memory: Amount | None = None
    speculative: bool = True
    raw: bool | None = None


class JobSpec(Record, frozen=True):
    """A job as it is submitted and stored.

    A field that has the name of a job option holds that option's value: see `clients/options.py`. The
    defaults here are part of the stored format, which leaves out a field that has its default.

    Attributes:
        context: The command and its environment.
        launch: What else the node needs to start it.
        resource: The size of each container.
        after: The jobs that must succeed first, less those whose outcome the client already knew.
        failed_dependency: A job in `after` that the client already knew to have failed.
        is_named: Whether the user gave the name. Otherwise it is made from the command, which not everyone
            may see.
        work: What makes it a sweep, a service or a map/reduce job. None is a single command.
        prints_once: The client streams stdout to where it cannot be taken back, such as a pipe. So a run that
            has printed is not followed by another.
        start_delay: Seconds from its submission, which the resource manager turns into `start_at`. The
            client's clock may differ.
        fingerprint: What the work under its `key` is. It is None if release 0.1.0 submitted or stored the
            job, and then matches any work of the same kind.
        metadata: The user's own names and values. See `metadata.py` for the limits.
    """

    context: LaunchContext
    launch: JobLaunch
    resource: Resource
    name: Name
    queue: Name = "default"
    user: Name | None = None
    priority: Priority | None = None
    label: Label | None = None
    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] = 1
    timeout: Seconds | None = None
    lifetime: Seconds | None = None
    rerun: bool = True
    retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] = 0
    retry_delay: Annotated[float, Meta(ge=0, le=1e9)] = 0.25
    after: Annotated[tuple[ApplicationId, ...], Meta(max_length=MAX_DEPENDENCIES)] = ()
    failed_dependency: ApplicationId | None = field(name="obstacle", default=None)
    key: Name | None = None
    is_named: bool = False
    work: SweepSpec | ServiceSpec | MapReduceSpec | None = None
    prints_once: bool = False
    sandbox: SandboxChoice = None
    fingerprint: Fingerprint | None = None
    start_at: Annotated[float, Meta(ge=0, le=2 * MAX_START_AT)] | None = None
    start_delay: Annotated[float, Meta(ge=0, le=MAX_START_AT)] | None = None
    metadata: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.metadata:
            check_metadata(self.metadata)


class Attempt(RecordOfRun, frozen=True, gc=False):
    """One try at a job's command, by one replica.

    Attributes:
        container_id: The container that it ran in.
        node_id: That container's node.
        reason: Why it ended, or None while it runs.
        exit_code: As `subprocess` gives it, or None if there is none.
        stdout_size: How many bytes its stdout log has, once it has ended.
        stderr_size: The same for stderr.
        rank: Which replica it is, from 0.
        task: Which task it belongs to, in a sweep or a map/reduce job.
        serial: Its place among all of the job's attempts, from 0.
        number: Which try at its task it is, from 1, as in `$AIOYARN_ATTEMPT`. It is 0 if 0.1.0 made it.
        started_at: When its container was granted, in epoch seconds. It is None if 0.1.0 made it.
        finished_at: When it ended, or None.
        container_exit_status: Its container's exit status as YARN gives it, or INVALID while it runs.
        truncated: Whether its logs lack some of what it printed, or may because its node was lost.
        usage: What it has used and has had set aside so far. `==` ignores it until the attempt has ended.
        files_size: The bytes that are stored for the files that it has left, or 0 if there are none.
        files_lost: Whether some of those could not be kept.
    """

    container_id: ContainerId
    node_id: NodeId
    reason: Reason | None = None
    exit_code: int | None = None
    stdout_size: int = 0
    stderr_size: int = 0
    rank: int = 0
    task: str = ""
    serial: int = 0
    number: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    container_exit_status: int = ExitStatus.INVALID.value
    truncated: bool = False
    usage: Usage = NO_USAGE
    files_size: int = 0
    files_lost: bool = False

    @property
    def node(self) -> str:
        """The name of its node."""
        return self.node_id.host

    @property
    def printed_nothing(self) -> bool:
        """Whether it has ended, and is known to have written nothing to stdout or stderr."""
        return self.reason is not None and not (self.stdout_size or self.stderr_size or self._may_lack_output)

    @property
    def _may_lack_output(self) -> bool:
        """As `truncated`, which release 0.1.0 did not set."""
        return self.truncated or (self.reason is Reason.NODE_LOST and not self.number)

    def output_size(self, stream: Stream) -> int:
        """Return the size in bytes of the log of `stream`, which is "stdout" or "stderr"."""
        return self.stdout_size if stream == "stdout" else self.stderr_size


class JobOutcome(Record, frozen=True):
    """How a job ended. The client makes a `Result` of it by fetching any output that is not inline.

    The fields are those of `Result`, except for these.

    Attributes:
        attempts: Every attempt. Those of the last run are at the end, by rank.
        stdout: The size, and perhaps the bytes, of the last run's stdout, by rank.
        stderr: The same for stderr.
        cause: The rank of the replica that decided the outcome.
        exec_errno: For `launch_failed`, the errno with which the kernel refused to execute the program. It is
            None if something else failed, or if the node is of version 0.1.0.
        total_usage: That of the whole job, if it may have had more attempts than are listed.
        values: What the last run of a function has returned or raised, by rank. A command has none.
    """

    id: ApplicationId
    reason: Reason
    attempts: tuple[Attempt, ...]
    exit_code: int | None = None
    container_exit_status: int = ExitStatus.INVALID
    diagnostics: str = ""
    stdout: tuple[Output, ...] = ()
    stderr: tuple[Output, ...] = ()
    cause: int = 0
    exec_errno: int | None = None
    total_usage: Usage | None = None
    values: tuple[FunctionValue, ...] = ()

    @property
    def ok(self) -> bool:
        return self.reason is Reason.EXITED and self.container_exit_status == ExitStatus.SUCCESS

    @property
    def usage(self) -> Usage:
        return self.total_usage or sum([each.usage for each in self.attempts], NO_USAGE)

    @property
    def node(self) -> str | None:
        if self.stdout:
            return self.last_attempt(self.cause).node
        return self.attempts[-1].node if self.attempts else None

    def outputs(self, stream: Stream) -> tuple[Output, ...]:
        return self.stdout if stream == "stdout" else self.stderr

    def last_attempt(self, rank: int) -> Attempt:
        return self.attempts[rank - len(self.stdout)]

    @property
    def last_run(self) -> tuple[Attempt, ...]:
        """The attempts that `stdout` and `stderr` belong to, by rank."""
        return self.attempts[len(self.attempts) - len(self.stdout) :]

    @property
    def bytes_in_logs(self) -> int:
        """How much of the last run's output is not inline, and so has to be read from the logs.

        The files that it has left count too, since they are kept with its logs.
        """
        size = 0
        for attempt in self.last_run:
            size += attempt.files_size
        for output in self.stdout + self.stderr:
            size += output.size - len(output.inline)
        return size

    def containers_with_long_output(self, with_earlier_runs: bool = False) -> list[ContainerId]:
        """Return the containers whose output is in their logs alone."""
        earlier, found = len(self.attempts) - len(self.stdout), []
        if self.bytes_in_logs:
            last_run = zip(self.attempts[earlier:], self.stdout, self.stderr, strict=True)
            found = [
                each.container_id
                for each, out, err in last_run
                if each.files_size or not (out.is_inline and err.is_inline)
            ]
        if with_earlier_runs and earlier:
            attempts = self.attempts[:earlier]
            found += [
                each.container_id
                for each in attempts
                if max(each.stdout_size, each.stderr_size) > INLINE_BYTES
            ]
        return found

    def output(self, attempt: Attempt, stream: Stream) -> Output | None:
        """Return an attempt's output, or None unless the attempt belongs to the last run."""
        is_last = self.stdout and self.last_attempt(attempt.rank) == attempt
        return self.outputs(stream)[attempt.rank] if is_last else None


class TaskResult(Record, frozen=True, array_like=True):
    """How one command of a sweep ended. It `is_cut_short` if it was stopped because the whole sweep was."""

    index: int
    outcome: JobOutcome
    is_cut_short: bool = False


class TaskCounts(Record, frozen=True):
    """How many tasks of one kind a job has in each state.

    Attributes:
        waiting: Those that wait for a container or a retry.
        running: Those that have a container.
        succeeded: Those that exited with 0.
        failed: Those that have failed for good.
        cancelled: Those that had no result when the job was stopped.
    """

    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int = 0


class Endpoint(Record, frozen=True):
    """Where a healthy service listens."""

    container: ContainerId
    node: NodeId
    port: int
    host: str = "127.0.0.1"

    @property
    def url(self) -> str:
        return f"http://{join_host_port(self.host, self.port)}"


class JobStatus(RecordOfRun, frozen=True):
    """A job as it is at one moment. Times are epoch seconds.

    Attributes:
        id: The job's id.
        name: Its name, which by default is made from its command.
        user: Whose share it counts against.
        queue: Its queue.
        priority: Its priority. Higher goes first.
        resource: The size of each of its containers.
        state: ACCEPTED whenever it waits with no container, else RUNNING. Then FINISHED, FAILED or KILLED.
        reason: Why it ended, or None until it has.
        attempts: Its tries so far. A job of many tasks lists only the latest: see `Job.tasks`.
        submitted_at: When it was submitted.
        started_at: When it first started, or None.
        finished_at: When it ended, or None.
        replicas: How many copies of the command run together.
        tasks: Counts by kind of task: "task" for a sweep, and "map" and "reduce" for a map/reduce job.
        kind: "command", "sweep", "service" or "mapreduce". A manager of release 0.1.0 always says "command".
        metadata: What the job was given as `metadata`. It is empty for those who may not see its command.
        usage: What all its attempts have used and have had set aside so far, listed or not. `==` ignores
            it until the job has ended.
    """

    id: ApplicationId
    name: str
    user: str
    queue: str
    priority: int
    resource: Resource
    state: ApplicationState
    reason: Reason | None
    attempts: tuple[Attempt, ...]
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    replicas: int = 1
    tasks: dict[str, TaskCounts] = {}
    kind: str = "command"
    metadata: dict[str, str] = {}
    usage: Usage = NO_USAGE

    @property
    def node(self) -> str | None:
        """The name of the latest attempt's node (with replicas, rank 0's), or None before the first."""
        return self.attempts[-self.replicas :][0].node if self.attempts else None
