"""Container reuse in virtual time, which can stop the world at the moment when tasks are queued at a node."""

import asyncio
import contextlib
from itertools import pairwise
from random import Random
from statistics import median

import pytest

import aioyarn as ay
from aioyarn.actors.jobs import sweep_reuse
from tests.simulation import seams
from tests.simulation.oracle import Work
from tests.simulation.stories import run_story

SHORT = 0.004
VCORES = 2


@pytest.fixture(autouse=True)
def real_thresholds(monkeypatch):
    """But for one: the queue at a node grows at once, so that few tasks suffice."""
    monkeypatch.setattr(seams, "_reuse_seams", lambda _: [(sweep_reuse, "RUNS_PER_TASK_AHEAD", 1)])


def tell(script, **setup):
    run_story(script, **{"vcores": VCORES, **setup})


def work_for(world, name, seconds, **options):
    """`seconds` gives the time of a task from its index."""
    work = world.oracle.works[name] = Work(name, Random(0), options)

    def script(run, _):
        run.lines = {"stdout": 1, "stderr": 0}  # Longer output would have to be gathered, which takes time.
        return seconds(int(run.spawn.env.get("AIOYARN_TASK", 0))), 0

    work.script = script
    return {"env": {"WORK": name}, **options}


def sweep_of(world, cluster, tasks, seconds=lambda _: SHORT, **options):
    commands = [["task", str(index)] for index in range(tasks)]
    return cluster.map(commands, **work_for(world, "sweep", seconds, **options))


async def read(world, sweep):
    """Return the results by index. The oracle checks each against what has really run."""
    results = {}
    with contextlib.suppress(ay.JobFailed):
        async for result in sweep:
            world.oracle.result_received(world.oracle.works["sweep"], result, str(result.index))
            results[result.index] = result
    return results


def queued_at_node(world):
    launcher = next(iter(world.oracle.runs)).launcher
    return [spawn for queue in launcher._queued._queues.values() for spawn, _ in queue.waiting.values()]


async def until_tasks_are_queued(world):
    while not world.oracle.runs or len(queued_at_node(world)) < 2 * VCORES:
        await asyncio.sleep(SHORT / 4)


def was_queued(run):
    return run.spawn.reuse is not None and run.spawn.reuse.must_wait


def test_short_tasks_start_in_order_as_soon_as_a_place_is_free():
    async def script(world, cluster):
        results = await read(world, sweep_of(world, cluster, 300))
        runs = world.oracle.runs
        assert [int(run.spawn.env["AIOYARN_TASK"]) for run in runs] == list(range(300))
        assert all(map(was_queued, runs[40:]))
        assert median(b.started_at - a.started_at for a, b in pairwise(runs[40:])) < SHORT + 1e-5
        for result in results.values():
            [attempt] = result.attempts
            assert attempt.finished_at - attempt.started_at >= SHORT - 1e-6
            assert result.usage.wall_seconds == pytest.approx(
                attempt.finished_at - attempt.started_at, abs=1e-6
            )

    tell(script, vcores=1)


@pytest.mark.parametrize(
    ("seconds", "options"),
    [(0.06, {}), (SHORT, {"rerun": False}), (SHORT, {"queue": "capped"})],
    ids=["long tasks", "at most once", "max_memory"],
)
def test_some_sweeps_are_never_queued(seconds, options):
    async def script(world, cluster):
        assert len(await read(world, sweep_of(world, cluster, 100, lambda _: seconds, **options))) == 100
        assert not any(map(was_queued, world.oracle.runs))

    tell(script, queues={"default": ay.Queue(), "capped": ay.Queue(max_memory="1GiB")})


def test_queued_tasks_are_shown_as_waiting_and_hold_nothing():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 300) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            while queued_at_node(world):
                [node], status = await cluster.nodes(), await sweep.status()
                report = await cluster.client.get_application_report(sweep.id)
                assert node.used.vcores == node.containers == VCORES
                assert status.tasks["task"].running <= VCORES
                assert report.containers <= VCORES
            await reading

    tell(script)


