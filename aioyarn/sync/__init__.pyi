# Generated from the async classes by `make reference`. See docs/tools/reference/sync_stub.py.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="override"
"""aioyarn for code that blocks: Django, Flask, scripts and notebooks.

    with aioyarn.sync.Cluster() as cluster:
        result = cluster.run(["echo", "hello"])

Each class here has the methods of the async class of the same name. They block, and any thread may call them,
also one in which an event loop runs. Ctrl-C cancels a call, and is raised once what it began has been undone.

No method is written twice. `twins.py` derives the classes from the async ones, `loop_thread.py` runs the
calls, and `client.py` adds what a fork needs. `make reference` writes `__init__.pyi`, for editors and type
checkers. This package may import everything but `aioyarn.cli` and `aioyarn.testing`.
"""

import os
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from pathlib import Path
from starlette.types import ASGIApp
from types import TracebackType
from typing import Any, Self, Unpack, type_check_only
from aioyarn.clients.arguments import Duration
from aioyarn.clients.cluster import T
from aioyarn.clients.executor.executor import Executor
from aioyarn.clients.input_files import FileName
from aioyarn.clients.options import JobOptions, Runnable
from aioyarn.clients.result import Result as _AsyncResult
from aioyarn.clients.sweep_feeder import Commands
from aioyarn.clients.usage import Moment
from aioyarn.config.settings import ClusterKeywords
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.job_files import FileInfo, JobOutput
from aioyarn.protocols.jobs import JobStatus, RestartPolicy, Stream
from aioyarn.protocols.launch import Command
from aioyarn.protocols.messages.finding import JobEvent
from aioyarn.protocols.queues import Queues
from aioyarn.protocols.records import ApplicationReport, ApplicationSpec, AttemptReport, NewApplication, NodeReport, QueueReport
from aioyarn.protocols.states import ApplicationState, ContainerState, NodeState, ServiceState
from aioyarn.protocols.tasks import TaskList
from aioyarn.protocols.usage import Usage

__all__ = ['Cluster', 'ClusterClient', 'Job', 'Result', 'Service', 'Sweep', 'connect']

def connect(target: str | os.PathLike[str], *, token: str | None=None, reconnect_timeout: Duration | None=None) -> ClusterClient:
    """Return a client of a cluster that runs elsewhere. It connects when it is entered with `with`.

    Leaving the block cancels the jobs that `run` is waiting for. Those from `submit` go on.

    Args:
        target: The path of a connection file, or a cluster's `address`.
        token: Required with an address. With a connection file, it replaces the file's token.
        reconnect_timeout: If the link breaks, calls wait this long for it to be made again. Entering waits
            as long, if the connection file is that of a cluster which may be restarting. It is seconds or a
            `timedelta`. Default: 60 s, but if the link breaks for a redeploy, the cluster's `keep_timeout`.

    Raises:
        ConfigError: An argument is wrong or, on entering, the connection file is.
        Unreachable: On entering: the cluster cannot be reached.
        InvalidToken: On entering: the cluster refuses the token.
    """

class Result(_AsyncResult):
    """How a job, or one command of a sweep, ended, and what it printed.

    With replicas the output is joined in rank order, and the other fields are those of the first replica that
    failed, or else of rank 0.

    Attributes:
        id: The job's id.
        reason: Why it ended, such as `exited`, `timed_out` or `cancelled`.
        exit_code: As `subprocess` gives it: -N for signal N. None if the command never ran, or its node did
            not say.
        container_exit_status: YARN's status, such as 128+N for signal N. `ExitStatus` names the others.
        stdout: What the last attempt printed, up to 32 MiB. `Job.logs` gives more.
        stderr: The same for stderr.
        truncated: Whether any of the output is missing from `stdout` or `stderr`.
        diagnostics: Why it failed, with the end of its stderr.
        node: The name of the node on which it last ran, or None if it never did.
        attempts: Each try at the command, with its own `reason`, `exit_code` and `node`.
        index: The place of a sweep's command among the others, from 0. None for other jobs.
        output_lost: Whether output is missing for another cause than a limit on its size: a node or a disk
            has failed, or the log is no longer kept. The result is then not `ok`.
        usage: What all its attempts used, and what was set aside for them.
    """
    def files(self) -> list[FileInfo]:
        """Return the name and the size of each file that the job has left, once it has ended.

        One that is a link to elsewhere or could not be kept is not listed. `diagnostics` names those.

        Raises:
            LogsGone: The files were deleted with the logs, or lost with their node.
        """
    def read(self, name: FileName) -> bytes:
        """Return all of a file that the job has left, once it has ended. For a large one use `download`.

        Args:
            name: The file's path below the job's folder.

        Raises:
            NotFound: The job has left no such file.
            AccessDenied: It was a link to elsewhere, or no ordinary file.
            LogsGone: It could not be kept, or no longer is.
            InvalidRequest: The name leaves the job's folder, or is a folder's.
        """
    def download(self, name: FileName | None=None, destination: FileName | None=None) -> Path:
        """Stream files to this machine, once the job has ended. Each appears whole, or not at all.

        `download("page.png", path)` writes one file, and `download(folder)` writes all of them.

        Args:
            name: A file or a folder that the job has left. None is all of them. If there is no `destination`,
                this is the destination instead.
            destination: The path to write, or the folder to write in: one that exists, or text that ends in
                "/". Missing folders are made, and a file that is there is replaced.

        Returns:
            The path of the file or the folder that was written.

        Raises:
            NotFound: The job has left no such file.
            AccessDenied: It was a link to elsewhere, or no ordinary file.
            LogsGone: It could not be kept, or no longer is. With no name, that comes after the rest.
            InvalidRequest: An argument is wrong.
            OSError: The destination cannot be written.
        """

