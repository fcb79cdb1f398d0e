"""What thousands of tenants cost: the rate with preemption, and how long calls on queues hold the loop."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from functools import partial

import aioyarn as ay
from aioyarn.protocols.settings import NodeSettings
from bench.contenders import COMMAND, WIDTH
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Target
from bench.simulated_nodes import SimulatedNodes
from bench.web import REST, Case, longest_hold

_NODE = NodeSettings(vcores=WIDTH, memory=1024)
_ONE_QUEUE = {"queue-name": "root.other", "params": {"maximum-capacity": "50"}}
_ALL_QUEUES = {"yarn.scheduler.capacity.minimum-user-limit-percent": "50"}
_PUTS = [
    Case(f"{REST}/scheduler-conf", method="PUT", body={"update-queue": [_ONE_QUEUE]}, note="one queue"),
    Case(f"{REST}/scheduler-conf", method="PUT", body={"global-updates": _ALL_QUEUES}, note="all queues"),
]
_CALLS = ("queues()", "set_queue", "update_queues, one queue", "update_queues, all tenants")
_TREES = {"from a template": False, "each listed": True}


def _tree(tenants: int, are_listed: bool, tenant: ay.Queue, preemptible: bool = True) -> dict[str, ay.Queue]:
    children = {f"t{number}": tenant for number in range(tenants if are_listed else 0)}
    parent = ay.Queue(preemptible=preemptible, children=children, template=None if are_listed else tenant)
    return {"tenants": parent, "other": ay.Queue()}


async def _submit_one_each(cluster: ay.Cluster, tenants: int) -> list[ay.Job]:
    names = (f"t{number}" for number in range(tenants))
    jobs = [await cluster.submit([COMMAND], queue=f"tenants.{name}", user=name) for name in names]
    gc.collect()  # Otherwise the submissions would cause a collection during the measurement.
    return jobs


async def rate(tenants: int, served: int, preemptible: bool) -> Figures:
    queues = _tree(tenants, False, ay.Queue(), preemptible)
    # The other queue is guaranteed nothing, so the tenants' parent is below its guarantee at every grant.
    queues["other"] = ay.Queue(capacity=0)
    async with SimulatedNodes() as simulated, ay.Cluster(nodes=0, queues=queues) as cluster:
        jobs = await _submit_one_each(cluster, tenants)
        started = time.perf_counter()
        await simulated.join(cluster, 1, _NODE)
        for job in jobs[:served]:
            (await job.wait()).check()
        return {"rate": served / (time.perf_counter() - started)}


async def _hold_of(call: Callable[[], Awaitable[object]]) -> tuple[float, float]:
    """Make one call. Return the loop's longest stall in ms, and the call's seconds."""
    done = asyncio.ensure_future(call())
    longest, started = 0.0, time.perf_counter()
    while not done.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before - 0.001)
    done.result()
    return 1000 * longest, time.perf_counter() - started


async def holds(tenants: int, are_listed: bool) -> Figures:
    queues = _tree(tenants, are_listed, ay.Queue())
    async with SimulatedNodes() as simulated, ay.Cluster(nodes=0, queues=queues, http=0) as cluster:
        await simulated.join(cluster, 1, _NODE, run_seconds=3600)
        await _submit_one_each(cluster, tenants)
        calls: list[Callable[[], Awaitable[object]]] = [
            cluster.queues,
            partial(cluster.set_queue, "tenants.t0", weight=2),
            partial(cluster.update_queues, queues | {"other": ay.Queue(weight=2)}),
            partial(cluster.update_queues, _tree(tenants, are_listed, ay.Queue(ordering="fair"))),
        ]
        figures = {}
        for name, call in zip(_CALLS, calls, strict=True):
            gc.collect()
            figures[name], figures[f"{name}, s"] = await _hold_of(call)
        for case in _PUTS:
            gc.collect()
            figures[case.title], figures[f"{case.title}, s"], _ = await longest_hold(cluster, case, "")
    return figures


def part(options: Options) -> Part:
    few, many, served = (options.scaled(count, least=10) for count in (4000, 10_000, 2000))
    sizes = {"few": few, "many": many}
    names = [*_CALLS, *(case.title for case in _PUTS)]
    return Part(
        f"Each tenant has a queue and one waiting job. A simulated node serves the first {served:,}, under a "
        f"preemptible parent and under an ordinary one. A hold is the longest that a call on {many:,} "
        "tenants' queues kept a 1 ms ticker in the cluster's loop waiting.",
        3,
        {
            **{size: trial(rate, count, served, True) for size, count in sizes.items()},
            **{f"{size}, no preemption": trial(rate, count, served, False) for size, count in sizes.items()},
            **{tree: trial(holds, many, are_listed) for tree, are_listed in _TREES.items()},
        },
        [
            *(
                Row(
                    f"{count:,} tenants with preemption, jobs/s",
                    (size, "rate"),
                    [(f"{size}, no preemption", "rate")],
                    Target("at least", 0.8),
                )
                for size, count in sizes.items()
            ),
            *(
                Row(f"Queues {tree}, {name}: hold, ms", (tree, name), target=Target("at most", 50))
                for tree in _TREES
                for name in names
            ),
            *(
                Row(f"Queues {tree}, {name}: takes, s", (tree, f"{name}, s"))
                for tree in _TREES
                for name in names
            ),
        ],
    )
