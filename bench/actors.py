"""Measures containers a second, through the real clients and actors, on simulated nodes."""

import asyncio
import itertools
import time

import aioyarn as ay
from aioyarn.protocols.settings import NodeSettings
from bench.contenders import COMMAND
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Target
from bench.simulated_nodes import SimulatedNodes

QUEUES, USERS_PER_QUEUE = 10, 5
NODE = NodeSettings(vcores=16, memory=32 * 1024)


async def measure(nodes: int, tasks_per_sweep: int, run_seconds: float) -> Figures:
    queues = {f"queue-{number}": ay.Queue(weight=1 + number % 3) for number in range(QUEUES)}
    used: set[str | None] = set()
    completed = 0

    async def sweep(queue: str, user: int) -> None:
        nonlocal completed
        commands = itertools.repeat([COMMAND], tasks_per_sweep)
        async for result in cluster.map(commands, queue=queue, user=f"user-{user}"):
            result.check()
            used.add(result.node)
            completed += 1

    async with SimulatedNodes() as simulated, ay.Cluster(nodes=0, queues=queues) as cluster:
        started = time.perf_counter()
        interval = await simulated.join(cluster, nodes, NODE, run_seconds)
        joined = time.perf_counter()
        await asyncio.gather(*itertools.starmap(sweep, itertools.product(queues, range(USERS_PER_QUEUE))))
        rate = completed / (time.perf_counter() - joined)
    return {"rate": rate, "heartbeat": interval, "joining": joined - started, "used": len(used)}


def part(options: Options) -> Part:
    nodes, tasks, sweeps = options.scaled(5000), options.scaled(400), QUEUES * USERS_PER_QUEUE
    seconds = min(1, options.scale)
    return Part(
        f"{sweeps} sweeps of {tasks:,} tasks, in {QUEUES} queues, on {nodes:,} simulated nodes. "
        "Clients, resource manager, scheduler and nodes share one thread.",
        2,
        # Containers that end at once never occupy many nodes, so a second trial has ones that last.
        {"instant": trial(measure, nodes, tasks, 0), "lasting": trial(measure, nodes, tasks, seconds)},
        [
            Row("Containers that end at once, a second", ("instant", "rate")),
            Row("Nodes that had one of those", ("instant", "used")),
            Row(
                f"Containers that last {seconds:g} s, a second",
                ("lasting", "rate"),
                target=Target("at least", 4000),
            ),
            Row("Nodes that had one of those", ("lasting", "used")),
            Row("Heartbeat interval, s", ("instant", "heartbeat")),
            Row("All nodes joining, s", ("instant", "joining")),
        ],
    )