class Job:
    """A handle on one job, from `submit`, `mapreduce` or `get_job`.

    Leaving `with job` cancels the job if it has not ended, and waits until its processes are gone.
    Every method raises `ClusterClosed` once the cluster or the client has stopped.

    Attributes:
        id: The job's application id.
    """
    id: ApplicationId
    @property
    def stdin(self) -> JobStdin:
        """The command's stdin. It raises `InvalidState` unless this handle is from `submit(stdin=True)`."""
    def __enter__(self) -> Self:
        ...
    def __exit__(self, *_: object) -> None:
        ...
    def wait(self) -> Result:
        """Wait for the job to end. Interrupting this call leaves the job alone.

        Returns:
            The `Result`, whether the job succeeded or not. A handle from `submit` gives it even after the
                cluster has forgotten the job.

        Raises:
            NotFound: The handle is from `get_job`, and the cluster has forgotten the job since.
        """
    def output(self, name: FileName) -> JobOutput:
        """Name a file or a folder that this job will leave, as a value for another job's `files`.

        That job then comes `after` this one, and the data does not pass through this client.

        Args:
            name: Its path below this job's folder.

        Raises:
            InvalidRequest: The name leaves the job's folder.
        """
    def cancel(self) -> None:
        """Kill the job, and return when it has ended. If it has already ended, do nothing."""
    def status(self) -> JobStatus:
        """Return the job's state, its attempts so far and its task counts.

        Raises:
            NotFound: The job has ended, and the cluster has forgotten it.
        """
    def tasks(self, state: str | None=None, text: str='') -> TaskList:
        """List a sweep's tasks, each with its command and attempts. A large sweep drops the oldest.

        Args:
            state: List only the tasks in this `TaskState`, such as "failed".
            text: List only those whose command holds this text, in any case, or whose index it is.

        Raises:
            InvalidRequest: The job is not a sweep, or an argument is wrong.
            NotFound: The job has ended, and the cluster has forgotten it.
        """
    def why(self) -> str:
        """Return one sentence on the limit that the job waits for, or to say that it does not wait."""
    def move(self, queue: str | None=None, *, priority: int | None=None) -> None:
        """Move the job to another queue, with all that it holds, or change its priority, or both.

        Args:
            queue: The new queue. None keeps the present one.
            priority: The new priority. None keeps the present one.

        Raises:
            Rejected: The queue cannot take the job, or an argument is wrong.
        """
    def logs(self, stream: Stream='stdout', follow: bool=False, offset: int=0, *, rank: int | None=None) -> Generator[bytes, None, None]:
        """Yield the job's output as exact bytes, attempt after attempt and rank after rank.

        Args:
            stream: "stdout" or "stderr".
            follow: Wait for the job to start, and go on until it ends.
            offset: How many bytes to skip at the start.
            rank: Yield only this replica's output. Ranks count from 0.

        Raises:
            InvalidRequest: An argument is wrong.
            LogsGone: At the end, if any output was missing. A log was cut, deleted, or lost with its node,
                even if the job then ran again. Or the job no longer lists an attempt.
        """
    def files(self) -> list[FileInfo]:
        """Return the name and the size of each file that the job has left, once it has ended.

        One that is a link to elsewhere or could not be kept is not listed. `diagnostics` names those.

        Raises:
            LogsGone: The files were deleted with the logs, or lost with their node.
        """
    def read(self, name: FileName) -> bytes:
        """Return all of a file that the job has left, once it has ended. For a large one use `download`.

        Args:
            name: The file's path below the job's folder.

        Raises:
            NotFound: The job has left no such file.
            AccessDenied: It was a link to elsewhere, or no ordinary file.
            LogsGone: It could not be kept, or no longer is.
            InvalidRequest: The name leaves the job's folder, or is a folder's.
        """
    def download(self, name: FileName | None=None, destination: FileName | None=None) -> Path:
        """Stream files to this machine, once the job has ended. Each appears whole, or not at all.

        `download("page.png", path)` writes one file, and `download(folder)` writes all of them.

        Args:
            name: A file or a folder that the job has left. None is all of them. If there is no `destination`,
                this is the destination instead.
            destination: The path to write, or the folder to write in: one that exists, or text that ends in
                "/". Missing folders are made, and a file that is there is replaced.

        Returns:
            The path of the file or the folder that was written.

        Raises:
            NotFound: The job has left no such file.
            AccessDenied: It was a link to elsewhere, or no ordinary file.
            LogsGone: It could not be kept, or no longer is. With no name, that comes after the rest.
            InvalidRequest: An argument is wrong.
            OSError: The destination cannot be written.
        """

class Service(Job):
    """A handle on a command that the cluster keeps running, from `ClusterClient.service`.

    It is a `Job` too: it has `status()`, `why()`, `logs()` and `wait()`, and leaving `with` stops it.
    """
    @property
    def port(self) -> int:
        """The service's port as of the last `ready()`. Before the first, it raises `InvalidState`.

        The port changes only if it is taken when a new container starts.
        """
    @property
    def url(self) -> str:
        """`http://HOST:PORT`, with the host that the node advertises. Like `port`, it needs `ready()`."""
    def ready(self, timeout: Duration=...) -> None:
        """Wait until the service is healthy.

        Args:
            timeout: How long to wait, in seconds or as a `timedelta`.

        Raises:
            JobFailed: The service failed or was stopped first.
            InvalidState: The time ran out, and the message has the last check's finding. Or the service
                exited with 0 and is not restarted.
        """
    def restart(self, timeout: Duration=...) -> None:
        """Replace the service's process, in the same container, and wait until the new one is healthy.

        Args:
            timeout: How long to wait, in seconds or as a `timedelta`.

        Raises:
            JobFailed: As for `ready`.
            InvalidState: As for `ready`, or the service cannot be restarted now.
            Interrupted: The link broke, and the restart may or may not have happened.
        """
    def upgrade(self, command: Command, *, env: Mapping[str, str] | None=None, shell: bool | None=None, timeout: Duration | None=None) -> UpgradeHandle:
        """Replace the service's command, in the same container and on the same port.

        Args:
            command: The new command.
            env: Variables to add to the old version's.
            shell: Whether `/bin/sh` runs the command. Default: as for the first command, but False on a
                handle from `get_job`.
            timeout: How long the new version may take to become healthy. Default: 10 s, or three times what
                the old one took, whichever is longer.

        Returns:
            An object to use with `with`, which enters once the new version is healthy and commits if
                the block succeeds. Its `wait()` is the same with an empty block.

        Raises:
            InvalidRequest: An argument is wrong.
            RolledBack: From the `with` or `wait()`: the new version or the block failed, and the old
                version is back.
        """
    def stop(self) -> None:
        """Stop the service, and return when its processes are gone."""

