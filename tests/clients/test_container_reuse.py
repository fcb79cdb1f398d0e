"""Sweeps whose tasks are queued at the launcher, with real processes. Races are in the simulation's tests."""

import asyncio
import json
import math
import os

import pytest

import aioyarn as ay
from aioyarn.actors.jobs import sweep_reuse
from tests.support import launcher_of


@pytest.fixture
def queued(monkeypatch):
    """The containers that have been queued. Every task counts as short, however busy the machine is."""
    containers, queue = [], sweep_reuse.ReusingSweepMaster.queue

    def note(master, request, container):
        containers.append(container)
        queue(master, request, container)

    monkeypatch.setattr(sweep_reuse, "SHORT_SECONDS", math.inf)
    monkeypatch.setattr(sweep_reuse.ReusingSweepMaster, "queue", note)
    return containers


def containers_of(results):
    return {attempt.container_id for result in results for attempt in result.attempts}


@pytest.mark.parametrize("is_durable", [False, True])
async def test_each_task_has_its_own_process_log_and_result(queued, tmp_path, is_durable):
    commands = [
        ["sh", "-c", f"echo $AIOYARN_TASK $$ $CONTAINER_ID; exit {index % 3}"] for index in range(150)
    ]
    async with ay.Cluster(vcores=2, state_dir=tmp_path / "state" if is_durable else None) as cluster:
        sweep = cluster.map(commands)
        results = [result async for result in sweep]
        usage = (await sweep.status()).usage

    assert sorted(result.index for result in results) == list(range(150))
    for result in results:
        [attempt], (index, _, container) = result.attempts, result.stdout.decode().split()
        assert (int(index), container, result.exit_code) == (
            result.index,
            attempt.container_id,
            result.index % 3,
        )
    assert len({result.stdout.split()[1] for result in results}) == 150
    assert containers_of(results) & set(queued)
    assert usage.wall_seconds == pytest.approx(sum(result.usage.wall_seconds for result in results))


async def test_one_place_runs_one_task_at_a_time_and_in_order(queued, tmp_path):
    task = ["sh", "-c", 'echo +$AIOYARN_TASK >>"$0"; echo -$AIOYARN_TASK >>"$0"', tmp_path / "log"]
    async with ay.Cluster(vcores=1) as cluster:
        results = [result async for result in cluster.map([task] * 100)]

    assert (tmp_path / "log").read_text().split() == [
        f"{sign}{index}" for index in range(100) for sign in "+-"
    ]
    assert containers_of(results) & set(queued)


async def test_a_queued_task_keeps_its_timeout_and_its_launch_error(queued):
    commands = [["true"]] * 60 + [["no-such-program"]] + [["true"]] * 30 + [["sleep", "60"]] + [["true"]] * 30
    async with ay.Cluster(vcores=2) as cluster:
        results = {result.index: result async for result in cluster.map(commands, timeout=1)}

    assert results.pop(60).reason == "launch_failed"
    assert (slow := results.pop(91)).reason == "timed_out"
    assert slow.usage.wall_seconds >= 1
    assert all(result.ok and len(result.attempts) == 1 for result in results.values())
    assert queued


async def test_a_task_that_is_queued_behind_a_long_one_gives_way_to_another_job(queued, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    commands = [["true"]] * 50 + [["cat", gate]] + [["sleep", "1000"]] * 20
    queues = {"default": ay.Queue(), "other": ay.Queue(weight=3)}
    async with ay.Cluster(vcores=1, queues=queues) as cluster, cluster.map(commands) as sweep:
        for _ in range(50):
            await anext(sweep)
        job = await cluster.submit(["true"], queue="other")
        await job.why()  # By its answer, the node has been told to withdraw the queued tasks.
        await asyncio.to_thread(gate.write_text, "")
        assert (await job.wait()).ok
        assert queued


async def test_a_launcher_that_dies_loses_no_queued_task(queued):
    async with ay.Cluster(vcores=2) as cluster:
        results = []
        async for result in cluster.map([["true"]] * 200):
            if len(results) == 100:
                launcher_of().kill()
            results.append(result)

    assert sorted(result.index for result in results if result.ok) == list(range(200))
    assert queued


async def test_a_task_of_another_size_keeps_its_place_and_reuse_goes_on(queued, tmp_path):
    def task(seconds=0):
        return ["sh", "-c", f'echo $AIOYARN_TASK >>"$0"; sleep {seconds}', tmp_path / "log"]

    # Tasks 41 to 44 are withdrawn while task 40 sleeps.
    tasks = [*[task()] * 40, task(0.5), *[task()] * 4, ay.Task(task(), memory="200MiB"), *[task()] * 100]
    async with ay.Cluster(vcores=1) as cluster:
        results = [result async for result in cluster.map(tasks)]

    assert (tmp_path / "log").read_text().split() == [str(index) for index in range(len(tasks))]
    assert containers_of(results[46:]) & set(queued)


async def test_the_trace_has_each_tasks_own_duration(queued, tmp_path):
    async with ay.Cluster(vcores=1, record_trace=tmp_path / "trace") as cluster:
        results = [result async for result in cluster.map([["true"]] * 150)]

    [job] = [
        each for each in map(json.loads, (tmp_path / "trace").read_text().splitlines()) if "stages" in each
    ]
    [stage] = job["stages"]
    assert stage["durations"] == pytest.approx([result.usage.wall_seconds for result in results], abs=1e-5)
    assert queued


async def test_tasks_that_end_while_the_cluster_stops_are_charged_for(queued, tmp_path):
    results = {}
    for wanted in (150, 300):
        async with ay.Cluster(vcores=2, state_dir=tmp_path) as cluster:
            async for result in cluster.map([["echo", str(n)] for n in range(300)], key="sweep"):
                results[result.index] = result
                if len(results) == wanted:
                    break

    assert len(results) == 300
    for result in results.values():
        last = result.attempts[-1]
        assert result.ok and last.usage.wall_seconds > 0 and last.finished_at > last.started_at
    assert queued
