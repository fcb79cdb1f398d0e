"""Functions of different users share nothing, and a tenant's code never runs in the host."""

import asyncio
import os
import pathlib
import shutil
import sys
import tempfile
import time

import pytest
from msgspec.structs import replace

import aioyarn as ay
from aioyarn.clients.options import job_spec
from tests.functions.support import latch_fixture, modules_fixture  # noqa: F401
from tests.support import checked_cluster, eventually
from tests.system.tenants.tenant import as_user, needs_sandbox

pytestmark = needs_sandbox


def make_probe():
    def denied(*actions):
        outcomes = []
        for action in actions:
            try:
                action()
            except OSError:
                outcomes.append(True)
            else:
                outcomes.append(False)
        return outcomes

    return denied


async def test_no_state_passes_from_one_users_call_to_anothers(cluster):
    def leave():
        import colorsys

        colorsys.secret = os.environ["SECRET"] = "ada's"
        pathlib.Path(tempfile.gettempdir(), "secret").write_text("ada's")
        pathlib.Path("secret").write_text("ada's")

    def find():
        learned = sys.modules.get("colorsys")
        files = [*os.listdir(), *os.listdir(tempfile.gettempdir())]
        return learned is not None, hasattr(learned, "secret"), os.getenv("SECRET"), files, os.environ["USER"]

    async with as_user(cluster, "ada") as ada, as_user(cluster, "bob") as bob:
        await ada.call(leave)
        assert await ada.call(find) == (True, False, None, [], "ada")
        assert await bob.call(find) == (False, False, None, [], "bob")
        assert await cluster.call(find, user="ada") == (False, False, None, [], "ada")
        async with ada.executor(1) as adas, bob.executor(1) as bobs:
            await asyncio.wrap_future(adas.submit(leave))
            assert (await asyncio.wrap_future(adas.submit(find)))[:3] == (True, True, "ada's")
            assert await asyncio.wrap_future(bobs.submit(find)) == (False, False, None, [], "bob")


@pytest.mark.parametrize("preload", [(), False], ids=["forked", "new interpreter"])
async def test_a_function_is_confined_as_a_command_is(cluster, tmp_path, preload):
    (secret := tmp_path / "secret").write_text("the host's")
    denied, host = make_probe(), os.getpid()

    def neighbour():
        print(os.getpid(), os.getcwd())
        time.sleep(1000)

    def probe(pid, folder):
        import multiprocessing
        import socket

        with multiprocessing.Lock():  # Both of these are carried out by the launcher.
            pathlib.Path("own").touch()
            os.chmod("own", 0o700)
        return denied(
            secret.read_text,
            lambda: secret.chmod(0o777),
            lambda: os.listdir(folder),
            lambda: os.chmod(folder, 0o777),
            lambda: pathlib.Path(folder, "planted").touch(),
            lambda: pathlib.Path("..", "stray").touch(),
            lambda: os.kill(pid, 0),
            lambda: os.kill(host, 0),
            socket.socket,
        )

    async with as_user(cluster) as eve, await eve.submit(neighbour, preload=preload) as other:
        pid, folder = (await anext(logs := other.logs(follow=True))).decode().split()
        await logs.aclose()
        result = await eve.run(lambda: probe(int(pid), folder), preload=preload)
        assert result.value == [True] * 9
        assert await result.files() == [ay.FileInfo("own", 0)]


async def test_a_tenants_module_is_confined_in_its_server_and_cannot_lead_the_node_astray(modules, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "secret").write_text("the host's")
    name = modules.write(f"may_list = os.access({str(private)!r}, 0) and not os.system('ls {private}')")
    # This one keeps each call from giving up its server's rights, which reach beyond its own folder.
    modules.write(
        "import aioyarn.functions.main as main\n"
        "enter = main._enter\n"
        "main._enter = lambda message, _: enter(message, [])",
        cheat := f"{name}_cheat",
    )

    def swap():
        folder = os.getcwd()
        os.rmdir(folder)
        os.symlink(private, folder)

    def hide():
        pathlib.Path("..", "stray").write_bytes(bytes(5 * 2**20))
        time.sleep(1000)

    policy = ay.Queue(sandbox=ay.Sandbox(write=[modules.folder]), max_disk=2)
    async with checked_cluster(queues={"default": policy}) as cluster, as_user(cluster) as eve:
        assert await eve.call(modules.evaluate(name, "it.may_list"), preload=[name]) is False
        result = await eve.run(swap, preload=[cheat])
        assert (result.ok, await result.files()) == (True, [])
        assert (await eve.run(hide, preload=[cheat])).reason == "out_of_disk"
    assert (private / "secret").read_text() == "the host's"


async def test_a_path_that_is_made_after_the_server_can_be_used(cluster, tmp_path):
    sandbox, file = ay.Sandbox(read=[tmp_path / "later"]), tmp_path / "later"
    assert not await cluster.call(file.exists, sandbox=sandbox)
    for text in ("first", "second"):
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").rename(file)
        assert await cluster.call(file.read_text, sandbox=sandbox) == text


async def test_a_sandbox_that_cannot_be_set_up_or_a_malformed_job_fails_alone(cluster, tmp_path, latch):
    bystander = asyncio.create_task(cluster.call(latch.wait, "went on"))
    sandbox = ay.Sandbox(write=[tmp_path / "parent" / "folder"])
    assert await cluster.call(int, sandbox=sandbox) == 0
    shutil.rmtree(tmp_path / "parent")
    (tmp_path / "parent").touch()
    assert (await cluster.run(int, sandbox=sandbox)).reason == "launch_failed"

    spec = job_spec(int)
    worker = replace(spec.launch.function, is_worker=True)
    job = await cluster._submit(ay.Job, replace(spec, launch=replace(spec.launch, function=worker)))
    assert (await job.wait()).reason == "launch_failed"
    latch.open()
    assert (await bystander, len(latch.pids())) == ("went on", 1)


async def test_a_tenants_call_is_held_to_its_disk_and_leaves_no_folder(cluster, leaks):
    def fill():
        pathlib.Path("large").write_bytes(bytes(5 * 2**20))
        time.sleep(1000)

    async with as_user(cluster) as eve:
        assert (await eve.run(fill, disk=2)).reason == "out_of_disk"
        assert (await eve.run(lambda: bytes(5 * 2**20), disk=2)).reason == "out_of_disk"
        assert await eve.call(int) == 0
    await eventually(
        lambda: not [*leaks.folder.glob("*/work/[0-9]*"), *leaks.folder.glob("*/work/*/calls/*")]
    )


async def test_the_host_never_unpickles_what_a_users_token_has_submitted(cluster, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def raises():
        raise ValueError(Trap())

    async with as_user(cluster) as eve:
        ids = [(await eve.run(each, key=key)).id for key, each in (("a", Trap), ("b", raises))]
        assert len([each async for each in eve.map([Trap], key="sweep")]) == 1
        results = [await (await cluster.get_job(each)).wait() for each in ids]
        results.append(await cluster.run(Trap, user="eve", key="a"))
        results += [each async for each in cluster.map([Trap], user="eve", key="sweep")]
        for result in results:
            with pytest.raises(ay.AccessDenied, match="user eve"):
                _ = result.value
            assert repr(result) and result.to_dict()
        assert [each.ok for each in results] == [True, False, True, True]
        assert not (tmp_path / "ran").exists()
        _ = (await (await eve.get_job(ids[0])).wait()).value
        assert (tmp_path / "ran").exists()
