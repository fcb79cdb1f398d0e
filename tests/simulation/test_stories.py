"""Bugs that the simulation has found, each as a fixed script of faults and calls: a *story*.

A seed cannot serve as a regression test, because what happens in it changes with every change to the code.
"""

import asyncio
import contextlib
from functools import partial
from random import Random

import msgspec
import pytest

import aioyarn as ay
from aioyarn.clients.options import job_spec
from aioyarn.protocols.errors import StoreUnavailable
from aioyarn.protocols.jobs import MapReduceSpec
from aioyarn.protocols.messages.client import FindJob, ReassignApplication, SubmitJob
from aioyarn.protocols.messages.launcher import Spawn
from aioyarn.protocols.saved import LOGS
from tests.simulation.files import LONG_LINES
from tests.simulation.machines import NodeMachine
from tests.simulation.oracle import Work
from tests.simulation.stories import SETUP, run_story

_STORIES = []


def story(script=None, **setup):
    """Register a script as a test. Keywords replace fields of the usual `Setup`."""
    if script is None:
        return partial(story, **setup)
    _STORIES.append(pytest.param(script, setup, id=script.__name__))
    return script


def options_for(world, seconds, **options):
    work = world.oracle.works["it"] = Work("it", Random(0), options)
    work.script, work.restarts_in_place = lambda *_: (seconds, 0), seconds is None
    return {"env": {"WORK": "it"}, **options}


def end_towards(world, sender):
    """Return the manager's end of the oldest link from that machine."""
    ends = (end for end in world.network.ends if end.process.machine is world.manager)
    return next(end for end in ends if end.peer.process.machine is sender)


@contextlib.asynccontextmanager
async def master_with_a_container(cluster):
    application = await cluster.client.submit_application(ay.ApplicationSpec(unmanaged=True))
    token = await cluster.client.get_amrm_token(application)
    async with (
        ay.AMRMClient(cluster.address, token) as rm,
        ay.NMClient(rm.nm_tokens, cleanup_on_stop=False) as nm,
    ):
        await rm.register_application_master()
        rm.add_container_request(request := ay.ContainerRequest(ay.Resource(memory=1, vcores=1)))
        [container] = (await rm.allocate(wait=5)).allocated_containers
        rm.remove_container_request(request)
        yield rm, nm, container


async def next_completion(rm):
    while not (completed := (await rm.allocate(wait=60)).completed_containers):
        pass
    return completed[0].id, completed[0].exit_status


@story
async def an_upgraded_service_is_ready_for_the_next_manager(world, cluster):
    service = await cluster.service(["serve", "1"], **options_for(world, None))
    await service.ready()
    await service.upgrade(["serve", "2"])
    await asyncio.sleep(1)
    world.manager.process.kill()
    await asyncio.sleep(5)
    await service.ready()


@story(lease=20)
async def a_relaunch_that_is_cut_short_goes_on_in_the_same_container(world, cluster):
    service = await cluster.service(["serve", "1"], **options_for(world, None))
    await service.ready()
    await asyncio.sleep(4)
    [first] = world.oracle.runs
    handle = first.launcher.handle

    def lose_the_host_at_the_spawn(message):
        if isinstance(message, Spawn):
            first.launcher.handle = handle
            world.nodes[0].process.kill()
        else:
            handle(message)

    first.launcher.handle = lose_the_host_at_the_spawn
    with contextlib.suppress(ay.YarnError):
        await service.restart()
    await asyncio.sleep(10)
    await service.ready()
    [attempt] = (await service.status()).attempts
    assert [run.container for run in world.oracle.runs] == [attempt.container_id] * 2
    assert attempt.usage.cpu_seconds == pytest.approx(first.cpu_seconds)


@story
async def a_submission_may_arrive_after_its_repeat(world, cluster):
    end_towards(world, world.operator).stalled_until = world.now + 10
    assert (await cluster.run(["job"], **options_for(world, 20))).ok


