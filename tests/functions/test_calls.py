"""A callable is a command: what `call`, `run`, `submit` and `map` do with one."""

import asyncio
import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from functools import partial

import pytest

import aioyarn as ay
from aioyarn.clients.functions import packing
from aioyarn.clients.functions.identity import call_digest
from tests.functions.support import latch_fixture, modules_fixture  # noqa: F401
from tests.support import checked_cluster, is_alive, read_until


async def test_every_kind_of_callable_returns_its_value(cluster):
    factor = 3

    @dataclasses.dataclass
    class Point:
        x: int

        def __call__(self):
            return Point(self.x + 1)

    async def later(value):
        await asyncio.sleep(0)
        return value

    assert await cluster.call(lambda x: x * factor, 2) == 6
    assert await cluster.call(later, "soon") == "soon"
    assert await cluster.call(partial(int, base=2), "101") == 5
    assert await cluster.call(Point(1)) == Point(2)
    assert await cluster.call("a b".split) == ["a", "b"]
    assert await cluster.call(lambda: None) is None
    assert await cluster.call(os.getpid) != os.getpid()


IN_A_SCRIPT = """
import functools
import aioyarn as ay

RATE = 1

class Model:
    def score(self):
        return RATE

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

with ay.sync.Cluster(vcores=1) as cluster:
    model = cluster.call(Model)
    RATE = 2
    print(type(model) is Model, Model().score(), cluster.call(model.score), cluster.call(fibonacci, 50))
"""


def test_a_scripts_classes_come_back_unchanged_and_its_cached_functions_work():
    assert subprocess.check_output([sys.executable, "-c", IN_A_SCRIPT]) == b"True 2 2 12586269025\n"


def test_the_work_under_a_key_includes_the_code_of_a_class_that_is_sent_along():
    def instance(rate, captured):
        @dataclasses.dataclass
        class Settings:
            size: int = 1
            learning_rate = rate

            def method(self):
                return captured

        return Settings()

    digests = [call_digest(instance(*each)) for each in [(1, "a"), (1, "a"), (2, "a"), (1, "b")]]
    assert digests[0] == digests[1] and len(set(digests)) == 3


async def test_a_function_is_started_as_a_command_is(cluster, tmp_path):
    def look():
        print("to the log")
        print("a warning", file=sys.stderr)
        subprocess.run(["echo", "from a child"])
        return os.getcwd(), os.environ["GREETING"], os.environ["CONTAINER_ID"], sys.stdin.read()

    for greeting in ("hello", "hello", "other"):
        result = await cluster.run(look, env={"GREETING": greeting}, cwd=tmp_path, input=b"typed")
        assert result.value == (str(tmp_path), greeting, result.attempts[0].container_id, "typed")
        assert (result.ok, result.stdout, result.stderr) == (
            True,
            b"to the log\nfrom a child\n",
            b"a warning\n",
        )
    assert await cluster.call(os.getcwd) == os.getcwd()
    assert "look" in (await cluster.jobs())[0].name
    assert pickle.loads(pickle.dumps(result)).value == result.value


