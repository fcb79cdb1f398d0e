"""`ClusterClient` and `connect`: what can be done with a cluster, in this process or elsewhere."""

import asyncio
import numbers
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, Unpack, cast

import anyio.to_thread
from msgspec import Meta
from msgspec.structs import replace

from aioyarn.actors.rpc.server import RpcServer
from aioyarn.actors.runtime.loops import Loop, call_on, on_own_loop
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.clients.applications.yarn_client import BorrowedYarnClient, YarnClient
from aioyarn.clients.arguments import Duration, argument, flag
from aioyarn.clients.events import JobEvents
from aioyarn.clients.finding import search_jobs
from aioyarn.clients.job import Job
from aioyarn.clients.job_tracker import withdraw_and_wait
from aioyarn.clients.options import (
    MAPREDUCE_RETRIES,
    OPTIONS,
    JobOptions,
    Runnable,
    argv_of,
    job_spec,
    lists_job_options,
)
from aioyarn.clients.queue_changes import set_queue_request
from aioyarn.clients.result import Result, fetch_result
from aioyarn.clients.service import Service, service_spec
from aioyarn.clients.session import Session, all_pages
from aioyarn.clients.stdin import JobStdin, with_streamed_stdin
from aioyarn.clients.sweep import Sweep
from aioyarn.clients.sweep_feeder import Commands
from aioyarn.clients.transitions import Transitions
from aioyarn.clients.usage import Moment, read_totals, usage_request
from aioyarn.protocols import codec
from aioyarn.protocols.errors import ConfigError, InvalidRequest
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobSpec, JobStatus, RestartPolicy, SweepSpec
from aioyarn.protocols.launch import Command, Seconds
from aioyarn.protocols.messages import admin, client
from aioyarn.protocols.messages.monitor import MAX_WORKERS
from aioyarn.protocols.queues import Queues
from aioyarn.protocols.records import NodeReport, QueueReport
from aioyarn.protocols.settings import did_you_mean
from aioyarn.protocols.usage import Usage
from aioyarn.protocols.values import brief_repr, is_path

if TYPE_CHECKING:
    from aioyarn.clients.executor.executor import Executor

T = TypeVar("T")
JobT = TypeVar("JobT", bound=Job)

# A worker is no single piece of work, and the executor has its stdin.
_NOT_FOR_EXECUTORS = ("replicas", "key", "after", "start_at", "lifetime", "input", "outputs", "shell")


