"""Preemption, and the restart of a manager, a node or a host, act on a function as on a command."""

import asyncio
import os
from functools import partial

import pytest

import aioyarn as ay
from tests.functions.support import latch_fixture  # noqa: F401
from tests.support import checked_cluster, eventually, is_alive, launcher_of
from tests.system.recovery.witness import spawned
from tests.system.tenants.tenant import needs_sandbox

awaited = asyncio.wrap_future
LONG = bytes(100_000)


@pytest.mark.parametrize("way", ["call", "executor"])
@pytest.mark.parametrize("rerun", [True, False])
async def test_a_preempted_call_runs_again_unless_it_may_not(latch, way, rerun):
    queues = {"borrower": ay.Queue(weight=0, preemptible=True), "owner": ay.Queue(weight=1)}
    async with checked_cluster(vcores=1, queues=queues, scheduling={"preemption_wait": 0}) as cluster:
        options = {"queue": "borrower", "rerun": rerun}
        async with cluster.executor(**options) as pool:
            if way == "call":
                calling = asyncio.create_task(cluster.call(latch.wait, "done", **options))
            else:
                calling = awaited(pool.submit(latch.wait, "done"))
            [pid] = await latch.reached()
            assert (await cluster.run(["true"], queue="owner")).ok
            assert not is_alive(pid)
            latch.open()
            if rerun:
                assert (await calling, len(latch.pids())) == ("done", 2)
            else:
                with pytest.raises(ay.JobFailed, match="preempted"):
                    await calling


@pytest.mark.extended
@pytest.mark.parametrize("restart", ["resource_manager", "node"])
async def test_calls_run_once_across_a_restart(latch, restart):
    async with spawned(nodes=1, vcores=4) as mini, mini.executor(1) as pool:
        calls = [asyncio.create_task(mini.call(latch.wait, value)) for value in ("short", LONG)]
        calls += [awaited(pool.submit(latch.wait, "worker")), awaited(pool.submit(str, "waiting"))]
        pids = await latch.reached(3)
        if restart == "node":
            await mini.restart_node((await mini.nodes())[0].host)
        else:
            await mini.kill_resource_manager()
        latch.open()
        if restart != "node":
            await eventually(lambda: sum(map(is_alive, pids)) == 1)
            await mini.restart_resource_manager()
        assert await asyncio.gather(*calls) == ["short", LONG, "worker", "waiting"]
        assert latch.pids() == pids


@needs_sandbox
async def test_a_tenants_call_outlives_a_redeploy_and_its_value_is_kept(tmp_path, latch):
    wait = latch.wait

    def work():
        wait()
        with open("left", "w") as file:
            os.fchmod(file.fileno(), 0o700)  # The launcher must still answer this.
        return LONG

    options = {"user": "ada", "sandbox": ay.Sandbox(write=[tmp_path / "latch"]), "key": "k"}
    async with ay.Cluster(state_dir=tmp_path / "state", on_stop="keep") as cluster:
        job = await cluster.submit(work, **options)
        await latch.reached()
    async with ay.Cluster(state_dir=tmp_path / "state") as cluster:
        latch.open()
        result = await (await cluster.get_job(job.id)).wait()
        assert (result.value, await result.files()) == (LONG, [ay.FileInfo("left", 0)])
    async with ay.Cluster(state_dir=tmp_path / "state") as cluster:
        assert await cluster.call(work, **options) == LONG
    assert len(latch.pids()) == 1
    assert list(tmp_path.glob("state/**/fork-*")) == []


async def test_the_death_of_the_launcher_ends_calls_and_servers_and_the_calls_run_again(latch):
    async with checked_cluster() as cluster, cluster.executor() as pool:
        calls = asyncio.gather(cluster.call(latch.wait, 1), awaited(pool.submit(partial(latch.wait, 2))))
        await latch.reached(2)
        processes = (launcher := launcher_of()).children()
        launcher.kill()
        await latch.reached(4)
        assert len(processes) == 3 and not any(is_alive(each.pid) for each in processes)
        latch.open()
        assert await calls == [1, 2]
