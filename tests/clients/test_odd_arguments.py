"""A caller's mistake costs that one call: it gets a result or a public error, and the next job runs."""

import asyncio
import contextlib
import inspect
import os
import random
import reprlib
from datetime import timedelta
from functools import partial

import pytest

import aioyarn as ay
from aioyarn.clients.options import JobOptions
from tests.clients.odd_values import odd_values
from tests.other_thread import in_another_loop
from tests.support import SLEEP, SMALL, checked_cluster, unmanaged_master

pytestmark = pytest.mark.extended

SEED = int(os.environ.get("AIOYARN_SEED", 1))
TRUE = ["true"]
TALKER = ["sh", "-c", "echo a line; exec sleep 1000"]
# How many odd values each argument gets. None is all of them.
ALL_VALUES = [pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(900)]
COUNTS = [8, pytest.param(None, marks=ALL_VALUES)]
KEYWORDS = {"options": JobOptions.__annotations__, "keys": inspect.signature(ay.Queue).parameters}


def calls_of(function, good):
    """For each parameter, its name and a call that takes a value for it. The others get `good` values."""
    parameters = inspect.signature(function).parameters
    given = {name: value for name, value in good.items() if name in parameters}
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield name, function
        elif not name.startswith("_") and name != "unknown":
            for keyword in KEYWORDS.get(name, [name]):
                # A good start time may be centuries away.
                own = {**given, "lifetime": 0.01} if keyword == "start_at" else given
                yield keyword, lambda value, keyword=keyword, own=own: function(**{**own, keyword: value})


def methods_of(target):
    for name, _ in inspect.getmembers(type(target), inspect.isfunction):
        if not name.startswith("_"):
            yield getattr(target, name)


async def use(outcome):
    """Use what a call gave until it has had its say, and end whatever it started."""
    if isinstance(outcome, ay.Sweep):
        async with outcome:
            await anext(outcome, None)
    elif inspect.isasyncgen(outcome):
        async with contextlib.aclosing(outcome):
            await anext(outcome, None)
    elif isinstance(outcome, ay.Job):
        await outcome.cancel()
    elif isinstance(outcome, ay.Executor):
        async with outcome:
            await asyncio.wrap_future(outcome.submit(int))
    elif inspect.isawaitable(outcome):
        await use(await outcome)


async def faults_of(function, good, values, use=use):
    """Each odd call that raised anything but a public error, or one which says that a link broke."""
    faults = []
    for name, call in calls_of(function, good):
        for value in values():
            try:
                await use(call(value))
            except Exception as error:
                if function.__name__ == "download" and isinstance(error, OSError):
                    continue  # That is its documented error for a destination that cannot be written.
                is_functions_own = (
                    callable(value) if name != "preload" else isinstance(error, ModuleNotFoundError)
                )
                if (
                    function.__name__ == "call"
                    and name in ("function", "args", "preload")
                    and is_functions_own
                ):
                    continue  # What the function or its import raises comes back as itself.
                if type(error).__name__ not in ay.__all__ or isinstance(
                    error, ay.ProtocolError | ay.Unreachable
                ):
                    faults.append(f"{function.__qualname__}({name}={reprlib.repr(value)}): {error!r:.200}")
    return faults


async def faults_of_all_methods(client, values):
    job = await client.submit(["echo", "a line"])
    [attempt] = (await job.wait()).attempts
    service = await client.service(TALKER, vcores=0, health_interval=0.01)
    async with service, unmanaged_master(client) as master:
        await service.ready()
        container = await master.start()
        await master.running(container)
        good = {
            "command": TRUE,
            "commands": [TRUE],
            "function": int,
            "mapper": ["cat"],
            "inputs": "input.txt",
            "output": "out",
            "job_id": job.id,
            "application_id": service.id,
            "container_id": attempt.container_id,
            "node_id": container.node_id,
            "state": ay.ContainerState.DONE,
            "user": "ada",
            "name": "elsewhere",
            "container": container,
            "context": SLEEP,
            "resource": SMALL,
            "location": "*",
            "priority": 0,
            "queue": "default",
            "path": "other",
            "final_status": ay.FinalStatus.SUCCEEDED,
        }

        async def allocate_briefly(allocating):
            """A good `wait` may be for ever, so it lasts only as long as another call takes."""
            task = asyncio.create_task(allocating)
            await client.nodes()
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

        faults = []
        for target, own in [
            (client, {}),
            (client.client, {}),
            (client.transitions, {}),
            (job, {}),
            (service, {"command": TALKER}),
            (master.nm, {"container_id": container.id}),
            (master.rm.nm_tokens, {}),
            (master.rm, {}),
        ]:
            for method in methods_of(target):
                if target is service and method.__name__ in ("read", "download"):
                    continue  # They wait for its end, and the job above has the same two.
                how = allocate_briefly if method.__name__ == "allocate" else use
                faults += await faults_of(method, good | own, values, how)
                if method.__name__ in ("update_queues", "set_queue", "remove_queue"):
                    await client.update_queues({"default": 100})
                assert (await client.run(TRUE)).ok, f"after {method.__qualname__}"
        assert (await service.status()).state == "RUNNING"
        return faults