class Sweep:
    """One job of many commands, from `ClusterClient.map`. Iterate over it with `for`.

    It yields a `Result` for each command, failures included, in the order in which they end. It starts when
    it is entered or first used. Leaving `with` cancels the rest and waits; dropping it cancels too.

    Raises:
        Rejected: When it starts: the job may not queue, or could never run.
        KeyConflict: When it starts: the `key` belongs to a sweep with other options, or to another job.
        JobFailed: From the loop: someone else killed the sweep, it outlived its `lifetime`, or a job that it
            comes after failed.
        Exception: From the loop, after the earlier commands' results: whatever the iterable raised, or
            `InvalidRequest` for an item that is no command.
    """
    @property
    def id(self) -> ApplicationId:
        """The id of the sweep's job. It raises `InvalidState` until the sweep has started."""
    def __enter__(self) -> Self:
        ...
    def __exit__(self, *_: object) -> None:
        ...
    def __iter__(self) -> Self:
        ...
    def __next__(self) -> SweepResult:
        """Return the next result. Interrupting this call loses none."""
    def status(self) -> JobStatus:
        """Start the sweep if need be, and return its job's status. `tasks["task"]` counts its commands.

        Raises:
            NotFound: The sweep has ended, and the cluster has forgotten it.
        """
    def tasks(self, state: str | None=None, text: str='') -> TaskList:
        """Start the sweep if need be, and list its tasks, as `Job.tasks` does.

        Args:
            state: List only the tasks in this `TaskState`, such as "failed".
            text: List only those whose command holds this text, in any case, or whose index it is.
        """
    def why(self) -> str:
        """Start the sweep if need be, and return one sentence on what it waits for."""
    def cancel(self) -> None:
        """Kill the sweep, and return when its processes are gone.

        The commands that it had already taken still yield their results.
        """
    def cancel_task(self, index: int) -> None:
        """End one task, and return when its processes are gone. The others go on.

        Its result has the reason `cancelled`, unless it has ended already. A task that the sweep has not
        reached yet never starts.

        Args:
            index: The command's place in the iterable, from 0.

        Raises:
            NotFound: The iterable has ended before that place.
        """
    def logs(self, index: int, stream: Stream='stdout', follow: bool=False, offset: int=0, *, rank: int | None=None) -> Generator[bytes, None, None]:
        """Yield one task's output as exact bytes, attempt after attempt and rank after rank.

        Args:
            index: The command's place in the iterable, from 0.
            stream: "stdout" or "stderr".
            follow: Wait for the task to start, and go on until it ends. A sweep gets no further while many
                results are unread, so read them meanwhile.
            offset: How many bytes to skip at the start.
            rank: Yield only this replica's output. Ranks count from 0.

        Raises:
            InvalidRequest: An argument is wrong.
            NotFound: The sweep has no such task, or no longer lists it.
            LogsGone: At the end, if any output was missing.
        """