async def test_an_exception_comes_back_as_itself_with_its_traceback(cluster):
    class Refused(Exception):
        def __init__(self, code, *, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def inner():
        raise KeyError("lost")

    def outer():
        try:
            inner()
        except KeyError as error:
            raise Refused(7, why="no") from error

    with pytest.raises(Refused, match="7: no") as raised:
        await cluster.call(outer)
    shown = "".join(traceback.format_exception(raised.value))
    assert (raised.value.code, type(raised.value.__cause__)) == (7, KeyError)
    assert f'File "{__file__}"' in shown and 'raise KeyError("lost")' in shown
    result = await cluster.run(outer)
    assert (result.ok, result.exit_code) == (False, 1)
    assert b"Refused: 7: no" in result.stderr and b"aioyarn/functions" not in result.stderr
    with pytest.raises(ay.JobFailed):
        result.check()


@pytest.mark.parametrize("options", [{}, {"preload": False}], ids=["forked", "new interpreter"])
async def test_a_call_that_ends_in_another_way_fails_with_the_cause(cluster, options):
    def interrupted():
        raise KeyboardInterrupt

    def holds_a_lock():
        raise ValueError(threading.Lock())

    for function, cause in [
        (lambda: os._exit(0), "exited with 0 before the function had returned"),
        (sys.exit, "exited with 0 before the function had returned"),
        (lambda: sys.exit(3), "exit code: 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signaled"),
        (threading.Lock, "value, a lock, cannot be pickled"),
        (holds_a_lock, "ValueError cannot be pickled"),
        (interrupted, "KeyboardInterrupt"),
    ]:
        result = await cluster.run(function, **options)
        with pytest.raises(ay.JobFailed, match=cause):
            _ = result.value
        assert not result.ok
        assert (await (await cluster.get_job(result.id)).status()).state == "FAILED"


async def test_bad_input_fails_that_call_alone(cluster, modules, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(ay.InvalidRequest, match=r"cannot be pickled.*lock"):
        await cluster.call(lambda: lock)
    with pytest.raises(ay.InvalidRequest, match="needs a function"):
        await cluster.call(["true"])
    with pytest.raises(TypeError, match=r"functools\.partial"):
        await cluster.call(int, "1", base=2)
    with pytest.raises(ay.InvalidRequest, match="preload must be"):
        await cluster.call(int, preload="json")
    with pytest.raises(ay.InvalidRequest, match="needs a command"):
        await cluster.service(int)
    with pytest.raises(ay.InvalidState, match="no value"):
        _ = (await cluster.run(["true"])).value
    with pytest.raises(ModuleNotFoundError, match="no_such_module"):
        await cluster.call(int, preload=["no_such_module"])

    name = modules.write("def answer(): return 42")
    answer = __import__(name).answer
    sys.path.remove(str(modules.folder))
    with pytest.raises(ModuleNotFoundError, match=f"(?s){name}.*its node cannot import"):
        await cluster.call(answer)
    assert await cluster.call(answer, files={f"{name}.py": modules.folder / f"{name}.py"}) == 42

    with monkeypatch.context() as patch:
        patch.setattr(packing, "THIS_PYTHON", "cpython 3.9")
        with pytest.raises(
            ay.JobFailed, match=r"(?s)launch_failed.*pickled by cpython 3\.9, and this node runs"
        ):
            await cluster.call(int)
        patch.setattr(packing, "MAX_PICKLE_BYTES", 1000)
        with pytest.raises(ay.InvalidRequest, match="over the limit of 1000"):
            await cluster.call(len, bytes(2000))
    assert await cluster.call(int) == 0


@pytest.mark.parametrize("options", [{}, {"user": "ada"}], ids=["host's", "guarded"])
async def test_long_arguments_and_values_travel_as_files_do_and_are_not_among_them(cluster, options):
    data = os.urandom(3_000_000)
    for size in (4000, 5000, 70_000, len(data)):
        result = await cluster.run(partial(bytes.upper, data[:size]), **options)
        assert result.value == data[:size].upper()
        assert await result.files() == []

    def convert(extra):
        with open("in.txt", "rb") as source, open("out.txt", "wb") as target:
            target.write(source.read() + extra[:2])
        return sorted(os.listdir()), extra

    result = await cluster.run(partial(convert, data), files={"in.txt": b"ab"}, **options)
    assert result.value == (["in.txt", "out.txt"], data)
    assert await result.files() == [ay.FileInfo("out.txt", 4)]
    assert await result.read("out.txt") == b"ab" + data[:2]
    assert (await (await cluster.get_job(result.id)).wait()).value == result.value


async def test_a_process_ends_as_an_interpreter_does(cluster, tmp_path):
    def leaves_work():
        import atexit
        import ctypes

        leaves_work.kept = open(tmp_path / "unclosed", "w")  # noqa: SIM115
        leaves_work.kept.write("buffered")
        atexit.register(print, "at exit")
        threading.Timer(0.05, print, ["from a thread"]).start()
        ctypes.CDLL(None).printf(b"from C")
        return subprocess.Popen(["sleep", "1000"], start_new_session=True).pid

    result = await cluster.run(leaves_work)
    assert result.stdout == b"from a thread\nat exit\nfrom C"
    assert (tmp_path / "unclosed").read_text() == "buffered"
    assert not is_alive(result.value)


async def test_map_after_retries_and_replicas(cluster, tmp_path):
    def flaky():
        if os.environ["AIOYARN_ATTEMPT"] != "3":
            raise OSError("not yet")
        (tmp_path / "first").write_text("done")
        return "third time"

    first = await cluster.submit(flaky, retries=2, retry_delay=0)
    assert await cluster.call((tmp_path / "first").read_text, after=[first]) == "done"
    assert (await first.wait()).value == "third time"
    with pytest.raises(ay.JobFailed, match="dependency_failed"):
        await cluster.call(int, after=[await cluster.submit(lambda: os._exit(0))])

    result = await cluster.run(lambda: int(os.environ["RANK"]) * 10, replicas=3)
    assert (result.value, result.values) == (0, [0, 10, 20])
    with pytest.raises(ZeroDivisionError):
        await cluster.call(lambda: time.sleep(1000) if os.environ["RANK"] == "0" else 1 / 0, replicas=2)

    tasks = [
        partial(pow, 2, 3),
        ["echo", "a command"],
        ay.Task(lambda: os.environ["OWN"], env={"OWN": "own"}),
        partial(len, bytes(100_000)),
        lambda: os.environ["AIOYARN_TASK"],
    ]
    results = {each.index: each async for each in cluster.map(tasks)}
    assert [results[index].value for index in (0, 2, 3, 4)] == [8, "own", 100_000, "4"]
    assert results[1].stdout == b"a command\n"


KEYED = """
import asyncio, dataclasses, functools, os, sys
import aioyarn as ay

@dataclasses.dataclass
class Settings:
    names: set

SCALE = int(sys.argv[3])

def work(settings, data):
    return os.getpid(), len(settings.names) * SCALE

async def main():
    async with ay.connect(sys.argv[1], token=sys.argv[2]) as cluster:
        settings = Settings({f"name {number}" for number in range(50)})
        try:
            print(await cluster.call(work, settings, bytes(100_000), key="one"))
        except ay.KeyConflict as error:
            print(error)
        calls = [functools.partial(work, settings, each) for each in (b"a", b"b")]
        print(sorted([each.value async for each in cluster.map(calls, key="many")]))

asyncio.run(main())
"""


async def test_a_key_finds_the_same_call_from_another_process_and_refuses_other_work(tmp_path):
    async def run(folder, scale, source=KEYED):
        (script := tmp_path / folder / "script.py").parent.mkdir()
        script.write_text(source)
        command = [sys.executable, script, cluster.address, cluster.token, str(scale)]
        return (await asyncio.to_thread(subprocess.check_output, command, text=True)).splitlines()

    async with checked_cluster(transport="tcp") as cluster:
        first = await run("old", 2)
        assert first[0].endswith(", 100)")
        assert await run("redeployed", 2, f"# A comment moves every line.\n{KEYED}") == first
        conflict, swept = await run("changed", 3)
        assert "differs in function" in conflict
        assert swept.count(", 150)") == 2
        assert await cluster.call(lambda: 1, key="lambda") == 1
        with pytest.raises(ay.KeyConflict):
            await cluster.call(lambda: 2, key="lambda")


async def test_a_timeout_a_memory_limit_and_a_kill_act_as_on_a_command(cluster, latch):
    def hog():
        hog.data = b"x" * (300 * 2**20)
        time.sleep(1000)

    def stuck():
        print("begun")
        time.sleep(1000)

    result = await cluster.run(stuck, timeout=0.3)
    assert (result.reason, result.stdout) == ("timed_out", b"begun\n")
    with pytest.raises(ay.JobFailed, match="out_of_memory"):
        await cluster.call(hog, memory=100)

    job = await cluster.submit(stuck)
    await read_until(job.logs(follow=True), b"begun")
    await job.cancel()
    assert (await job.wait()).reason == "cancelled"

    calling = asyncio.create_task(cluster.call(latch.wait))
    [pid] = await latch.reached()
    calling.cancel()
    await asyncio.wait([calling])
    assert not is_alive(pid)


async def test_usage_is_that_of_the_call(cluster):
    def work():
        data = b"x" * (80 * 2**20)
        while time.process_time() < 0.3:
            pass
        return len(data)

    await cluster.call(int)
    usage = (await cluster.run(work)).usage
    assert 0.3 <= usage.cpu_seconds < 0.6
    assert 75 <= usage.peak_memory <= 100


def test_the_blocking_api_has_functions_too():
    with ay.sync.Cluster(vcores=2) as cluster:
        assert cluster.call(pow, 2, 5) == 32
        assert cluster.run(partial(pow, 2, 4)).value == 16
        assert [each.value for each in cluster.map([int])] == [0]
        with pytest.raises(ZeroDivisionError):
            cluster.call(lambda: 1 / 0)
        with cluster.executor() as pool:
            assert isinstance(pool, ay.Executor)
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
