"""Quotas under cgroup v2. These tests change the machine's cgroups, so they run only in the emulated guest.

Starting a cluster takes seconds there, so each test checks many things on one.
"""

import asyncio
import os
from pathlib import Path

import psutil
import pytest

import aioyarn as ay
from aioyarn.actors.node.launcher.limits import cgroups
from tests.hosts import living, start_printing_pids
from tests.support import checked_cluster, eventually, launcher_of, read_until

pytestmark = pytest.mark.skipif("AIOYARN_TEST_GUEST" not in os.environ, reason="run by `make test-kernels`")

MIB = 2**20
TOP = Path("/sys/fs/cgroup")
LOOP = "while :; do :; done"
PATIENCE = 600


def hog(mib):
    """One process that fills this much at once, and holds it."""
    return (
        f"dd if=/dev/zero bs={mib}M count=1 2>/dev/null | {{ head -c1 >/dev/null; echo full; sleep 9999; }}"
    )


def cgroup_of(pid):
    return TOP / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def children(cgroup):
    return sorted(path.name for path in cgroup.iterdir() if path.is_dir())


def enter(cgroup):
    cgroup.mkdir(exist_ok=True)
    (cgroup / "cgroup.procs").write_text("0")


def delegate(cgroup):
    """Mark it as systemd does for `Delegate=yes`."""
    os.setxattr(cgroup, "user.delegate", b"1")