class ClusterClient:
    """The methods that a `Cluster` and the client from `connect` share.

    Enter it with `with` before use. It may then be used from any thread. Once it has been
    left or has lost its cluster, every call raises `ClusterClosed`. Any call raises `InvalidRequest` for a
    wrong argument, and `AccessDenied` if the token does not allow it.

    Attributes:
        client: A `YarnClient` on the same connection, for applications that have their own master.
        transitions: Counts how often a container has entered each state, and waits for that.
    """
    client: YarnClient
    transitions: Transitions
    @property
    def address(self) -> str:
        """A string that reaches this cluster, for `connect`, `YarnClient` and `AMRMClient`."""
    @property
    def token(self) -> str:
        """The token that this client uses. A cluster's own token may act for any user."""
    def run(self, command: Runnable, **options: Unpack[JobOptions]) -> Result:
        """Submit a job and wait for it. Interrupting the caller cancels the job, and waits until it is gone.

        Args:
            command: A list of strings, bytes or paths. With `shell=True` it may be one string. Or a function
                that takes no arguments, such as a `functools.partial`, whose `Result` then has a `value`.
            **options: The keywords below.

        Returns:
            The `Result`, whether the command succeeded or not. Its `check()` raises for a failure.

        Raises:
            Rejected: The job may not queue, or could never run. `QueueFull` means try later.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            replicas: How many copies of the command start together. Their output is joined by rank. Default: 1.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retries: How many times a command that fails is tried again. Default: 0.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            outputs: Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            input: What the command reads on stdin.
            preload: Modules to import ahead for a function, beyond those that are learned. With False, each call gets a new interpreter. Default: ().
            shell: Run the command as one /bin/sh command line. Default: False.
        """
    def call(self, function: Callable[..., Coroutine[Any, Any, T] | T], *args: Any, **options: Unpack[JobOptions]) -> T:
        """Call a Python function as a job, in a process of its own, and return its value.

        This is `run` and then `Result.value`. Interrupting the caller cancels the job.

        Args:
            function: Anything that `cloudpickle` can pickle: a lambda, a closure or a coroutine function too.
                For keyword arguments, use `functools.partial`.
            *args: Its arguments.
            **options: The keywords below.

        Raises:
            Exception: Whatever the function has raised, with its traceback.
            JobFailed: It has ended in another way, as by its `timeout` or its `memory`.
            Rejected: The job may not queue, or could never run. `QueueFull` means try later.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong, or cannot be pickled.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            replicas: How many copies of the command start together. Their output is joined by rank. Default: 1.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retries: How many times a command that fails is tried again. Default: 0.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            outputs: Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            input: What the command reads on stdin.
            preload: Modules to import ahead for a function, beyond those that are learned. With False, each call gets a new interpreter. Default: ().
        """
    def executor(self, max_workers: int | None=None, *, initializer: Callable[..., object] | None=None, initargs: Iterable[object]=..., **options: Unpack[JobOptions]) -> Executor:
        """Return a `concurrent.futures.Executor` whose workers are jobs. None starts before the first call.

        Args:
            max_workers: The most workers at once. Default: as many as the queue grants.
            initializer: A function that each new worker calls first.
            initargs: Its arguments.
            **options: The keywords below. `timeout`, `retries` and `rerun` apply to each call, and the others
                to each worker.

        Raises:
            InvalidRequest: An argument is wrong. The cluster's refusals come in the futures.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            retries: How many times a command that fails is tried again. Default: 0.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            preload: Modules to import ahead for a function, beyond those that are learned. With False, each call gets a new interpreter. Default: ().
        """
    def submit(self, command: Runnable, *, stdin: bool=False, **options: Unpack[JobOptions]) -> Job:
        """Submit a job, and return once it is queued. The job goes on if this client leaves.

        Args:
            command: A list of strings, bytes or paths. With `shell=True` it may be one string. Or a function
                that takes no arguments, such as a `functools.partial`, whose `Result` then has a `value`.
            stdin: Stream the command's input through `Job.stdin`. The job is then cancelled if this client
                leaves before it has closed that. It does not go with `input`, `key` or `replicas`.
            **options: The keywords below.

        Returns:
            A `Job`, with which to wait for it, read its output or cancel it.

        Raises:
            Rejected: The job may not queue, or could never run. `QueueFull` means try later.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            replicas: How many copies of the command start together. Their output is joined by rank. Default: 1.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retries: How many times a command that fails is tried again. Default: 0.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            outputs: Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            input: What the command reads on stdin.
            preload: Modules to import ahead for a function, beyond those that are learned. With False, each call gets a new interpreter. Default: ().
            shell: Run the command as one /bin/sh command line. Default: False.
        """
    def map(self, commands: Commands, **options: Unpack[JobOptions]) -> Sweep:
        """Run many commands as one job. Nothing starts until the sweep is entered or iterated over.

        Args:
            commands: An iterable of commands or functions, sync or async and even endless. It is read only a
                little ahead of the commands that run. A `Task` in place of a command has options of its own.
            **options: The keywords below. `name`, `lifetime`, `after`, `start_at` and `key` apply to the
                whole sweep, and the others to each command.

        Returns:
            A `Sweep`, which yields a `Result` for each command as it ends.

        Raises:
            InvalidRequest: An argument is wrong. The cluster's refusals come when the sweep starts.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            replicas: How many copies of the command start together. Their output is joined by rank. Default: 1.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retries: How many times a command that fails is tried again. Default: 0.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            outputs: Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            input: What the command reads on stdin.
            preload: Modules to import ahead for a function, beyond those that are learned. With False, each call gets a new interpreter. Default: ().
            shell: Run the command as one /bin/sh command line. Default: False.
        """
    def service(self, command: Command, *, health: Command | None=None, health_interval: Duration=1, restart: RestartPolicy='on-failure', **options: Unpack[JobOptions]) -> Service:
        """Keep a command running, on a free port. Return once it is queued.

        Args:
            command: As for `run`. The port is in `$PORT`, and replaces `{{PORT}}`.
            health: A path such as "/healthz", whose GET on that port must give 200 to 399; or a command, as a
                list, that must exit with 0. With None, the service is healthy once it has lasted 0.5 s.
            health_interval: The time between checks.
            restart: Whether a process that ends is started again: "on-failure", "always" or "never".
            **options: The keywords below, and `retries`, which limits the restarts. By default they have no
                limit.

        Returns:
            A `Service`. Call its `ready()` before you use its `port` or `url`.

        Raises:
            Rejected: The job may not queue, or could never run.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            files: Files and folders to put in the job's folder, by name.
            outputs: Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            input: What the command reads on stdin.
            shell: Run the command as one /bin/sh command line. Default: False.
        """
    def mapreduce(self, *, mapper: Command, reducer: Command | None=None, inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], output: str | os.PathLike[str], reduces: int=1, combiner: Command | None=None, split_size: int | str | None=None, sort_memory: int | str | None=None, map_memory: int | str | None=None, reduce_memory: int | str | None=None, speculative: bool=True, raw: bool=False, **options: Unpack[JobOptions]) -> Job:
        """Submit a Hadoop Streaming job, on files that this process and all nodes can reach.

        Args:
            mapper: A command that reads and writes lines. A string is split into words, or with `shell=True`
                run by `/bin/sh`. A line's key is what stands before its first tab.
            reducer: A command that reads the mappers' lines, sorted. Default: `cat`.
            inputs: Files, folders or glob patterns. Compressed files are unpacked.
            output: A folder that does not exist yet. It appears whole or not at all.
            reduces: How many reduce tasks, and so parts, there are. With 0 the job is map-only.
            combiner: A command that shrinks each map's sorted lines.
            split_size: The input of one map. Sizes are MiB, or text such as "1GiB". Default: 4 to 128 MiB, to
                suit the cluster.
            sort_memory: Each task's sort buffer. Default: 64 MiB, or a quarter of the task's memory.
            map_memory: The memory limit of a map task, instead of `memory`.
            reduce_memory: The memory limit of a reduce task, instead of `memory`.
            speculative: Whether a slow task gets a second attempt beside the first.
            raw: Change no byte, and end lines at LF alone. Otherwise lines end at LF, CRLF or CR, and a
                file's UTF-8 byte order mark is dropped.
            **options: The keywords below, which apply to each task, and `retries`, which is 3 by default.

        Returns:
            The `Job`, once it is queued.

        Raises:
            Rejected: The job may not queue, or could never run.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong, an input cannot be read, or the output exists.
            TypeError: A keyword is unknown.

        Keyword Args (times are seconds or a `timedelta`):
            queue: The queue to run in. It must be a leaf: one with no queues below it. Default: 'default'.
            user: The user whose share the job counts against. Default: the token's, or else you.
            name: A name to show in lists.
            metadata: Names and values of your own, to find the job by and to group usage by.
            vcores: The cores that the job gets while others want them too. Default: 1.
            memory: A limit on memory, in MiB or such as 2GiB. Default: the queue's.
            disk: Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.
            gpus: How many GPUs the job gets. No other job shares them. Default: 0.
            resources: Counts of named resources, such as licences.
            label: The label of the nodes to run on. Default: the queue's.
            priority: A job with a higher priority starts first. Default: the queue's.
            timeout: How long each attempt may run. Default: the queue's.
            kill_grace: The time between SIGTERM and SIGKILL. Default: the node's.
            lifetime: How long the whole job may take, from its submission.
            retry_delay: The pause before the first retry. It doubles each time. Default: 0.25.
            rerun: Run the command again if it is preempted or its node is lost. Default: True.
            after: Jobs that must succeed first.
            start_at: The job starts no earlier than this: a date and time, or a time from now.
            key: An idempotency key: the same work again finds the first job. Other work is refused.
            env: Extra environment variables.
            inherit_env: Pass on this process's whole environment. Default: False.
            cwd: The directory to run in. Default: this one, or a new one for a tenant or files.
            sandbox: How the job is confined. Default: by whose token submits it, and for whom.
            shell: Run the command as one /bin/sh command line. Default: False.
        """
    def get_job(self, job_id: str) -> Job:
        """Return a handle on a job that is unfinished or has ended lately. A service's is a `Service`.

        An ended job is found for 24 hours after it has left the history, while there is room.

        Args:
            job_id: The `id` of a `Job`, a `Result` or a `JobStatus`.

        Raises:
            NotFound: There is no such job, or the cluster has forgotten it.
            InvalidRequest: `job_id` does not look like `application_1700000000000_0007`.
        """
    def jobs(self, *, user: str | None=None, queue: str | None=None, state: str | Iterable[str] | None=None, metadata: Mapping[str, str] | None=None, limit: int | None=None) -> list[JobStatus]:
        """Return the status of each job that is unfinished or in the history and that matches, oldest first.

        A user's token sees only that user's jobs.

        Args:
            user: Only this user's jobs.
            queue: Only those in the queue with this name or path, or below it.
            state: Only those in this `ApplicationState`, or in one of several. A state's name in any case
                will do, and so will "waiting" and "unfinished".
            metadata: Only those whose metadata has each of these keys, with that value.
            limit: Only the newest so many.

        Raises:
            AccessDenied: The token is a user's, and `user` is someone else.
        """
    def events(self, *, user: str | None=None, queue: str | None=None) -> JobEvents:
        """Follow the changes of jobs' states. A user's token gets only that user's.

        Args:
            user: Only this user's jobs.
            queue: Only those in the queue with this name or path, or below it.

        Returns:
            A `JobEvents`, to enter with `with` and then read with `for`.

        Raises:
            AccessDenied: On entering: the token is a user's, and `user` is someone else.
            QueueFull: On entering: there are too many listeners.
        """
    def usage(self, since: Moment | None=None, until: Moment | None=None, by: str='user', *, user: str | None=None) -> dict[str, Usage]:
        """Return what work has used in a period, whether it has ended or still runs.

        The totals outlast the history and, with a state directory, a restart. A user's token sees only that
        user's. Periods that begin and end on a quarter of an hour are exact, and others are estimated there.

        Args:
            since: The period's start, as a `datetime` or Unix seconds. A naive `datetime` is local time.
            until: Its end, which is not part of it. Default: now.
            by: "user", "queue", or a key of `metadata`, which leaves out the jobs that lack that key.
            user: Count only this user's work.

        Raises:
            AccessDenied: The token is that of another user than `user`.
        """
    def nodes(self) -> list[NodeReport]:
        """Return what each node offers and has in use, and its state."""
    def queues(self, label: str='') -> list[QueueReport]:
        """Return each queue's guarantee, use and maximum, parents first.

        Args:
            label: Give the figures for the nodes with this label, or for the "map" or "reduce" slots. The
                default is the nodes that have no label.

        Raises:
            NotFound: There is no such label.
        """
    def scheduling_info(self, queue: str='default') -> str:
        """On a cluster with slots, return a queue's settings and use, in the words of Hadoop's JobTracker.

        Args:
            queue: The queue's name or dotted path.

        Raises:
            NotFound: There is no such queue.
            InvalidState: The cluster has no slots.
        """
    def update_queues(self, queues: Queues | None=None, *, config: str | os.PathLike[str] | None=None, scheduling: Mapping[str, Any] | None=None) -> None:
        """Replace the queues, all or nothing. Containers run on, and a queue that is left out drains.

        Args:
            queues: The whole new tree, as for `Cluster`. None keeps the present one, or takes the file's.
                Without `config`, it also replaces what `set_queue` and `remove_queue` have done.
            config: A configuration file or folder, of which only the queues and `scheduling` are taken.
            scheduling: The scheduling settings to change, as for `Cluster`.

        Raises:
            ConfigError: The new settings are wrong, and nothing has changed.
            AccessDenied: The token is not the cluster's own.
        """
    def set_queue(self, path: str, **keys: Any) -> None:
        """Add or change one queue, in one step, and leave all others as they are.

        A queue that a template makes starts from that template, and stays its tenant's own. With a store the
        change lasts, and wins over the queues that later starts configure.

        Args:
            path: The queue's dotted path, such as "paid.acme". Its parent must exist, or be a template's.
            **keys: Arguments of `Queue`, but for `children`. Those that are left out stay as they are, and
                None gives one its default.

        Raises:
            ConfigError: The settings are wrong, and nothing has changed.
            NotFound: The queue has no parent.
            AccessDenied: The token is not the cluster's own.
        """
    def remove_queue(self, path: str) -> None:
        """Remove one queue, with those below it. Its jobs go on, and it drains.

        Under a template, the queue goes back to the template's settings instead.

        Args:
            path: The queue's dotted path.

        Raises:
            NotFound: There is no such queue.
            ConfigError: The queues that are left would not be valid, and nothing has changed.
            AccessDenied: The token is not the cluster's own.
        """
    def drain_node(self, name: str, *, wait: bool=True) -> None:
        """Give a node no more work, and stop it once its containers have ended.

        Args:
            name: The node's name.
            wait: Return only when the node has left.

        Raises:
            NotFound: There is no such node.
            AccessDenied: The token is not the cluster's own.
        """
    def issue_token(self, user: str, lifetime: Duration | None=None) -> str:
        """Return a token that acts for one user, and sees only that user's jobs.

        Args:
            user: The user's name.
            lifetime: How long the token is good for, in seconds or as a `timedelta`. Default: no limit.

        Raises:
            AccessDenied: The token of this client is not the cluster's own.
        """
    def issue_node_token(self, lifetime: Duration | None=None) -> str:
        """Return a token with which `aioyarn node` can join, and that is good for nothing else.

        Args:
            lifetime: How long the token is good for, in seconds or as a `timedelta`. Default: no limit.

        Raises:
            AccessDenied: The token of this client is not the cluster's own.
        """
    def revoke_tokens(self, *, user: str | None=None, nodes: bool=False) -> None:
        """Revoke all tokens that have been issued so far for a user, or for nodes. Later ones are good.

        Their connections and page sign-ins end. With a store, this returns once that is saved.

        Args:
            user: The user's name. Jobs that the user is waiting for with `run` or `map` are cancelled, and
                those from `submit` go on. An application with its own master is killed, unless the cluster's
                token submitted it and the master is managed.
            nodes: Whether to revoke the tokens from `issue_node_token`. Their nodes end their containers and
                exit, and that work runs again after `node_timeout`.

        Raises:
            AccessDenied: The token of this client is not the cluster's own.
            InvalidRequest: Neither `user` nor `nodes` is given.
            StoreUnavailable: The tokens are refused, but a restart could undo that. Call again.
        """
    @property
    def state(self) -> ServiceState:
        """INITED before the first start, STARTED while calls can be made, and STOPPED afterwards.

        It stays STARTED while the client reconnects, since calls then wait. It is STOPPED once the cluster
        has closed the link for good, or has not come back in time.
        """
    def start(self) -> None:
        """Start it, as entering it with `with` does, and return once it can be used.

        Raises:
            InvalidState: It is already started, or the caller does not run on asyncio.
            ConfigError: A setting, an address or a file is wrong.
            Unreachable: The cluster cannot be reached, or this machine cannot launch processes.
            InvalidToken: The cluster refuses the client's token.
        """
    def stop(self) -> None:
        """Stop it, as leaving `with` does, and return when everything of it has ended.

        Any thread may call this, any number of times. Interrupting the caller does not cut it
        short.
        """
    def __enter__(self) -> Self:
        ...
    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        ...