@pytest.mark.parametrize("delay", [0, SHORT / 3, SHORT * 2 / 3])
def test_a_second_tenant_waits_no_longer_than_without_reuse(delay, monkeypatch):
    """Tasks that start after the tenant has come are long, so a place that it misses would show."""
    waits = []

    async def script(world, cluster):
        came_at = float("inf")

        def seconds(_):
            return SHORT if world.now < came_at + SHORT or world.now > came_at + 1 else 2

        async with sweep_of(world, cluster, 300, seconds) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            while len(world.oracle.runs) < 100:
                await asyncio.sleep(SHORT / 4)
            if not waits:
                await until_tasks_are_queued(world)
            await asyncio.sleep(delay)
            came_at = world.now
            await cluster.run(
                ["job"], user="other", **work_for(world, "other", lambda _: SHORT, queue="urgent")
            )
            waits.append(world.oracle.works["other"].runs[""][0].started_at - came_at)
            assert all(len(each.attempts) == 1 for each in (await reading).values())
            assert was_queued(world.oracle.runs[-1]) == (len(waits) == 1)

    tell(script)
    monkeypatch.setattr(sweep_reuse, "SHORT_SECONDS", 0)
    tell(script)
    with_reuse, without = waits
    assert with_reuse < without + SHORT  # Where in a task the tenant comes is a matter of chance.


def test_a_lower_maximum_binds_at_once():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 300) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            await cluster.set_queue("default", max_vcores=1)
            await asyncio.sleep(2 * SHORT)
            before = len(world.oracle.runs)
            assert len(await reading) == 300
        later = world.oracle.runs[before:]
        assert len(later) > 200
        assert all(b.started_at >= a.started_at + SHORT - 1e-9 for a, b in pairwise(later))

    tell(script)


def test_a_drained_node_starts_no_more():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 300) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            before = len(world.oracle.runs)
            await cluster.drain_node(world.nodes[0].name)
            assert len(world.oracle.runs) <= before + VCORES
            assert all(len(each.attempts) == 1 for each in (await reading).values())

    tell(script)


def test_tasks_that_are_queued_behind_long_ones_go_to_another_node():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 100, lambda index: 30 if index in (90, 91) else SHORT) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            while len(world.oracle.runs) < 92:
                await asyncio.sleep(SHORT)
            assert queued_at_node(world)
            world.start(world.nodes[1])
            results = await reading
        assert {results[index].attempts[0].node for index in range(92, 100)} == {world.nodes[1].name}
        assert all(len(each.attempts) == 1 for each in results.values())

    tell(script, durable_nodes=[True, True])


def test_a_queued_task_that_is_cancelled_never_runs():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 300) as sweep:
            world.oracle.works["sweep"].may_be_cancelled = True
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            await sweep.cancel_task(index := int(queued_at_node(world)[-1].env["AIOYARN_TASK"]))
            results = await reading
        cancelled = results.pop(index)
        assert (cancelled.reason, cancelled.attempts) == (ay.Reason.CANCELLED, ())
        assert len(results) == len(world.oracle.runs) == 299
        assert all(each.ok for each in results.values())

    tell(script)


def test_a_cancelled_sweep_has_attempts_only_for_what_has_run():
    async def script(world, cluster):
        async with sweep_of(world, cluster, 300) as sweep:
            world.oracle.works["sweep"].may_be_cancelled = True
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            before = len(world.oracle.runs)
            await sweep.cancel()
            await reading
            status = await sweep.status()
        assert len(status.attempts) == len(world.oracle.runs) <= before + VCORES

    tell(script)


@pytest.mark.parametrize("victim", ["manager", "node"])
@pytest.mark.parametrize("delay", [0, SHORT / 2, 3 * SHORT])
def test_a_crash_while_tasks_are_queued_runs_each_once(victim, delay):
    async def script(world, cluster):
        async with sweep_of(world, cluster, 200) as sweep:
            reading = asyncio.ensure_future(read(world, sweep))
            await until_tasks_are_queued(world)
            await asyncio.sleep(delay)
            (world.manager if victim == "manager" else world.nodes[0]).process.kill()
            results = await reading
        assert len(results) == len(world.oracle.runs) == 200
        assert all(each.ok and len(each.attempts) == 1 for each in results.values())

    tell(script, lease=40)
