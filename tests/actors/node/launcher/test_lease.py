"""While the lease has lapsed, a launch waits in the launcher's link, because the launcher would refuse it."""

import asyncio
import math

import pytest
from msgspec.structs import replace

from aioyarn.actors.node.launcher.handle import LauncherProcess
from aioyarn.actors.node.launcher.link import Launch, LauncherLink
from aioyarn.protocols.messages.launcher import Exited, RenewLease, Spawn, Terminate
from aioyarn.protocols.usage import NOT_MEASURED


class Owner:
    """Keeps the exits that the link reports, without their times."""

    def __init__(self):
        self.exits = asyncio.Queue()

    def tell(self, message, call=None):
        if isinstance(message, Exited):
            self.exits.put_nowait(replace(message, at=None, measured=NOT_MEASURED, seconds=0))


@pytest.fixture
async def link(system):
    """A link to a real launcher whose lease has lapsed."""
    launcher = LauncherProcess(kill_grace=0)
    link = LauncherLink(system, launcher)
    await link.start()
    link.tell(RenewLease(-math.inf, 0))
    yield link
    link.stop()
    await launcher.close()


def touch(path, owner, needs_lease=True):
    spawn = Spawn(path.name, ["touch", path.name], {}, str(path.parent), f"{path}.", 1024, 0)
    return Launch(spawn, owner, needs_lease=needs_lease)


async def test_a_launch_waits_for_a_lease(link, tmp_path):
    owner = Owner()
    link.tell(touch(tmp_path / "waits", owner))
    link.tell(touch(tmp_path / "refused", owner, needs_lease=False))
    refused = await owner.exits.get()
    assert (refused.container, refused.error) == ("refused", "its lease has lapsed")
    assert list(tmp_path.iterdir()) == []
    link.tell(RenewLease(math.inf, 0))
    assert await owner.exits.get() == Exited("waits", 0)
    assert (tmp_path / "waits").exists()


async def test_a_launch_that_is_ended_while_it_waits_never_starts(link, tmp_path):
    owner = Owner()
    link.tell(touch(tmp_path / "ended", owner))
    link.tell(Terminate("ended"))
    assert await owner.exits.get() == Exited("ended", None, terminated=True)
    link.tell(RenewLease(math.inf, 0))
    link.tell(touch(tmp_path / "next", owner))
    assert await owner.exits.get() == Exited("next", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["next"]