class Cluster(ClusterClient):
    """A resource manager, a scheduler and node managers, in a thread of this process.

    Building one does no I/O. `with` starts it. Leaving the block cancels unfinished jobs, and waits
    until their processes are gone. It may be entered again, and is then empty unless it has a `state_dir`.
    With that and `on_stop="keep"`, leaving hands the running jobs to the next start instead.
    With `shared=True`, several processes enter one cluster, and it runs until the last of them leaves.

        with aioyarn.sync.Cluster(vcores=4, memory="8GiB") as cluster:
            result = cluster.run(["echo", "hello"])

    Raises:
        TypeError: A keyword is unknown.
        ConfigError: A setting is wrong. With `config`, that shows only when the cluster is entered, as does a
            port or a state directory that is in use.
        Unreachable: On entering, if the process that launches the commands cannot be started.
        ClusterClosed: On leaving, if the cluster has crashed.

    Keyword Args (sizes are MiB or text such as "2GiB", and times are seconds or a `timedelta`):
        config: A TOML file, a capacity-scheduler.xml or a Hadoop folder. The other settings override it.
        nodes: How many node managers run in this process, named node-1, node-2 and so on. 0 is allowed. Default: 1.
        vcores: The cores that each node offers. Left out, it follows CPU affinity and cgroups, and is at least 1. Default: an equal part of what this process may use.
        memory: The memory that each node offers. Left out, it follows the machine and cgroups, `memory.high` too. Default: an equal part of what this process may use.
        gpus: How many GPUs each node has, or the ids of devices to divide. Default: all that are found.
        resources: Counts of named resources that each node offers, such as licences. An example is `{"licence": 2}`.
        shared_resources: Counts of named resources for the whole cluster, such as floating licences. An example is `{"licence": 2}`. A job asks for them with `resources`.
        slots: How many map slots and reduce slots each node has. Map/reduce tasks then run in those. An example is `{"map": 2, "reduce": 1}`. A node with a label gets none.
        labels: The label of each node, by its name, such as "node-1".
        racks: The rack of each node, such as "/rack-1", by its name.
        listeners: Listeners to containers' transitions, each as module:Class. Objects with any of the methods `init`, `pre` and `post` will do too.
        kill_grace: The time between SIGTERM and SIGKILL, for a job that does not give its own. Default: 5 s.
        cgroup: The subtree of cgroup v2 that enforces quotas exactly: its path, "off", or "own" to take over the cgroup of this process and move its processes to a leaf. "auto" takes a delegated one only if no process has to move. Without one, sampling enforces them. Default: auto.
        max_log_size: The cap on each stream of a container's output. Default: 2048 MiB.
        log_budget: The room for ended containers' logs. On a node, only for those that no manager has gathered. Default: 4096 MiB.
        result_budget: The room for the output of results that have a key, or are unread with no reader waiting. Default: 8192 MiB.
        queues: A percent or a `Queue` for each name, or one `Queue` as the root. Default: one queue, "default".
        scheduling: The settings that hold for all queues.
        transport: With "tcp" the actors talk over loopback, and other processes can use `connection_file`. `bind`, `port`, `advertise`, `tls`, `managers` and `slurm` each imply "tcp". Default: "memory".
        bind: The address to listen on. Any but loopback needs TLS. Default: 127.0.0.1.
        port: The port to listen on. Default: any free one.
        advertise: The address at which others reach this process, if not the one that it listens on.
        tls: Use TLS, with the manager.pem that `aioyarn certs` has made.
        http: A port for the REST API and the web page. With 0, any free one. They are then at `http_url`. `asgi_app` needs no port.
        http_auth: "token", or "simple" to trust ?user.name= as Hadoop does. It may also be a function that takes a request, and returns its user or None. Default: token.
        http_shape: The JSON shape of /ws/v1/cluster/scheduler. Default: classic.
        hadoop_rpc: Open Hadoop's RPC on loopback, with this folder as HADOOP_CONF_DIR. True picks a temporary folder.
        trusted_os_users: Local users, besides the cluster's own, who may give any name to Hadoop's RPC and to "simple" HTTP, and so run any command. Each is a name, a uid, or "*" for all.
        node_timeout: How long a node in another process may be silent before it counts as lost. Default: 60 s.
        master_timeout: How long an application master may be silent before its attempt fails. Default: 900 s.
        allocation_timeout: After this, a container that its master has not started is taken back. Default: 600 s.
        history: How many ended jobs and applications are listed. Default: 1000.
        state_dir: A folder in which jobs, results, queue changes and keys outlast this process.
        shared: Whether the processes that give this `state_dir` share one cluster. The first hosts it, the others connect, and one takes over if the host dies or stops. `on_stop` applies to the last.
        on_stop: What a stop does with running containers: "keep" hands them to the next start, which takes a state directory. Default: "end", but `serve` and `node` keep on SIGTERM if they can.
        keep_timeout: How long kept containers wait for the next start of their manager or node. Default: five times `node_timeout`, which makes 5 minutes.
        store: A postgresql:// URL for the cluster's state. The start waits while another manager uses it.
        managers: The host:port of each manager that shares the store, this one included.
        slurm: Get nodes from Slurm while work waits. It takes max_nodes, vcores, memory and more.
        record_trace: A file to which each job is added as it ends, for `aioyarn simulate`.
    """
    def __init__(self, **settings: Unpack[ClusterKeywords]) -> None:
        ...
    @property
    def address(self) -> str:
        """A string that reaches this cluster, for `connect`, `YarnClient` and `AMRMClient`."""
    @property
    def is_host(self) -> bool:
        """Whether the cluster runs in this process now. With `shared=True`, that holds for one at a time."""
    @property
    def connection_file(self) -> Path | None:
        """The file for `aioyarn.connect` and `--connect`, while the cluster runs. None without TCP."""
    @property
    def http_url(self) -> str | None:
        """The URL of the REST API and the web page, while the cluster runs. None without `http=`."""
    @property
    def hadoop_conf_dir(self) -> Path | None:
        """The HADOOP_CONF_DIR for Hadoop's clients, while the cluster runs. None without `hadoop_rpc=`."""
    @property
    def asgi_app(self) -> ASGIApp:
        """The REST API and the web page as an ASGI application, to mount in a server of your own.

        That server may run on any event loop. The application answers 503 while the cluster is not running.
        """