@pytest.fixture
def unit():
    """A new cgroup that holds this process, as a service's does."""
    (TOP / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    enter(unit := TOP / "service")
    yield unit
    enter(TOP)
    assert cgroups.Cgroup(str(unit)).remove()


async def test_a_cluster_that_is_not_told_to_leaves_its_hosts_cgroup_alone(unit):
    delegate(unit)
    async with checked_cluster() as cluster:
        assert (await cluster.run(hog(100), shell=True, memory=64)).reason == "out_of_memory"
        assert (cgroup_of(os.getpid()), children(unit)) == (unit, [])
        assert (unit / "cgroup.subtree_control").read_text().strip() == ""


def test_which_subtree_is_ours(unit):
    with pytest.raises(OSError, match="is not delegated"):
        cgroups.find_subtree("auto")
    enter(unit / "main")
    with pytest.raises(OSError, match="is not delegated"):
        cgroups.find_subtree("auto")
    delegate(unit)
    assert cgroups.find_subtree("auto") == str(unit)
    with pytest.raises(OSError, match="switched off"):
        cgroups.find_subtree("off")
    with pytest.raises(OSError, match="has no memory or pids controller"):
        cgroups.find_subtree("own")
    (unit / "cgroup.subtree_control").write_text("+memory")
    (unit / "main/memory.max").write_text("1G")
    with pytest.raises(OSError):
        cgroups.find_subtree("auto")


async def test_limits_usage_and_kill_are_exact(unit):
    queues = {"default": 50, "few": ay.Queue(max_processes=5)}
    async with checked_cluster(cgroup="own", memory=256, kill_grace=0, queues=queues) as cluster:
        assert cgroup_of(os.getpid()) == unit / "aioyarn-host"
        assert (unit / "cgroup.type").read_text().strip() == "domain"
        [jobs] = (unit / name for name in children(unit) if name != "aioyarn-host")

        # The kernel stops it at the limit itself, and its neighbour is untouched.
        neighbour = await cluster.submit(hog(40), shell=True, memory=64)
        await read_until(neighbour.logs(follow=True), b"full")
        result = await cluster.run(hog(200), shell=True, memory=64)
        assert (result.reason, result.stdout) == ("out_of_memory", b"")
        assert "Current usage: 64.0 MiB of 64 MiB" in result.diagnostics
        assert (await neighbour.status()).state == "RUNNING"
        await neighbour.cancel()

        # No process maps a file in tmpfs, so only a cgroup sees it.
        result = await cluster.run("head -c 100M /dev/zero >/dev/shm/hoard", shell=True, memory=64)
        os.unlink("/dev/shm/hoard")
        assert result.reason == "out_of_memory"

        # The kernel refuses the sixth process, also to a confined job.
        script = "for each in 1 2 3 4 5 6 7 8; do sleep 9999 & echo $each; done; wait"
        result = await cluster.run(script, shell=True, queue="few", sandbox=True)
        assert (result.reason, result.stdout.split()[-1]) == ("too_many_processes", b"4")

        # Usage: a process that has come and gone between two samples still counts.
        script = "dd if=/dev/zero of=/dev/null bs=30M count=1; echo $$; exec sleep 9999"
        job, [pid] = await start_printing_pids(cluster, script, memory=64, vcores=3)
        cgroup = cgroups.Cgroup(str(cgroup_of(pid)))
        assert 30 < cgroup.peak_memory() / MIB < 40 and cgroup.memory() / MIB < 2
        times = psutil.Process(pid).cpu_times()
        assert cgroup.cpu_seconds() == pytest.approx(sum(times[:4]), abs=0.1)
        assert (cgroup_of(pid) / "cpu.weight").read_text() == "300\n"
        await job.cancel()

        # A daemon that has shed its parent, its session and its tag still ends with its job.
        other = await cluster.submit(["sleep", "9999"])
        daemon = "setsid bash -c 'ulimit -Sx 7; echo $$; exec sleep 9999' &"
        job, pids = await start_printing_pids(cluster, f"({daemon}); sleep 9999", memory=64)
        await job.cancel()
        await eventually(lambda: not living(pids), PATIENCE)
        await other.cancel()

        # A command that cannot start leaves no cgroup, and the launcher is back in its own.
        assert (await cluster.run(["/nonexistent"], memory=64)).reason == "launch_failed"
        assert (children(jobs), cgroup_of(launcher_of().pid)) == (["no-vcores"], unit / "aioyarn-host")
    assert children(unit) == ["aioyarn-host"]


async def test_sessions_win_no_cpu_and_a_killed_launcher_leaves_no_cgroup(unit):
    enter(unit / "main")
    delegate(unit)
    async with checked_cluster(kill_grace=0) as cluster:
        script = f"for _ in 1 2 3 4 5 6 7 8; do setsid sh -c '{LOOP}' & printf '%s ' $!; done; echo; wait"
        _, loops = await start_printing_pids(cluster, script, rerun=False)
        _, [neighbour] = await start_printing_pids(cluster, f"echo $$; {LOOP}", rerun=False)
        await eventually(lambda: unit / "main" not in map(cgroup_of, [*loops, neighbour]), PATIENCE)
        assert cgroup_of(os.getpid()) == unit / "main"

        def seconds(pids):
            return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

        before = seconds(loops), seconds([neighbour])
        while seconds([neighbour]) < before[1] + 3:
            await asyncio.sleep(0.5)
        assert 0.8 < (seconds(loops) - before[0]) / (seconds([neighbour]) - before[1]) < 1.25

        launcher_of().kill()
        await eventually(lambda: not living([*loops, neighbour]), PATIENCE)
        assert (await cluster.run(["true"], memory=64)).ok
    assert children(unit) == ["main"]


async def test_a_forked_function_has_a_cgroup_of_its_own(unit):
    async with checked_cluster(cgroup="own", memory=256, kill_grace=0) as cluster:
        result = await cluster.run(Path("/proc/self/cgroup").read_text, memory=64)
        assert result.attempts[0].container_id in result.value
        assert (await cluster.run(lambda: len(b"x" * (200 * MIB)), memory=64)).reason == "out_of_memory"
        assert await cluster.call(int, memory=64) == 0


async def test_a_cgroup_that_was_given_and_cannot_be_used_is_refused(unit):
    (unit / "bare").mkdir()
    with pytest.raises(ay.YarnError, match="bare has no memory or pids controller"):
        async with ay.Cluster(cgroup=unit / "bare"):
            pass
