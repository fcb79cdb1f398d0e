"""Patches out all that would differ between two runs: the clock, threads, sockets, files and randomness.

Any new use of one of these in the product, or of a global counter, needs a line in `seams`.
"""

import asyncio
import contextlib
import itertools
from unittest.mock import patch

import anyio._backends._asyncio as anyio_backend
import anyio.to_thread

import aioyarn.config.node_resources
import aioyarn.server.resource_manager
from aioyarn.actors.jobs import sweep_reuse
from aioyarn.actors.node import output_committer, ports
from aioyarn.actors.node.launcher import queued_spawns
from aioyarn.actors.rpc import dial, peer_process
from aioyarn.actors.runtime.lifecycle import Lifecycle
from aioyarn.actors.runtime.log import Log
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.clients import sweep
from aioyarn.protocols.errors import YarnError
from tests.simulation.files import file_seams
from tests.simulation.loop import CURRENT

EPOCH = 1_800_000_000


class _Clock:
    """A machine's clock. Each is wrong by a different amount."""

    def __init__(self, loop):
        self._loop, self._epoch = loop, EPOCH + CURRENT.get().machine.clock_error
        self.call_later = loop.call_later

    def now(self):
        return self._epoch + self._loop.now


class _System(ActorSystem):
    def __init__(self, tasks, world, random):
        super().__init__(tasks, _Clock(world.loop))
        self.random_bytes = random.randbytes
        self._world = world

    def crash(self, cause):
        self._world.check(isinstance(cause, YarnError), f"A task has failed: {cause!r}")
        super().crash(cause)


class _InOrder(dict):
    """An ordered stand-in for anyio's sets of tasks, which it would cancel in order of memory address."""

    remove = dict.__delitem__

    def add(self, item):
        self[item] = None

    def discard(self, item):
        self.pop(item, None)


def _reuse_seams(random):
    """Simulated sweeps have few tasks, which take seconds. Most seeds let those reuse their containers."""
    if random.random() < 0.2:
        return []
    return [
        (sweep_reuse, "SHORT_SECONDS", random.choice([4, 100])),
        (sweep_reuse, "SHORT_RUNS_BEFORE_QUEUEING", random.choice([0, 1])),
        (sweep_reuse, "SECONDS_AHEAD", random.choice([0.04, 3])),
        (sweep_reuse, "RUNS_PER_TASK_AHEAD", 1),
        (queued_spawns, "MAX_QUEUED_SECONDS", random.choice([0.5, 5, 30])),
    ]


@contextlib.contextmanager
def seams(world):
    random, port_numbers = world.random_for("system"), itertools.count(20_000)
    processes = {}
    make_scope = anyio_backend.CancelScope.__init__

    def make_ordered_scope(scope, *args, **options):
        make_scope(scope, *args, **options)
        scope._tasks, scope._child_scopes = _InOrder(), _InOrder()

    async def in_thread(work, *args, **_):
        with anyio.CancelScope(shield=True):
            await asyncio.sleep(random.random() * 0.005)
            return work(*args)

    def own_name():
        """Only the first client counts as being on the manager's machine."""
        process = CURRENT.get()
        processes[process.name] = process
        return process.name if process.machine.name == "client-1" else ""

    def note(_, event, **fields):
        world.note(f"logs: {event} {fields}")

    def fail(_, event, error, **fields):
        world.fail(f"{event}: {error!r} {fields}", error)

    replacements = [
        (Lifecycle, "_make_system", lambda _, tasks: _System(tasks, world, random)),
        (anyio_backend.CancelScope, "__init__", make_ordered_scope),
        (dial, "open_channel", world.network.connect),
        (peer_process, "own_name", own_name),
        (peer_process, "has_died", lambda name: not processes[name].is_alive),
        (anyio.to_thread, "run_sync", in_thread),
        (Log, "info", note),
        (Log, "warning", note),
        (Log, "failure", fail),
        (aioyarn.server.resource_manager, "_last_timestamp", 0),
        (aioyarn.config.node_resources, "usable_vcores", lambda: 1),
        (aioyarn.config.node_resources, "usable_memory", lambda: 1),
        (sweep, "_readers", itertools.count(1)),
        (ports, "free_port", lambda preferred: preferred or next(port_numbers)),
        (ports, "lock_port", lambda _: contextlib.ExitStack()),
        (ports, "reserved_ports", set()),
        *file_seams(),
        *_reuse_seams(world.random_for("reuse")),
        (output_committer, "commit", world.oracle.commit),
        (output_committer, "discard", world.oracle.discard),
    ]
    with contextlib.ExitStack() as patches:
        for replacement in replacements:
            patches.enter_context(patch.object(*replacement))
        yield