@type_check_only
class JobStdin:
    """The stdin of a job from `submit(..., stdin=True)`, as `Job.stdin` gives it.

    The command sees the end of its input only after `close`. If this client leaves before that, the job is
    cancelled. Leaving `with job.stdin` closes it, or on an exception, cancels the job.

    A retry or a rerun gets the input again from its start, as long as that has not passed 1 MiB and this
    client is still there. Otherwise the job does not run again.
    """
    def __enter__(self) -> Self:
        ...
    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        ...
    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Send bytes, and wait while more than 256 KiB are ahead of the command's pipe.

        If this call is cancelled, all of its bytes are still sent.

        Args:
            data: Any number of bytes.

        Raises:
            BrokenPipeError: The job has ended, or its command has closed its stdin. This error is an
                `InvalidState` too.
            InvalidState: `close` has been called.
            InvalidRequest: `data` is not bytes.
        """
    def close(self) -> None:
        """End the input, and wait until the job has started and all of the input is in its pipe.

        From then on the job no longer needs this client. This also returns if the job ends first, or wants no
        more input: its result says how that went.
        """

@type_check_only
class UpgradeHandle:
    """One upgrade of a service, which begins when it is entered, or by `wait()`. See `Service.upgrade`."""
    def __enter__(self) -> Service:
        ...
    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        ...
    def wait(self) -> None:
        """Do the same as `with` and an empty block."""

@type_check_only
class SweepResult(Result):
    """The `Result` of one command of a sweep. It has the same attributes, and its `index` is never None.

    Attributes:
        index: The command's place in the sweep's iterable, from 0.
    """
    index: int

@type_check_only
class YarnClient:
    """Hadoop's client for applications: it submits, watches and kills them. Jobs are applications too.

    `cluster.client` is one that is already started. Enter any other with `with`. Every method raises
    `ClusterClosed` once it has stopped, `InvalidRequest` for a wrong argument, and `AccessDenied` if the
    token does not allow the call.

    Args:
        address: The cluster's `address`.
        token: The cluster's `token`, or one from `issue_token`.
    """
    def create_application(self) -> NewApplication:
        """Return a new id and the largest container allowed. A spec with that id is safe to submit twice."""
    def submit_application(self, spec: ApplicationSpec) -> ApplicationId:
        """Submit an application, and return its id once the queue has accepted it.

        Args:
            spec: The application. On a cluster with TLS, its master's local files are sent first.

        Raises:
            Rejected: The application may not queue, or could never run.
        """
    def kill_application(self, application_id: str) -> None:
        """Kill an application, and return when its containers are gone. If it has ended, do nothing.

        Args:
            application_id: The application's id.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def move_application_across_queues(self, application_id: str, queue: str) -> None:
        """Move an application to another queue, with all that it holds.

        Args:
            application_id: The application's id.
            queue: The new queue.

        Raises:
            NotFound: There is no such application, or it has left the history.
            Rejected: The queue cannot take it.
        """
    def update_application_priority(self, application_id: str, priority: int) -> None:
        """Change an application's priority.

        Args:
            application_id: The application's id.
            priority: The new priority. Higher goes first.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def why(self, application_id: str) -> str:
        """Return one sentence on the limit that an application waits for, or to say that it does not wait.

        Args:
            application_id: The application's id.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def wait_for_application(self, application_id: str) -> ApplicationReport:
        """Wait until an application has ended and its containers are gone, and return its last report.

        Args:
            application_id: The application's id.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def get_application_report(self, application_id: str) -> ApplicationReport:
        """Return an application's state, progress and diagnostics.

        Args:
            application_id: The application's id.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def get_applications(self, *states: ApplicationState) -> list[ApplicationReport]:
        """Return a report on each application that is unfinished or in the history, oldest first.

        Args:
            *states: Only those in one of these states. With none, all.
        """
    def get_application_attempt_report(self, attempt_id: str) -> AttemptReport:
        """Return the state of one attempt of an application's master.

        Args:
            attempt_id: Such as a report's `current_attempt_id`.

        Raises:
            NotFound: There is no such attempt.
        """
    def get_amrm_token(self, application_id: str) -> str:
        """Return the token for an unmanaged master's `AMRMClient`, waiting until its attempt is LAUNCHED.

        Args:
            application_id: The application's id.

        Raises:
            NotFound: There is no such application, or it has left the history.
        """
    def get_node_reports(self, *states: NodeState) -> list[NodeReport]:
        """Return what each node offers and has in use.

        Args:
            *states: Only the nodes in one of these states. With none, all.
        """
    def get_container_logs(self, container_id: str, node_id: str, stream: Stream='stdout', follow: bool=False, offset: int=0) -> Generator[bytes, None, None]:
        """Yield a started container's output, as exact bytes.

        Args:
            container_id: The container's id.
            node_id: The id of its node.
            stream: "stdout" or "stderr".
            follow: Go on, through restarts of the process, until the container ends.
            offset: How many bytes to skip at the start.

        Raises:
            LogsGone: The container never started. Or, after all that there is: its log was cut, deleted, or
                lost with its node.
        """
    @property
    def state(self) -> ServiceState:
        """INITED before the first start, STARTED while calls can be made, and STOPPED afterwards.

        It stays STARTED while the client reconnects, since calls then wait. It is STOPPED once the cluster
        has closed the link for good, or has not come back in time.
        """
    def start(self) -> None:
        """Start it, as entering it with `with` does, and return once it can be used.

        Raises:
            InvalidState: It is already started, or the caller does not run on asyncio.
            ConfigError: A setting, an address or a file is wrong.
            Unreachable: The cluster cannot be reached, or this machine cannot launch processes.
            InvalidToken: The cluster refuses the client's token.
        """
    def stop(self) -> None:
        """Stop it, as leaving `with` does, and return when everything of it has ended.

        Any thread may call this, any number of times. Interrupting the caller does not cut it
        short.
        """
    def __enter__(self) -> Self:
        ...
    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        ...

@type_check_only
class Transitions:
    """Counts how often each container has entered each of its node manager's states, on any node."""
    def count(self, container_id: str, state: ContainerState) -> int:
        """Return how often a container has entered a state so far.

        Args:
            container_id: The container's id.
            state: One of the node manager's internal states.
        """
    def wait_for(self, container_id: str, state: ContainerState, count: int=1) -> int:
        """Wait until a container has entered a state often enough, and return how often it has.

        Args:
            container_id: The container's id.
            state: One of the node manager's internal states.
            count: How many times are enough.

        Raises:
            InvalidState: The container ended first.
        """

@type_check_only
class JobEvents:
    """The changes of jobs' states, in order, from when it is entered with `with`.

    Iterate over it with `for`, which yields a `JobEvent` for each change and waits for the next. A wait
    may be cancelled, as by a timeout, and loses no event. Leaving the block ends the iteration.
    """
    def __enter__(self) -> Self:
        ...
    def __exit__(self, *_: object) -> None:
        ...
    def __iter__(self) -> Self:
        ...
    def __next__(self) -> JobEvent:
        ...
