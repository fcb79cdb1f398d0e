"""`executor()` keeps the contract of `concurrent.futures`, and has a cluster's limits."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, as_completed, wait
from functools import partial

import pytest

import aioyarn as ay
from tests.functions.support import latch_fixture  # noqa: F401
from tests.support import checked_cluster, eventually, is_alive

awaited = asyncio.wrap_future
in_thread = asyncio.to_thread


async def test_values_exceptions_and_order(cluster):
    async def later(x):
        return x

    async with cluster.executor() as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        assert await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 3) == 8
        assert await awaited(pool.submit(int, "11", base=2)) == 3
        assert await awaited(pool.submit(later, "soon")) == "soon"
        assert await in_thread(list, pool.map(pow, range(5000), [2] * 6000)) == [x * x for x in range(5000)]
        data = os.urandom(2_000_000)
        assert await in_thread(list, pool.map(bytes.upper, [data, b"a", data])) == [
            data.upper(),
            b"A",
            data.upper(),
        ]
        values = pool.map(lambda x: 1 / x, [1, 0, 2])
        assert await in_thread(next, values) == 1
        with pytest.raises(ZeroDivisionError):
            await in_thread(next, values)
        with pytest.raises(ay.InvalidRequest, match="cannot be pickled"):
            await awaited(pool.submit(id, threading.Lock()))
        with pytest.raises(ay.YarnError, match="cannot be pickled"):
            await awaited(pool.submit(threading.Lock))
        assert await awaited(pool.submit(lambda: sys.stdin.read())) == ""
    assert {job.state for job in await cluster.jobs()} <= {"FINISHED", "KILLED"}
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


async def test_cancel_wait_as_completed_and_timeouts(cluster, latch, tmp_path):
    async with cluster.executor(2) as pool:
        slow = pool.submit(latch.wait, "slow")
        await latch.reached()
        quick, failing = pool.submit(str, "quick"), pool.submit(int, "x")
        assert (await in_thread(wait, [slow, quick], return_when=FIRST_COMPLETED)).done == {quick}
        assert (await in_thread(wait, [slow, failing], return_when=FIRST_EXCEPTION)).not_done == {slow}
        with pytest.raises(TimeoutError):
            await in_thread(slow.result, 0.01)

        values = pool.map(
            lambda path: latch.wait() or path.touch(), [tmp_path / "a", tmp_path / "b"], timeout=0
        )
        await latch.reached(2)
        with pytest.raises(TimeoutError):
            await in_thread(next, values)
        queued = pool.submit((tmp_path / "c").touch)
        assert (slow.running(), slow.cancel(), queued.running(), queued.cancel()) == (
            True,
            False,
            False,
            True,
        )

        order = as_completed([slow, quick])
        assert await in_thread(next, order) is quick
        latch.open()
        assert await in_thread(next, order) is slow
        assert not (await in_thread(wait, [slow, queued])).not_done
    assert [(tmp_path / name).exists() for name in "abc"] == [True, False, False]


@pytest.mark.parametrize("cancel_futures", [False, True])
async def test_shutdown_waits_for_the_calls_and_the_workers(cluster, latch, cancel_futures):
    pool = cluster.executor(1)
    running, waiting = pool.submit(latch.wait, 1), pool.submit(int)
    [pid] = await latch.reached()
    pool.shutdown(wait=False, cancel_futures=cancel_futures)
    assert not running.done()
    latch.open()
    await in_thread(pool.shutdown)
    assert (running.result(0), waiting.done(), waiting.cancelled()) == (1, True, cancel_futures)
    assert not is_alive(pid)


async def test_nothing_blocks_the_clusters_own_loop(cluster, latch):
    with cluster.executor() as pool:
        assert await awaited(pool.submit(int)) == 0
    with pytest.raises(ay.InvalidState, match="async with"), cluster.executor() as pool:
        future = pool.submit(latch.wait, "late")
        with pytest.raises(ay.InvalidState, match="wrap_future"):
            future.result()
    with pytest.raises(KeyError):
        async with cluster.executor() as other:
            ended = other.submit(latch.wait)
            await latch.reached(2)
            raise KeyError
    assert isinstance(ended.exception(0), ay.JobFailed)
    latch.open()
    assert await awaited(future) == "late"


@pytest.mark.parametrize(
    "death",
    [partial(os._exit, 0), partial(sys.exit, 2), partial(signal.raise_signal, signal.SIGKILL)],
    ids=str,
)
async def test_a_worker_that_dies_fails_only_the_call_that_it_was_running(cluster, tmp_path, death):
    def work(number):
        with open(tmp_path / "ran", "a") as file:
            file.write(f"{number}\n")
        return death() if number % 1000 == 700 else "x" * 100

    async with cluster.executor(2) as pool:
        futures = [pool.submit(work, number) for number in range(3000)]
    failures = {number: future.exception() for number, future in enumerate(futures) if future.exception()}
    assert list(failures) == [700, 1700, 2700]
    assert all(isinstance(each, ay.JobFailed) for each in failures.values())
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(3000))


async def test_a_slow_call_in_a_batch_does_not_hold_up_the_rest(cluster, latch):
    async with cluster.executor(2) as pool:
        futures = [pool.submit(lambda n: n == 1500 and latch.wait(), number) for number in range(2000)]
        await in_thread(wait, futures[:1500] + futures[1501:])
        latch.open()


async def test_timeout_memory_and_retries_are_for_each_call(cluster, tmp_path):
    def hog():
        hog.data = b"x" * (300 * 2**20)
        time.sleep(1000)

    def flaky(name, failure):
        if not (tmp_path / name).exists():
            (tmp_path / name).touch()
            failure()
        return name

    async with cluster.executor(1, timeout=1, memory=100) as pool:
        together_too_long = [pool.submit(lambda: time.sleep(0.3) or os.getpid()) for _ in range(4)]
        stuck, large, after = pool.submit(time.sleep, 1000), pool.submit(hog), pool.submit(int)
    assert len({each.result() for each in together_too_long}) == 1
    assert [each.exception().result.reason for each in (stuck, large)] == ["timed_out", "out_of_memory"]
    assert after.result() == 0
    async with cluster.executor(retries=1, retry_delay=0) as pool:
        futures = (
            pool.submit(flaky, "a", lambda: 1 / 0),
            pool.submit(flaky, "b", os.abort),
            pool.submit(int, "x"),
        )
    assert [each.exception() is None for each in futures] == [True, True, False]


INITIALIZED = """
import aioyarn as ay