class ClusterClient(Session):
    """The methods that a `Cluster` and the client from `connect` share.

    Enter it with `async with` before use. It may then be used from any thread's event loop. Once it has been
    left or has lost its cluster, every call raises `ClusterClosed`. Any call raises `InvalidRequest` for a
    wrong argument, and `AccessDenied` if the token does not allow it.

    Attributes:
        client: A `YarnClient` on the same connection, for applications that have their own master.
        transitions: Counts how often a container has entered each state, and waits for that.
    """

    def __init__(self) -> None:
        super().__init__("", "")
        self.client: YarnClient = BorrowedYarnClient(self)
        self.transitions = Transitions(self)

    @property
    def address(self) -> str:
        """A string that reaches this cluster, for `connect`, `YarnClient` and `AMRMClient`."""
        if not self._address:
            raise self._closed_error()
        return self._address

    @property
    def token(self) -> str:
        """The token that this client uses. A cluster's own token may act for any user."""
        if not self._address:
            raise self._closed_error()
        return self._token

    @lists_job_options()
    @on_own_loop
    async def run(self, command: Runnable, **options: Unpack[JobOptions]) -> Result:
        """Submit a job and wait for it. Cancelling the caller cancels the job, and waits until it is gone.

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
        """
        link, spec = self._link(), job_spec(command, **options)
        if spec.launch.inputs:
            spec = await self._input_sender().send_for_job(spec)
        await link.writable()
        ending = link.call(client.SubmitJob(spec, attached=spec.key is None))
        try:
            outcome = await ending.answer()
        except asyncio.CancelledError:
            await withdraw_and_wait(ending)
            raise
        return await fetch_result(link, outcome)

    @lists_job_options("shell")
    async def call(
        self,
        function: Callable[..., Coroutine[Any, Any, T] | T],
        *args: Any,
        **options: Unpack[JobOptions],
    ) -> T:
        """Call a Python function as a job, in a process of its own, and return its value.

        This is `run` and then `Result.value`. Cancelling the caller cancels the job.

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
        """
        if not callable(function):
            raise InvalidRequest(
                f"call() needs a function, not {brief_repr(function)}. For a command, use run()"
            )
        if unknown := sorted(options.keys() - OPTIONS.keys()):
            raise TypeError(
                f"A job has no option {unknown[0]!r}.{did_you_mean(unknown[0], OPTIONS)} "
                "To give the function a keyword, use functools.partial"
            )
        result = await self.run(partial(function, *args) if args else function, **options)
        return cast(T, result.value)

    @lists_job_options(*_NOT_FOR_EXECUTORS)
    def executor(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        **options: Unpack[JobOptions],
    ) -> "Executor":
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
        """
        from aioyarn.clients.executor.executor import Executor
        from aioyarn.clients.executor.pool import WorkerPool
        from aioyarn.clients.functions.packing import pickled

        if unfit := [name for name in _NOT_FOR_EXECUTORS if name in options]:
            raise InvalidRequest(f"An executor takes no {unfit[0]}. That is for call, run, submit and map")
        most = argument("max_workers", max_workers, Annotated[int, Meta(ge=1, le=MAX_WORKERS)] | None)
        if not (initializer is None or callable(initializer)) or not isinstance(initargs, Iterable):
            raise InvalidRequest("initializer must be a function, and initargs a tuple of its arguments")
        spec = job_spec((), **options)
        spec = replace(spec, name=spec.name if spec.is_named else "executor")
        first = pickled(partial(initializer, *initargs) if initializer else type(None), "The initializer")
        return Executor(WorkerPool(self, spec, first, most))

    @lists_job_options()
    async def submit(self, command: Runnable, *, stdin: bool = False, **options: Unpack[JobOptions]) -> Job:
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
        """
        spec = job_spec(command, **options)
        return await self._submit(Job, with_streamed_stdin(spec) if flag("stdin", stdin) else spec)

    @lists_job_options()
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
        """
        spec = job_spec((), **options)
        spec = replace(spec, name=spec.name if spec.is_named else "sweep", work=SweepSpec())
        return Sweep(self, spec, commands, bool(options.get("shell")))

    @lists_job_options("replicas", "retries", "preload")
    async def service(
        self,
        command: Command,
        *,
        health: Command | None = None,
        health_interval: Duration = 1,
        restart: RestartPolicy = "on-failure",
        **options: Unpack[JobOptions],
    ) -> Service:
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
            A `Service`. Await its `ready()` before you use its `port` or `url`.

        Raises:
            Rejected: The job may not queue, or could never run.
            KeyConflict: The `key` belongs to other work.
            InvalidRequest: An argument is wrong.
            TypeError: A keyword is unknown.
        """
        work = service_spec(health, health_interval, restart, options.pop("retries", None))
        spec = job_spec(argv_of(command, shell=False) if callable(command) else command, **options)
        service = await self._submit(Service, replace(spec, work=work))
        service._shell = bool(options.get("shell"))
        return service

    @lists_job_options("replicas", "retries", "files", "outputs", "input", "preload")
    async def mapreduce(
        self,
        *,
        mapper: Command,
        reducer: Command | None = None,
        inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        output: str | os.PathLike[str],
        reduces: int = 1,
        combiner: Command | None = None,
        split_size: int | str | None = None,
        sort_memory: int | str | None = None,
        map_memory: int | str | None = None,
        reduce_memory: int | str | None = None,
        speculative: bool = True,
        raw: bool = False,
        _attached: bool = False,
        **options: Unpack[JobOptions],
    ) -> Job:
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
        """
        from aioyarn.clients import mapreduce  # Most programs never need it, and start faster without it.

        shell = flag("shell", options.pop("shell", False))
        options.setdefault("retries", MAPREDUCE_RETRIES)
        spec = job_spec(mapreduce.streaming_command("mapper", mapper, shell), **options)

        def check_arguments() -> mapreduce.MapReduceRequest:
            return mapreduce.mapreduce_request(
                spec,
                reducer=reducer,
                combiner=combiner,
                shell=shell,
                inputs=inputs,
                output=output,
                reduces=reduces,
                split_size=split_size,
                sort_memory=sort_memory,
                map_memory=map_memory,
                reduce_memory=reduce_memory,
                speculative=speculative,
                raw=raw,
            )

        # In a thread, because `inputs` may be a generator that reads the disk, such as `Path.glob`.
        request = await anyio.to_thread.run_sync(check_arguments)
        work = request.job.fingerprint
        if spec.key is not None and (known := await self._ask(client.FindJob(spec.key, spec.user, work))):
            # The job already exists. Skip planning, which would fail if the job has written its output folder
            # by now.
            return Job(self._link(), known, None)
        planned = await anyio.to_thread.run_sync(request.plan, await self.nodes())
        return await self._submit(Job, planned, _attached)

    async def _submit(self, handle: type[JobT], spec: JobSpec, attached: bool = False) -> JobT:
        """Submit a spec, and return a `handle` once the job is queued.

        A cancelled caller gets no handle, so its job is cancelled too. An `attached` job is also cancelled
        when this client's connection ends.
        """

        async def submit() -> JobT:
            link = self._link()
            sent = await self._input_sender().send_for_job(spec) if spec.launch.inputs else spec
            await link.writable()
            ending = link.call(client.SubmitJob(sent, attached, receipt=True))
            try:
                job = handle(link, ApplicationId(await ending.receipt()), ending)
            except asyncio.CancelledError:
                await withdraw_and_wait(ending)
                raise
            if spec.launch.streams_stdin:
                self._link()  # This raises if the client has stopped meanwhile.
                assert self._system is not None
                job._stdin = JobStdin(job._tracker, has_retries=spec.retries > 0)
                self._system.spawn(job._stdin._send_to_each_run)
            return job

        return await call_on(self._loop, submit, undo=lambda job: withdraw_and_wait(job._tracker.ending))

    async def get_job(self, job_id: str) -> Job:
        """Return a handle on a job that is unfinished or has ended lately. A service's is a `Service`.

        An ended job is found for 24 hours after it has left the history, while there is room.

        Args:
            job_id: The `id` of a `Job`, a `Result` or a `JobStatus`.

        Raises:
            NotFound: There is no such job, or the cluster has forgotten it.
            InvalidRequest: `job_id` does not look like `application_1700000000000_0007`.
        """
        status = await self._ask(client.GetJob(ApplicationId.parse(job_id)))
        return (Service if status.kind == "service" else Job)(self._link(), status.id, None)

    async def jobs(
        self,
        *,
        user: str | None = None,
        queue: str | None = None,
        state: str | Iterable[str] | None = None,
        metadata: Mapping[str, str] | None = None,
        limit: int | None = None,
    ) -> list[JobStatus]:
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
        if all(each is None for each in (user, queue, state, metadata, limit)):
            return await all_pages(lambda after: self._ask(client.ListJobs(after)))
        return await search_jobs(self, user, queue, state, metadata, limit)

    def events(self, *, user: str | None = None, queue: str | None = None) -> JobEvents:
        """Follow the changes of jobs' states. A user's token gets only that user's.

        Args:
            user: Only this user's jobs.
            queue: Only those in the queue with this name or path, or below it.

        Returns:
            A `JobEvents`, to enter with `async with` and then read with `async for`.

        Raises:
            AccessDenied: On entering: the token is a user's, and `user` is someone else.
            QueueFull: On entering: there are too many listeners.
        """
        return JobEvents(self, user, queue)

    async def usage(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        by: str = "user",
        *,
        user: str | None = None,
    ) -> dict[str, Usage]:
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
        return await read_totals(self._ask, usage_request(since, until, by, user))

    async def nodes(self) -> list[NodeReport]:
        """Return what each node offers and has in use, and its state."""
        return await self._ask(client.ListNodes())

    async def queues(self, label: str = "") -> list[QueueReport]:
        """Return each queue's guarantee, use and maximum, parents first.

        Args:
            label: Give the figures for the nodes with this label, or for the "map" or "reduce" slots. The
                default is the nodes that have no label.

        Raises:
            NotFound: There is no such label.
        """
        reports: list[QueueReport] = []
        for item in await self._ask(client.ListQueues(label, in_pages=True)):
            if isinstance(item, bytes):
                reports += codec.decode_value(item, list[QueueReport])
                await asyncio.sleep(0)  # Other tasks get a turn between pages.
            else:
                reports.append(item)
        return reports

    async def scheduling_info(self, queue: str = "default") -> str:
        """On a cluster with slots, return a queue's settings and use, in the words of Hadoop's JobTracker.

        Args:
            queue: The queue's name or dotted path.

        Raises:
            NotFound: There is no such queue.
            InvalidState: The cluster has no slots.
        """
        return await self._ask(client.GetSchedulingInfo(queue))

    async def update_queues(
        self,
        queues: Queues | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        scheduling: Mapping[str, Any] | None = None,
    ) -> None:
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

        def prepare() -> client.UpdateQueues:
            from aioyarn.config.applying import queue_update  # A client starts faster without the readers.

            return queue_update(queues, config, scheduling)

        self._link()  # A closed cluster is reported before any file is read.
        await self._ask(await anyio.to_thread.run_sync(prepare))

    async def set_queue(self, path: str, **keys: Any) -> None:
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
        await self._ask(set_queue_request(path, keys))

    async def remove_queue(self, path: str) -> None:
        """Remove one queue, with those below it. Its jobs go on, and it drains.

        Under a template, the queue goes back to the template's settings instead.

        Args:
            path: The queue's dotted path.

        Raises:
            NotFound: There is no such queue.
            ConfigError: The queues that are left would not be valid, and nothing has changed.
            AccessDenied: The token is not the cluster's own.
        """
        await self._ask(admin.RemoveQueue(path))

    async def drain_node(self, name: str, *, wait: bool = True) -> None:
        """Give a node no more work, and stop it once its containers have ended.

        Args:
            name: The node's name.
            wait: Return only when the node has left.

        Raises:
            NotFound: There is no such node.
            AccessDenied: The token is not the cluster's own.
        """
        await self._ask(client.DrainNode(name, wait))

    async def issue_token(self, user: str, lifetime: Duration | None = None) -> str:
        """Return a token that acts for one user, and sees only that user's jobs.

        Args:
            user: The user's name.
            lifetime: How long the token is good for, in seconds or as a `timedelta`. Default: no limit.

        Raises:
            AccessDenied: The token of this client is not the cluster's own.
        """
        return await self._ask(client.IssueToken(user, argument("lifetime", lifetime, Seconds | None)))

    async def issue_node_token(self, lifetime: Duration | None = None) -> str:
        """Return a token with which `aioyarn node` can join, and that is good for nothing else.

        Args:
            lifetime: How long the token is good for, in seconds or as a `timedelta`. Default: no limit.

        Raises:
            AccessDenied: The token of this client is not the cluster's own.
        """
        return await self._ask(client.IssueNodeToken(argument("lifetime", lifetime, Seconds | None)))

    async def revoke_tokens(self, *, user: str | None = None, nodes: bool = False) -> None:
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
        await self._ask(client.RevokeTokens(user, flag("nodes", nodes)))


class ConnectedCluster(ClusterClient):
    """The client that `connect` returns. It reads its connection file each time that it is entered."""

    def __init__(
        self, target: str | os.PathLike[str], token: str | None, reconnect_timeout: float | None
    ) -> None:
        super().__init__()
        self._reconnect_timeout = reconnect_timeout
        self._target = target
        self._given_token = token

    def _required_loop(self) -> Loop | None:
        return RpcServer.loop_of(self._target) if isinstance(self._target, str) else None

    async def _start(self, system: ActorSystem) -> None:
        target, token = self._target, self._given_token
        if isinstance(target, str) and ":" in target and not os.path.exists(target):
            if token is None:
                raise ConfigError(f"{target} is not a connection file, and an address needs token=...")
            self._address, self._token = target, token
            await super()._start(system)
        else:
            await self._start_from_file(system, target, token)


def connect(
    target: str | os.PathLike[str],
    *,
    token: str | None = None,
    reconnect_timeout: Duration | None = None,
) -> ClusterClient:
    """Return a client of a cluster that runs elsewhere. It connects when it is entered with `async with`.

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
    if not is_path(target):
        raise ConfigError(f"connect() needs a connection file or an address, not {brief_repr(target)}")
    if isinstance(reconnect_timeout, timedelta):
        reconnect_timeout = reconnect_timeout.total_seconds()
    if token is not None and not isinstance(token, str):
        raise ConfigError(f"token must be a string, not {type(token).__name__}")
    is_seconds = isinstance(reconnect_timeout, numbers.Real) and reconnect_timeout >= 0
    if reconnect_timeout is not None and not is_seconds:
        raise ConfigError(
            f"reconnect_timeout must be a number of seconds from 0, not {brief_repr(reconnect_timeout)}"
        )
    return ConnectedCluster(target, token, reconnect_timeout)
