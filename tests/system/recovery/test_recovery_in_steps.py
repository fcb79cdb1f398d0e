"""A large store is recovered in steps. Nobody may notice that, except that the event loop keeps running."""

import asyncio

import pytest

import aioyarn as ay
from aioyarn.actors.resource_manager.core.handlers import recovery
from aioyarn.actors.resource_manager.core.masters import command

JOBS = 40


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(recovery, "PIECES_PER_STEP", 1)
    monkeypatch.setattr(command, "ENCODED_FROM_APPLICATIONS", 0)


@pytest.fixture(name="watch_steps")
def watch_steps_fixture(monkeypatch):
    def watch(action):
        step = recovery.Recovery.step
        monkeypatch.setattr(recovery.Recovery, "step", lambda self: (step(self), action(self)))

    return watch


async def test_the_loop_turns_between_the_steps_of_a_recovery(tmp_path, watch_steps):
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        await asyncio.gather(*(cluster.submit(["true"]) for _ in range(JOBS)))
    happened = []

    def note_step(_):
        happened.append("step")
        asyncio.get_running_loop().call_soon(happened.append, "turn")

    watch_steps(note_step)
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        assert len(await cluster.jobs()) == JOBS
    assert len(happened) > 2 * JOBS and happened == ["step", "turn"] * (len(happened) // 2)


async def test_waiting_jobs_of_every_sort_keep_their_commands_and_their_order(tmp_path):
    state, order = tmp_path / "state", tmp_path / "order"
    async with ay.Cluster(nodes=0, state_dir=state) as cluster:

        async def submit(word, **options):
            return await cluster.submit(f"echo $WORD >> {order}", shell=True, env={"WORD": word}, **options)

        jobs = [await submit(str(number)) for number in range(4)]
        jobs.append(await submit("sized", memory=64))
        jobs.append(await submit("after", after=[jobs[0]]))
        jobs.append(await submit("urgent", priority=1))
        jobs.append(await submit("last \udcff"))
        cancelled = await submit("cancelled")
    async with ay.Cluster(nodes=0, state_dir=state) as cluster:
        await (await cluster.get_job(cancelled.id)).cancel()
    async with ay.Cluster(vcores=1, state_dir=state) as cluster:
        for job in jobs:
            (await (await cluster.get_job(job.id)).wait()).check()
    words = order.read_bytes().splitlines()
    assert words.count(b"after") == 1 and words.index(b"after") > words.index(b"0")
    words.remove(b"after")
    assert words == [b"urgent", b"0", b"1", b"2", b"3", b"sized", b"last \xff"]


async def test_a_timer_that_is_due_during_a_recovery_waits_for_its_end(tmp_path, watch_steps, monkeypatch):
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        first = await cluster.submit(["true"], lifetime=1000)
        others = [await cluster.submit(["true"], after=[first]) for _ in range(5)]
    set_lifetime, ended_early = recovery.RMApp._set_lifetime, []
    monkeypatch.setattr(recovery.RMApp, "_set_lifetime", lambda job, _: set_lifetime(job, 0))
    watch_steps(lambda it: ended_early.append(bool(it._applications.ended_by(first.id))))
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        for job in others:
            assert (await (await cluster.get_job(job.id)).wait()).reason == ay.Reason.DEPENDENCY_FAILED
    assert ended_early and not any(ended_early)


async def test_a_restart_rewrites_no_row_of_a_waiting_job(tmp_path, monkeypatch):
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        await asyncio.gather(*(cluster.submit(["true"]) for _ in range(JOBS)))
    saved = []
    monkeypatch.setattr(recovery.RMApp, "save", saved.append)
    async with ay.Cluster(nodes=0, state_dir=tmp_path) as cluster:
        await cluster.queues()  # The scheduler answers this after it has readmitted the jobs.
        assert not saved