model = None

def load(name):
    global model
    model = name.upper()

def predict(number):
    return f"{model} {number}"

class Predictor:
    def __call__(self):
        return model

def replace(name):
    global model
    model = name

with ay.sync.Cluster(vcores=1) as cluster, cluster.executor(initializer=load, initargs=["m"]) as pool:
    print(*pool.map(predict, range(2)), pool.submit(Predictor()).result())
    print(pool.submit(lambda given: given(2), predict).result())
    pool.submit(replace, "other").result()
    print(pool.submit(predict, 3).result())
"""


def test_the_calls_of_a_script_see_the_globals_that_their_worker_has_set():
    assert subprocess.check_output([sys.executable, "-c", INITIALIZED]) == b"M 0 M 1 M\nM 2\nother 3\n"


async def test_ctrl_c_ends_the_calls(cluster, latch):
    def interrupted():
        with pytest.raises(KeyboardInterrupt), pool:
            raise KeyboardInterrupt

    pool = cluster.executor(1)
    running, waiting = pool.submit(latch.wait), pool.submit(int)
    [pid] = await latch.reached()
    await in_thread(interrupted)
    assert (type(running.exception(0)), waiting.cancelled(), is_alive(pid)) == (ay.JobFailed, True, False)


async def test_a_deleted_directory_or_a_callback_that_exits_harms_no_call(cluster, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    async with cluster.executor(1, cwd=tmp_path) as pool:
        futures = [pool.submit(abs, number) for number in range(500)]
        futures[400].add_done_callback(sys.exit)
    assert [each.result(0) for each in futures] == list(range(500))


async def test_a_client_that_is_slow_to_read_does_not_use_up_a_calls_timeout(cluster, latch):
    async with cluster.executor(timeout=1) as pool:
        future = pool.submit(latch.wait, bytes(5_000_000))
        await latch.reached()
        latch.open()
        time.sleep(2.2)  # The loop is held for longer than two timeouts.
    assert len(future.result(0)) == 5_000_000


@pytest.mark.parametrize(
    ("own", "vcores"), [(ay.Queue(weight=1), 2), (ay.Queue(weight=1, max_parallel=1), 1)]
)
async def test_a_busy_executor_gives_way_to_a_large_job_and_at_a_limit_on_jobs(own, vcores):
    queues = {"own": own, "other": ay.Queue(weight=1)}
    async with checked_cluster(vcores=2, queues=queues) as cluster, cluster.executor(queue="own") as pool:
        futures = [pool.submit(time.sleep, 0.01) for _ in range(10_000)]
        await awaited(futures[10])
        assert (await cluster.run(["true"], queue="own" if vcores == 1 else "other", vcores=vcores)).ok
        assert not futures[-1].done()
        pool.shutdown(wait=False, cancel_futures=True)


async def test_what_keeps_every_worker_from_starting_fails_the_calls(cluster):
    for options, error, cause in [
        ({"queue": "nowhere"}, ay.Rejected, "nowhere"),
        ({"initializer": int, "initargs": ["x"]}, ay.JobFailed, "(?s)could not start.*invalid literal"),
        ({"cwd": "/no/such/folder"}, ay.JobFailed, "no such cwd"),
    ]:
        async with cluster.executor(**options) as pool:
            futures = [pool.submit(int) for _ in range(3)]
        for future in futures:
            with pytest.raises(error, match=cause):
                future.result()
    for options in ({"max_workers": 0}, {"key": "k"}, {"initializer": 3}):
        with pytest.raises(ay.InvalidRequest):
            cluster.executor(**options)


async def test_calls_fail_when_the_cluster_stops(transport, latch):
    async with ay.Cluster(vcores=1, transport=transport) as cluster:
        pool = cluster.executor()
        futures = [pool.submit(latch.wait), pool.submit(int)]
        await latch.reached()
    await in_thread(pool.shutdown)
    assert [isinstance(each.exception(0), ay.ClusterClosed | ay.JobFailed) for each in futures] == [True] * 2


async def test_a_call_that_is_cancelled_while_the_cluster_is_full_leaves_no_job():
    async with checked_cluster(vcores=1) as cluster, await cluster.submit(["sleep", "1000"]):
        async with cluster.executor() as pool:
            future = pool.submit(int)
            await eventually(partial(cluster.jobs, state="waiting"))
            assert future.cancel()
        assert len(await cluster.jobs(state="unfinished")) == 1


@pytest.mark.parametrize("queue", ["other", "own"])
async def test_a_busy_executor_gives_way_and_takes_the_room_back(queue, latch):
    queues = {"own": ay.Queue(weight=1), "other": ay.Queue(weight=1)}
    async with checked_cluster(vcores=4, queues=queues) as cluster, cluster.executor(queue="own") as pool:

        async def workers():
            return [job for job in await cluster.jobs(state="RUNNING") if job.name == "executor"]

        async def has_workers(count):
            return len(await workers()) == count

        futures = [pool.submit(time.sleep, 0.01) for _ in range(10_000)]
        await eventually(partial(has_workers, 4))
        jobs = [await cluster.submit(latch.wait, queue=queue) for _ in range(2)]
        await latch.reached(2)
        latch.open()
        assert all([(await job.wait()).ok for job in jobs])
        await eventually(partial(has_workers, 4))
        pool.shutdown(wait=False, cancel_futures=True)
    assert all(each.cancelled() or each.result() is None for each in futures)


async def test_a_worker_stays_for_a_job_that_could_not_have_its_room():
    queues = {"own": ay.Queue(weight=1), "capped": ay.Queue(weight=1, max_vcores=1)}
    async with checked_cluster(vcores=2, queues=queues) as cluster:
        for _ in range(2):
            await cluster.submit(["sleep", "1000"], queue="capped")
        await cluster.submit(["true"], queue="own", vcores=2, after=[(await cluster.jobs())[0].id])
        async with cluster.executor(queue="own") as pool:
            pids = await in_thread(set, pool.map(lambda _: time.sleep(0.02) or os.getpid(), range(40)))
    assert len(pids) == 1
