"""Runs a *story*: a fixed script of faults and calls, on a manager and one node, in virtual time."""

import asyncio
from dataclasses import replace

from tests.simulation.world import Setup, World

SETUP = replace(
    Setup.of(0),
    kill_grace=0.25,
    is_gentle=False,
    has_only_redeploys=False,
    has_store=True,
    lease=3,
    history=1000,
    slots=None,
    has_own_node=False,
    durable_nodes=[True],
)


def run_story(script, **setup):
    """Keywords replace fields of the usual `Setup`."""

    async def main():
        world.start(world.manager)
        await world.manager.token
        world.start(world.nodes[0])
        await asyncio.sleep(1)
        world.kernel.later(120, world.fail, "It has not ended")
        await world.operate(lambda cluster: script(world, cluster))

    world = World(0, replace(SETUP, **setup))
    assert world.run(main).failure is None, "\n".join([*world.trace(), world.failure])