@pytest.mark.parametrize(
    ("way", "count"),
    [("embedded", 8), ("tcp", 8), ("another thread", 8), pytest.param("tcp", None, marks=ALL_VALUES)],
)
async def test_odd_values_for_every_argument_of_every_method(way, count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input.txt").write_text("a line\n")
    values = partial(odd_values, random.Random(f"{SEED} {way}"), count)
    async with (
        checked_cluster(transport="tcp" if way == "tcp" else "memory") as cluster,
        ay.connect(cluster.connection_file) if way == "tcp" else contextlib.nullcontext(cluster) as client,
    ):
        in_flight = asyncio.create_task(
            client.run(["sh", "-c", "until [ -e over ]; do sleep 0.1; done"], vcores=0)
        )
        trying = faults_of_all_methods(client, values)
        faults = await (in_another_loop(trying) if way == "another thread" else trying)
        (tmp_path / "over").touch()
        assert (await in_flight).ok
        assert not faults, "\n".join(faults)


@pytest.mark.parametrize("count", COUNTS)
async def test_odd_values_for_every_argument_of_every_constructor(count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = partial(odd_values, random.Random(SEED), count)

    async def enter(made):
        if hasattr(made, "__aenter__"):
            with contextlib.suppress(ay.ClusterClosed):  # No cluster has that address.
                async with made:
                    pass

    async def leave_alone(_):
        pass

    async with ay.Cluster() as cluster:
        good = {"address": cluster.address, "target": cluster.address, "token": cluster.token}
        good |= {"nm_tokens": ay.NMTokenCache(), "resource": SMALL, "command": TRUE}
        clients = ay.connect, ay.YarnClient, ay.AMRMClient, ay.NMClient
        faults = [fault for each in clients for fault in await faults_of(each, good, values, enter)]
        for each in (ay.Cluster, ay.Resource, ay.LaunchContext, ay.ContainerRequest):
            faults += await faults_of(each, good, values, leave_alone)
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["config", "listeners", "tls", "state_dir", "record_trace", "hadoop_rpc"])
async def test_odd_values_for_the_keywords_that_are_judged_at_the_start(keyword, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def start(value):
        async with ay.Cluster(**{keyword: value}) as cluster:
            assert (await cluster.run(TRUE)).ok

    faults = await faults_of(start, {}, partial(odd_values, random.Random(SEED), None))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": {1: 1}}, "queue must be a string of 1 to 1024 characters, not {1: 1}"),
        ({"timeout": "5"}, "timeout must be a number above 0 up to 1,000,000,000, not '5'"),
        ({"replicas": 0}, "replicas must be a whole number from 1 up to 1,024, not 0"),
        ({"rerun": "no"}, "rerun must be True or False, not 'no'"),
        ({"shell": "False"}, "shell must be True or False, not 'False'"),
        ({"inherit_env": "no"}, "inherit_env must be True or False, not 'no'"),
        ({"label": "a b"}, "label must be up to 255 letters"),
        ({"command": {"echo": "hi"}}, "A command is a list of strings or paths, not a dict"),
        ({"command": {"echo", "hi"}}, "A command is a list of strings or paths, not a set"),
    ],
)
async def test_the_error_names_the_argument_and_needs_no_cluster(options, message):
    with pytest.raises(ay.InvalidRequest) as raised:
        await ay.Cluster().submit(**{"command": TRUE, **options})
    assert message in str(raised.value)


@pytest.mark.parametrize("word", ["cpus", "num_cpus", "cores"])
async def test_another_systems_word_for_vcores_gets_ours(word):
    with pytest.raises(TypeError, match="Did you mean 'vcores'"):
        await ay.Cluster().submit(TRUE, **{word: 2})
    with pytest.raises(TypeError, match="Did you mean 'vcores'"):
        ay.Cluster(**{word: 2})


async def test_a_timedelta_will_do_for_any_time(transport):
    brief, long = timedelta(milliseconds=50), timedelta(hours=1)
    queues = {"default": ay.Queue(max_lifetime=long), "brief": ay.Queue(max_lifetime=brief)}
    settings = {"kill_grace": brief, "node_timeout": long, "scheduling": {"preemption_wait": long}}
    async with checked_cluster(transport=transport, queues=queues, **settings) as cluster:
        for options in ({"timeout": brief}, {"lifetime": brief}, {"queue": "brief"}):
            assert (await cluster.run(SLEEP.command, **options)).reason == "timed_out"
        assert len((await cluster.run(["false"], retries=1, retry_delay=brief)).attempts) == 2
        async with await cluster.service(TALKER, health_interval=brief) as service:
            await service.ready(long)
            await service.upgrade(TALKER, timeout=long)
        token = await cluster.issue_token("ada", long)
        async with ay.connect(cluster.address, token=token, reconnect_timeout=long) as client:
            assert (await client.run("echo $USER", shell=True)).stdout == b"ada\n"
        async with unmanaged_master(cluster, lifetime=long) as master:
            assert (await master.rm.allocate(wait=brief)).allocated_containers == []


async def test_dot_dot_in_cwd_means_what_it_does_to_the_kernel(cluster, tmp_path):
    (tmp_path / "far" / "target").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/target")
    result = await cluster.run(["pwd"], cwd=tmp_path / "link" / "..")
    assert result.stdout.decode() == f"{tmp_path / 'far'}\n"
