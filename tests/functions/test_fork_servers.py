"""Imports are paid once, and a call still gets what a new interpreter would give it."""

import asyncio
import os
import time
from functools import partial

import psutil
import pytest

import aioyarn as ay
from tests.functions.support import fork_servers, latch_fixture, modules_fixture  # noqa: F401
from tests.support import checked_cluster, eventually, is_alive


@pytest.fixture
async def cluster():
    async with checked_cluster() as cluster:
        yield cluster


async def test_each_module_is_imported_once(cluster, modules):
    learned, named = modules.write("calls = []"), modules.write("")
    seen = modules.write("def pid(): return os.getpid()")
    count = modules.evaluate(learned, "it.calls.append(1) or len(it.calls)")
    assert [await cluster.call(count) for _ in range(4)] == [1] * 4
    assert len(modules.importers(learned)) == 2  # The first call, and then the server.

    await asyncio.gather(*(cluster.call(modules.evaluate(named, "1"), preload=[named]) for _ in range(4)))
    assert len(modules.importers(named)) == 1

    assert len({await cluster.call(__import__(seen).pid) for _ in range(3)}) == 3
    assert len(modules.importers(seen) - {os.getpid()}) == 1

    first = modules.write("")
    scope = {}
    exec(f"def begins_with_it():\n import {first}\n return {first}.__name__", scope)
    assert [await cluster.call(scope["begins_with_it"]) for _ in range(2)] == [first] * 2
    assert len(modules.importers(first)) == 1

    fresh = modules.write("")
    for _ in range(3):
        await cluster.call(modules.evaluate(fresh, "1"), preload=False)
    assert len(modules.importers(fresh)) == 3


async def test_a_change_of_code_or_of_a_file_that_it_reads_is_seen_by_the_next_call(cluster, modules, latch):
    (data := modules.folder / "data.txt").write_text("a")
    source = "DATA = open({!r}).read() + {!r}".format
    name = modules.write(source(str(data), "1"))
    read = modules.evaluate(name, "it.DATA")
    assert [await cluster.call(read) for _ in range(2)] == ["a1"] * 2
    wait = latch.wait
    old = asyncio.create_task(cluster.call(lambda: wait(read())))
    await latch.reached()

    modules.write(source(str(data), "2"), name)
    assert await cluster.call(read) == "a2"
    data.write_text("b")
    assert await cluster.call(read) == "b2"
    importers = modules.importers(name)
    assert await cluster.call(read) == "b2"
    assert len(importers) == 2 == len(modules.importers(name))  # A server keeps its pid as it renews.
    latch.open()
    assert await old == "a1"
    (modules.folder / f"{name}.py").unlink()
    with pytest.raises(ModuleNotFoundError):
        await cluster.call(read)


async def test_a_module_of_ones_own_reaches_only_the_calls_that_name_it(cluster, modules):
    name = modules.write("import decimal; decimal.getcontext().prec = 3; os.environ['SET'] = 'yes'")

    def unrelated():
        return __import__("decimal").getcontext().prec, os.getenv("SET")

    for _ in range(2):
        assert await cluster.call(modules.evaluate(name, "os.environ['SET']")) == "yes"
        assert await cluster.call(lambda: __import__(name).decimal.getcontext().prec) == 3
        assert await cluster.call(unrelated) == (28, None)


async def test_a_name_in_a_package_wins_over_its_module_of_that_name(cluster, modules):
    (package := modules.folder / "own_package").mkdir()
    (package / "__init__.py").write_text("version = '1.0'")
    (package / "version.py").touch()

    def version():
        from own_package import version

        return version

    assert await cluster.call(version) == "1.0"


async def test_what_an_import_leaves_for_the_exit_is_done_in_each_call(cluster, modules, tmp_path):
    name = modules.write(
        "import atexit, logging.handlers, multiprocessing.util\natexit.register(print, 'bye')"
    )

    def work(number):
        import logging.handlers
        import multiprocessing

        target = logging.StreamHandler(__import__("sys").stdout)
        logging.root.addHandler(logging.handlers.MemoryHandler(100, target=target))
        logging.warning("buffered")
        write = lambda: time.sleep(0.05) or (tmp_path / str(number)).touch()  # noqa: E731
        multiprocessing.get_context("fork").Process(target=write).start()

    for number in range(2):
        result = await cluster.run(partial(work, number), preload=[name])
        assert (sorted(set(result.stdout.split())), (tmp_path / str(number)).exists()) == (
            [b"buffered", b"bye"],
            True,
        )
    assert len(modules.importers(name)) == 1


UNSAFE = {
    "thread": (
        "import threading; thread = threading.Timer(1000, int); thread.daemon = True; thread.start()",
        "it.thread.is_alive()",
    ),
    "open file": ("file = open(__file__, 'rb', buffering=0)", "it.file.read(6) == b'import'"),
    "shared memory": (
        "import mmap; memory = mmap.mmap(-1, 1)",
        "not (it.memory[0], it.memory.write(b'x'))[0]",
    ),
    "variable": ("container = os.environ.get('CONTAINER_ID')", "it.container == os.environ['CONTAINER_ID']"),
    "directory": ("os.chdir('/usr')", "os.getcwd() == '/usr'"),
    "seed": ("import random; random.seed(1)", "it.random.random() == it.random.Random(1).random()"),
    "numpy's seed": (
        "import numpy; numpy.random.seed(1)",
        "it.numpy.random.rand() == it.numpy.random.RandomState(1).rand()",
    ),
}