@story
async def a_master_hears_of_a_container_whose_start_was_never_reported(world, cluster):
    [node] = world.nodes
    async with master_with_a_container(cluster) as (rm, nm, container):
        end_towards(world, node).stalled_until = world.now + 2
        await nm.start_container(container, ay.LaunchContext(["task"], options_for(world, 100)["env"]))
        node.lose_power()
        assert await next_completion(rm) == (container.id, -100)


@story
async def a_master_hears_of_a_container_that_an_orderly_stop_has_ended(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        await nm.start_container(container, ay.LaunchContext(["task"], options_for(world, 1000)["env"]))
        heal = world.network.partition(world.manager, world.operator)
        world.manager.stop()
        completion = asyncio.ensure_future(next_completion(rm))
        await asyncio.sleep(10)
        heal()
        assert await completion == (container.id, -100)


@story
async def a_node_whose_welcome_is_late_costs_no_attempt(world, cluster):
    [node] = world.nodes
    await node.retire()
    job = await cluster.submit(["job"], **options_for(world, 1, rerun=False))
    world.disk.outages, node.is_retired = 1, False
    world.start(node)
    await asyncio.sleep(SETUP.lease + 1)
    world.disk.outages = 0
    assert (await job.wait()).ok


@story(has_store=False)
async def a_restarted_node_tries_again_if_its_first_link_is_cut(world, cluster):
    [node] = world.nodes
    job = await cluster.submit(["job"], **options_for(world, 5, rerun=False))
    await asyncio.sleep(0.5)
    note_frame, cuts = world.note_frame, []

    def cut_at_the_first_registration(sender, data):
        note_frame(sender, data)
        if not cuts and b"RegisterNode" in data:  # The node has heard by now that its manager has no store.
            cuts.append(end_towards(world, node))
            cuts[0].close()

    world.note_frame, node.downtime = cut_at_the_first_registration, 0.2
    node.process.kill()
    assert (await job.wait()).ok
    assert cuts


async def fail_while_the_node_is_dead(world, nm, container):
    """Start a container that is relaunched on errors, kill its node, and then let the process fail.

    Return the runs, and a function that heals the partition between the restarted node and the manager.
    """
    [node], env = world.nodes, options_for(world, None)["env"]
    retry = ay.RetryContext(ay.RetryPolicy.RETRY_ON_ALL_ERRORS, 1, interval=0)
    await nm.start_container(container, ay.LaunchContext(["task"], env, retry=retry))
    await asyncio.sleep(0.1)
    heal = world.network.partition(world.manager, node)
    node.downtime = 0.2
    node.process.kill()
    await asyncio.sleep(0.1)
    world.oracle.runs[0].end(1)  # The idle launcher now exits, so the next one has no lease.
    await asyncio.sleep(0.7)
    return world.oracle.runs, heal


@story
async def a_relaunch_waits_for_a_restarted_nodes_first_lease(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        runs, heal = await fail_while_the_node_is_dead(world, nm, container)
        assert len(runs) == 1
        heal()
        await asyncio.sleep(2 * SETUP.lease)
        assert not (await rm.allocate()).completed_containers
        assert [(run.container, run.exit_code) for run in runs] == [(container.id, 1), (container.id, None)]


@story
async def a_relaunch_that_gets_no_lease_never_starts(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        runs, heal = await fail_while_the_node_is_dead(world, nm, container)
        assert await next_completion(rm) == (container.id, -100)
        heal()
        await asyncio.sleep(10)
        assert len(runs) == 1
        assert (await cluster.run(["job"], **options_for(world, 1))).ok


@story
async def health_checks_do_not_wait_for_a_restarted_nodes_first_lease(world, cluster):
    [node] = world.nodes
    options = options_for(world, None, health=["check"], health_interval=0.1)
    world.oracle.works["it"].script = lambda run, _: (0.01 if "-health-" in run.container else None, 0)
    await (await cluster.service(["serve"], **options)).ready()
    heal = world.network.partition(world.manager, node)
    node.downtime = 0.2
    node.process.kill()
    await asyncio.sleep(0.1)
    before = len(world.oracle.runs)
    await asyncio.sleep(1)
    assert len(world.oracle.runs) > before
    heal()


async def read_a_sweep_that_another_client_finishes(world, cluster, count):
    """Return the sorted indexes that a sweep of `count` commands yields, if another runs the first two."""
    options, may_go_on = options_for(world, 0.1, key="it"), asyncio.Event()

    async def commands():
        yield ["task"]
        await may_go_on.wait()
        for _ in range(count - 1):
            yield ["task"]

    async def run_two(client):
        assert [result.ok async for result in client.map([["task"]] * 2, **options)] == [True, True]

    async def read(sweep):
        return sorted([result.index async for result in sweep if result.ok])

    async with cluster.map(commands(), **options) as sweep:
        heal = world.network.partition(world.manager, world.operator)
        reading = asyncio.ensure_future(read(sweep))
        world.manager.process.kill()
        await asyncio.sleep(1.5)
        await world.operate(run_two, machine=world.workload.clients[0])
        heal()
        await asyncio.sleep(10)
        may_go_on.set()
        return await reading


@story
async def a_sweep_that_another_client_finishes_during_a_restart_yields_every_result(world, cluster):
    assert await read_a_sweep_that_another_client_finishes(world, cluster, 2) == [0, 1]
    assert len(world.oracle.runs) == 2


@story
async def a_sweep_that_a_shorter_one_finishes_during_a_restart_runs_the_rest(world, cluster):
    assert await read_a_sweep_that_another_client_finishes(world, cluster, 200) == list(range(200))
    assert len(world.oracle.runs) == 200


async def flush_the_history(client):
    for _ in range(3):
        await (await client.submit(["job"], vcores=0, after=[await cancelled_job(client)])).wait()


async def cancelled_job(client):
    job = await client.submit(["job"], env={"WORK": "other"})
    await job.cancel()
    return job


def allow_other_jobs(world):
    world.oracle.works["other"] = other = Work("other", Random(0), {})
    other.is_many_jobs = True


@story(history=1)
async def the_second_submitter_of_a_key_finds_its_job_after_a_restart_and_past_the_history(world, cluster):
    options, other_machine = options_for(world, 3, key="it"), world.workload.clients[0]
    allow_other_jobs(world)

    async def wait_then_flush(client):
        await (await client.get_job(job.id)).wait()
        await flush_the_history(client)

    await world.operate(lambda client: client.submit(["job"], **options), machine=other_machine)
    job = await cluster.submit(["job"], **options)
    await asyncio.sleep(0.5)
    heal = world.network.partition(world.manager, world.operator)
    world.manager.process.kill()
    await asyncio.sleep(1.5)
    await world.operate(wait_then_flush, machine=other_machine)
    heal()
    assert (await job.wait()).ok


@story(history=1)
async def a_job_may_come_after_one_that_left_the_history_before_its_client_heard(world, cluster):
    first = await cluster.submit(["job"], **options_for(world, 0.1))
    allow_other_jobs(world)
    end_towards(world, world.operator).peer.stalled_until = world.now + 4
    await asyncio.sleep(1)
    await world.operate(flush_the_history, machine=world.workload.clients[0])
    assert first._tracker.known_outcome is None
    second = await cluster.submit(["job"], env={"WORK": "other"}, after=[first])
    await second.cancel()


async def start_is_refused(world, nm, container):
    with pytest.raises(ay.InvalidToken, match="taken back"):
        await nm.start_container(container, ay.LaunchContext(["task"], options_for(world, 100)["env"]))
    assert not world.oracle.runs


@story
async def a_container_that_was_taken_back_before_its_node_restarted_is_refused(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        rm.release_assigned_container(container.id)
        assert await next_completion(rm) == (container.id, -100)
        await asyncio.sleep(1)
        world.nodes[0].process.kill()
        await asyncio.sleep(2)
        await start_is_refused(world, nm, container)


@story
async def a_container_that_was_lost_with_its_node_is_refused_when_the_node_is_back(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        heal = world.network.partition(world.manager, world.nodes[0])
        assert await next_completion(rm) == (container.id, -100)
        heal()
        while [node.state for node in await cluster.nodes()] != ["RUNNING"]:
            await asyncio.sleep(0.5)
        await start_is_refused(world, nm, container)


@story
async def a_container_that_was_granted_before_the_manager_restarted_may_start(world, cluster):
    async with master_with_a_container(cluster) as (rm, nm, container):
        world.manager.process.kill()
        await asyncio.sleep(2)
        await nm.start_container(container, ay.LaunchContext(["task"], options_for(world, 1)["env"]))
        assert await next_completion(rm) == (container.id, 0)


async def lose_the_manager_with_a_kill_unsaved(world):
    world.disk.outages = 1
    while not world.oracle.runs or world.oracle.runs[0].exit_code is None:
        await asyncio.sleep(0.1)
    world.manager.process.kill()
    world.disk.outages = 0


@story
async def a_timeout_that_was_never_saved_is_not_taken_for_a_lost_node(world, cluster):
    job = await cluster.submit(["job"], **options_for(world, 100, timeout=1))
    while not world.oracle.runs:
        await asyncio.sleep(0.0001)
    await lose_the_manager_with_a_kill_unsaved(world)
    assert [attempt.reason for attempt in (await job.wait()).attempts] == ["timed_out"]


@story
async def a_cancellation_that_was_never_saved_is_not_taken_for_a_lost_node(world, cluster):
    job = await cluster.submit(["job"], **options_for(world, 100, rerun=False))
    await asyncio.sleep(1)
    cancelling = asyncio.ensure_future(job.cancel())
    await lose_the_manager_with_a_kill_unsaved(world)
    heal = world.network.partition(world.manager, world.operator)  # So that the node reports first.
    await asyncio.sleep(3)
    heal()
    await cancelling
    assert (await job.wait()).reason == "cancelled"


@story
async def a_sweep_that_has_ended_meanwhile_says_why(world, cluster):
    options = options_for(world, 100, key="it")

    async def resume(other):
        await (await other.get_job(sweep.id)).cancel()
        assert len([result async for result in other.map([], **options)]) == 0

    async def commands():
        await resumed.wait()
        yield ["task"]

    resumed = asyncio.Event()
    async with cluster.map(commands(), **options) as sweep:
        end_towards(world, world.operator).peer.stalled_until = world.now + 3
        await world.operate(resume)
        resumed.set()
        await asyncio.sleep(0.1)
        with pytest.raises(ay.JobFailed, match="cancelled"):
            await anext(sweep)


@story
async def a_refusal_that_was_lost_does_not_become_an_acceptance(world, cluster):
    end_towards(world, world.operator).peer.stalled_until = world.now + 100
    world.disk.outages = 1
    submission = asyncio.ensure_future(cluster.client.submit_application(ay.ApplicationSpec(unmanaged=True)))
    await asyncio.sleep(1)
    world.disk.outages = 0
    await asyncio.sleep(1)
    world.manager.process.kill()
    assert (await cluster.client.get_application_report(await submission)).state == "ACCEPTED"


@story
async def a_job_that_ends_before_its_first_save_is_kept(world, cluster):
    first = await cluster.submit(["job"], **options_for(world, 100))
    await first.cancel()
    world.disk.outages = 1
    world.kernel.later(1, setattr, world.disk, "outages", 0)
    job = await cluster.submit(["job"], after=[first])
    assert (await (await cluster.get_job(job.id)).wait()).reason == "dependency_failed"


@story
async def a_key_is_not_taken_by_a_job_that_is_refused_or_never_saved(world, cluster):
    options = options_for(world, 0.1, key="it")
    too_large, fits = cluster.submit(["other"], vcores=99, **options), cluster.run(["job"], **options)
    refusal, result = await asyncio.gather(too_large, fits, return_exceptions=True)
    assert (type(refusal), result.ok) == (ay.Rejected, True)

    world.disk.outages, world.disk.seconds = 1, 10
    both = (cluster.submit([word], key="another") for word in ("one", "two"))
    assert [type(each) for each in await asyncio.gather(*both, return_exceptions=True)] == [
        StoreUnavailable
    ] * 2


@story
async def a_key_finds_no_map_reduce_job_before_it_is_saved(world, cluster):
    options = options_for(world, 100, key="it")
    work = MapReduceSpec([("/input", 0, 1)], "/it", ["cat"], 0, 1)
    world.disk.outages, world.disk.seconds = 1, 10
    cluster._link().call(SubmitJob(msgspec.structs.replace(job_spec(["cat"], **options), work=work)))
    await asyncio.sleep(0.1)
    with pytest.raises(StoreUnavailable):
        await cluster._ask(FindJob("it", None))


@story
async def a_lifetime_ends_a_job_while_the_manager_is_away(world, cluster):
    job = await cluster.submit(["job"], **options_for(world, 4, lifetime=2, rerun=False))
    await asyncio.sleep(0.5)
    world.manager.downtime = 5
    world.manager.stop(keeps=True)
    assert (await job.wait()).reason == "timed_out"
    assert [run.terminated for run in world.oracle.runs] == [True]


@story
async def a_lifetime_that_is_extended_no_longer_ends_a_job(world, cluster):
    job = await cluster.submit(["job"], **options_for(world, 4, lifetime=2, rerun=False))
    await asyncio.sleep(0.5)
    await cluster._ask(ReassignApplication(job.id, lifetime=10))
    assert (await job.wait()).ok


@story
async def a_launch_that_a_killed_node_never_got_costs_no_attempt(world, cluster):
    [node] = world.nodes
    end_towards(world, node).peer.stalled_until = world.now + 100
    job = await cluster.submit(["job"], **options_for(world, 1, rerun=False))
    await asyncio.sleep(0.5)
    assert not world.oracle.runs
    node.process.kill()
    assert [attempt.reason for attempt in (await job.wait()).attempts] == ["exited"]


@story(durable_nodes=[True, True])
async def a_launcher_that_sleeps_through_the_end_of_a_long_lease_is_killed_in_time(world, cluster):
    first, second = world.nodes
    job = await cluster.submit(["job"], **options_for(world, 30))
    world.start(second)
    await asyncio.sleep(1)
    world.manager.downtime = 1
    world.manager.stop(keeps=True)
    await asyncio.sleep(0.7)
    world.keep(asyncio.ensure_future(first.folder.launcher.freeze(100)))
    await asyncio.sleep(2)
    world.network.partition(world.manager, first)
    assert [attempt.reason for attempt in (await job.wait()).attempts] == ["node_lost", "exited"]


@story
async def an_idle_node_that_is_not_started_again_has_shut_down(world, cluster):
    [node] = world.nodes
    node.is_retired = True
    node.stop(keeps=True)
    await asyncio.sleep(2 * SETUP.lease)
    assert [each.state for each in await cluster.nodes()] == ["NEW"]
    await asyncio.sleep(SETUP.long_lease)
    assert [each.state for each in await cluster.nodes()] == ["SHUTDOWN"]


@story
async def a_run_whose_caller_has_died_during_a_restart_is_cancelled(world, cluster):
    options = options_for(world, 100)
    world.oracle.works["it"].may_be_cancelled = True

    async def call():
        async with world.workload.connect() as client:
            await client.run(["job"], **options)

    caller = world.new_process(world.operator, "operator")
    caller.run(call)
    await asyncio.sleep(1)
    world.manager.downtime = 1
    world.manager.process.kill()
    caller.kill()
    [status] = await cluster.jobs()
    assert (await (await cluster.get_job(status.id)).wait()).reason == "cancelled"


@story
async def a_launch_that_a_new_node_never_got_costs_no_attempt(world, cluster):
    """The node dies in its very first start, after the manager has accepted it and before it has heard so."""
    await world.nodes[0].retire()
    await asyncio.sleep(1)
    node = NodeMachine(world, "far-2", is_durable=True)
    note_frame = world.note_frame

    def stall_the_welcome(sender, data):
        note_frame(sender, data)
        if b"RegisterNode" in data:
            world.note_frame, end_towards(world, node).peer.stalled_until = note_frame, world.now + 100

    world.note_frame = stall_the_welcome
    job = await cluster.submit(["job"], **options_for(world, 1, rerun=False))
    world.start(node)
    await asyncio.sleep(1.5)
    node.process.kill()
    assert [attempt.reason for attempt in (await job.wait()).attempts] == ["exited"]


def printing(world, lines, exit_code=0, **options):
    """Return the options of work that prints so many lines to stdout, and ends at once."""

    def script(run, _):
        run.lines = {"stdout": lines, "stderr": 0}
        return 0.1, exit_code

    options = options_for(world, 0.1, **options)
    world.oracle.works["it"].script = script
    return options


async def restart_the_manager(world):
    await asyncio.sleep(1)
    world.manager.lose_power()
    await asyncio.sleep(8)


@story
async def a_task_that_is_cancelled_before_its_retry_has_its_last_output(world, cluster):
    async with cluster.map([["task"]], **printing(world, LONG_LINES, 1, retries=1, retry_delay=60)) as sweep:
        await restart_the_manager(world)
        await sweep.cancel()
        result = await anext(sweep)
    assert (result.reason, result.stdout) == ("cancelled", world.oracle.runs[0].output("stdout"))


@story
async def a_full_disk_is_not_blamed_on_unread_output(world, cluster):
    job = await cluster.submit(["job"], **printing(world, LONG_LINES))
    await asyncio.sleep(1)
    world.manager.disk_outages = 1
    await asyncio.sleep(2)
    with pytest.raises(StoreUnavailable, match="disk is full"):
        await cluster.submit(["job"])
    assert (await job.wait()).stdout == world.oracle.runs[0].output("stdout")


@story
async def a_job_that_is_cancelled_before_its_retry_has_its_last_output(world, cluster):
    job = await cluster.submit(["job"], **printing(world, 1, 1, retries=1, retry_delay=60))
    await restart_the_manager(world)
    await job.cancel()
    assert (await job.wait()).stdout == world.oracle.runs[0].output("stdout")


@story(has_own_node=True)
async def a_short_log_of_the_managers_own_node_outlasts_a_power_failure(world, cluster):
    await world.nodes[0].retire()
    await asyncio.sleep(1)
    job = await cluster.submit(["job"], **printing(world, 1, 1, retries=1, retry_delay=0))
    await restart_the_manager(world)
    first, second = (run.output("stdout") for run in world.oracle.runs)
    assert b"".join([chunk async for chunk in job.logs()]) == first + second


@story
async def a_log_that_was_deleted_to_make_room_is_not_listed_after_a_crash(world, cluster):
    await cluster.run(["job"], **printing(world, LONG_LINES))
    await asyncio.sleep(1)
    world.manager.disk_outages = world.disk.outages = 1
    await asyncio.sleep(3)
    world.manager.process.kill()
    world.manager.disk_outages = world.disk.outages = 0
    await asyncio.sleep(3)
    assert not world.manager.folder.files.contents
    assert LOGS not in world.disk.read()


@story(has_own_node=True)
async def a_redeploy_just_as_the_own_node_joins_keeps_its_containers(world, cluster):
    await world.nodes[0].retire()
    await asyncio.sleep(1)
    job = await cluster.submit(["job"], **options_for(world, 20, rerun=False))
    await asyncio.sleep(1)
    # A draining node needs no word from the scheduler, so even a manager that has stepped down accepts it.
    await cluster.drain_node("node-1", wait=False)
    note_frame = world.note_frame

    def redeploy_at_the_registration(sender, data):
        note_frame(sender, data)
        if b"RegisterNode" in data:
            world.note_frame, world.manager.downtime = note_frame, 2 * SETUP.lease
            world.manager.stop(keeps=True)

    world.note_frame = redeploy_at_the_registration
    world.manager.stop(keeps=True)
    assert (await job.wait()).ok


@story
async def a_sweep_that_must_be_submitted_again_waits_for_a_full_store(world, cluster):
    note_frame = world.note_frame

    def fill_the_store_at_the_submission(sender, data):
        note_frame(sender, data)
        if sender.machine is world.operator and b"SubmitJob" in data and len(world.oracle.runs) == 2:
            world.note_frame, world.disk.outages = note_frame, 1
            world.keep(asyncio.ensure_future(world.operate(submit_another, [StoreUnavailable])))
            world.kernel.later(20, setattr, world.disk, "outages", 0)

    async def submit_another(client):
        await client.submit(["job"])  # So that the manager finds out.

    world.note_frame = fill_the_store_at_the_submission
    assert await read_a_sweep_that_another_client_finishes(world, cluster, 5) == list(range(5))


@story
async def a_node_that_restarts_while_the_store_is_full_keeps_its_containers(world, cluster):
    job = await cluster.submit(["job"], **options_for(world, 40, rerun=False))
    await asyncio.sleep(1)
    world.disk.outages = 1
    with pytest.raises(StoreUnavailable):  # That leaves rows unsaved, which a registration waits for.
        await cluster.submit(["job"])
    for fault in ("restart", "cut", "restart"):
        if fault == "restart":
            world.nodes[0].process.kill()
        else:
            world.network.cut(end_towards(world, world.nodes[0]))
        await asyncio.sleep(3 * SETUP.lease)
    world.disk.outages = 0
    assert (await job.wait()).ok


@story
async def a_run_goes_on_while_its_client_is_slow_to_return_from_a_reset(world, cluster):
    running = asyncio.ensure_future(cluster.run(["job"], **options_for(world, 50)))
    await asyncio.sleep(1)
    world.network.cut(end_towards(world, world.operator))
    await asyncio.sleep(0)
    end = next(each for each in world.network.ends if each.process.machine is world.operator)
    end.stalled_until = world.now + 40  # The client hears of the reset late, and the manager at once.
    assert (await running).ok


@story
async def a_key_is_free_once_the_store_works_again(world, cluster):
    end = end_towards(world, world.nodes[0])
    end.stalled_until = world.now + 2  # So the refused job waits for its node to confirm the kill.
    world.disk.outages = 1
    with pytest.raises(StoreUnavailable):
        await cluster.submit(["job"], key="key")
    world.disk.outages = 0
    await asyncio.sleep(0.5)
    assert (await cluster.run(["job"], **options_for(world, 1, key="key"))).ok


@story
async def a_repeated_submission_that_was_saved_is_not_refused_by_a_full_store(world, cluster):
    spec = ay.ApplicationSpec(unmanaged=True, id=(await cluster.client.create_application()).id)
    application = await cluster.client.submit_application(spec)
    world.disk.outages = 1
    world.keep(asyncio.ensure_future(cluster.client.update_application_priority(application, 1)))
    await asyncio.sleep(0.5)
    assert await cluster.client.submit_application(spec) == application
    world.disk.outages = 0
    await asyncio.sleep(1)


@story
async def after_a_restart_the_first_caller_back_does_not_cancel_a_shared_job(world, cluster):
    options = options_for(world, 20, key="key")
    first = asyncio.ensure_future(cluster.run(["job"], **options))
    await asyncio.sleep(0.5)
    async with world.workload.connect() as other:
        second = asyncio.ensure_future(other.run(["job"], **options))
        await asyncio.sleep(0.5)
        ends = [each for each in world.network.ends if each.process.machine is world.operator]
        ends[-1].stalled_until = world.now + 5  # The other caller learns of the restart late.
        world.manager.downtime = 0.1
        world.manager.process.kill()
        await cluster.nodes()
        await asyncio.sleep(0.2)
        first.cancel()
        assert (await second).ok


@pytest.mark.parametrize(("script", "setup"), _STORIES)
def test_story(script, setup):
    run_story(script, **setup)