@pytest.mark.parametrize("kind", UNSAFE)
async def test_a_module_that_a_fork_would_break_is_imported_by_each_call(cluster, modules, kind):
    source, check = UNSAFE[kind]
    harmless, unsafe = modules.write(""), modules.write(source)
    for _ in range(3):
        assert await cluster.call(modules.evaluate(unsafe, check), preload=[harmless, unsafe])
    assert len(modules.importers(harmless)) == 1


async def test_no_two_calls_draw_the_same_random_numbers(cluster, modules):
    sources = "import random; x = random.Random()", "import numpy; x = numpy.random.default_rng()"
    draws = [modules.evaluate(modules.write(source), "it.x.random()") for source in sources]
    draws.append(modules.evaluate(modules.write("import uuid; x = uuid.uuid4()"), "it.x"))
    draws.append(modules.evaluate("random", "it.random()"))
    draws.append(modules.evaluate("numpy.random", "it.rand()"))
    rounds = [await cluster.call(lambda: [draw() for draw in draws]) for _ in range(4)]
    assert [len(set(each)) for each in zip(*rounds, strict=True)] == [4] * len(draws)
    assert await cluster.call(lambda: draws and "numpy.random" in __import__("sys").modules)


async def test_numpy_with_a_pool_of_threads_is_loaded_ahead_and_works(cluster):
    def invert():
        was_loaded = "numpy" in __import__("sys").modules
        numpy = __import__("numpy")
        return was_loaded, numpy.linalg.inv(numpy.eye(300) * 2)[0, 0], os.environ["OMP_NUM_THREADS"]

    assert await cluster.call(invert, vcores=2, preload=["numpy"], timeout=60) == (True, 0.5, "2")


@pytest.mark.parametrize("source", ["os._exit(3)", "raise ValueError('broken')"])
async def test_a_module_that_breaks_its_server_fails_only_the_calls_that_import_it(cluster, modules, source):
    name = modules.write(source)
    for _ in range(2):
        with pytest.raises((ay.JobFailed, ValueError), match=r"exit code: 3|broken"):
            await cluster.call(int, preload=[name])
    assert await cluster.call(int) == 0


async def test_a_call_that_waits_for_imports_can_be_cancelled_and_times_out(cluster, modules):
    name = modules.write("import time; time.sleep(1000)")
    job = await cluster.submit(int, preload=[name])
    await eventually(lambda: modules.importers(name))
    await job.cancel()
    assert (await job.wait()).reason == "cancelled"
    assert (await cluster.run(int, preload=[name], timeout=0.2)).reason == "timed_out"
    await eventually(lambda: not any(map(is_alive, modules.importers(name))))
    modules.write("", name)
    assert await cluster.call(int, preload=[name]) == 0


async def test_a_server_that_is_killed_is_replaced_and_its_calls_go_on(cluster, latch):
    await cluster.call(int)
    [server] = fork_servers()
    running = asyncio.create_task(cluster.call(latch.wait, "went on"))
    await latch.reached()
    server.kill()
    assert await cluster.call(int) == 0
    latch.open()
    assert await running == "went on"


async def test_a_user_has_only_so_many_servers(cluster):
    for number in range(10):
        assert await cluster.call(os.getenv, "N", env={"N": str(number)}) == str(number)
    await eventually(lambda: len(fork_servers()) == 8)


@pytest.mark.slow
@pytest.mark.long
async def test_an_idle_server_ends_and_a_tenants_is_stopped_before_that(cluster):
    await cluster.call(int, user="ada")
    [server] = fork_servers()
    await eventually(lambda: server.status() == psutil.STATUS_STOPPED)
    assert await cluster.call(int, user="ada") == 0
    assert fork_servers() == [server]
    await eventually(lambda: not server.is_running(), limit=90)


HEAVY = "data = b'x' * (150 * 2**20)"


async def test_a_servers_memory_counts_against_the_queue_and_not_against_each_call(modules):
    heavy = modules.write(HEAVY)

    def hold(mib, seconds):
        data = b"x" * (mib * 2**20)
        time.sleep(seconds)
        return len(data)

    async with checked_cluster(queues={"default": ay.Queue(max_memory=250)}) as cluster:
        results = await asyncio.gather(
            *(cluster.run(lambda: hold(1, 0.3), preload=[heavy], memory=30) for _ in range(3))
        )
        assert [each.ok and each.usage.peak_memory < 30 for each in results] == [True] * 3
        result = await cluster.run(lambda: hold(150, 1000), preload=[heavy])
        assert (result.reason, "max_memory" in result.diagnostics) == ("out_of_memory", True)

        [server] = fork_servers()  # It is idle, and so gives way to its user's next job.
        async with await cluster.submit(lambda: hold(150, 1000), preload=False) as job:
            await eventually(lambda: not server.is_running())
            assert (await job.status()).state == "RUNNING"


async def test_a_call_that_rewrites_what_it_has_inherited_pays_for_it(cluster, modules):
    heavy = modules.write("data = bytearray(b'x' * (150 * 2**20))")
    rewrite = (
        "[it.data.__setitem__(at, 0) for at in range(0, len(it.data), 4096)], __import__('time').sleep(1000)"
    )
    result = await cluster.run(modules.evaluate(heavy, rewrite), preload=[heavy], memory=60)
    assert result.reason == "out_of_memory"
