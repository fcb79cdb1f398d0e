"""Measures what container reuse gives a sweep, and what it costs another tenant who comes in mid-sweep."""

import asyncio
import itertools
import time
from statistics import median

import aioyarn as ay
from bench.contenders import COMMAND, WIDTH
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Skipped, Trial


async def measure(may_reuse: bool, arrivals: int, gap: int) -> Figures:
    queues = {"sweeps": ay.Queue(), "other": ay.Queue()}
    waits: list[float] = []

    async def arrive() -> None:
        started = time.perf_counter()
        (await cluster.run([COMMAND], queue="other", user="other")).check()
        waits.append(time.perf_counter() - started)

    async with ay.Cluster(vcores=WIDTH, queues=queues) as cluster, asyncio.TaskGroup() as tenants:
        tasks, done = (arrivals + 1) * gap, 0
        started = time.perf_counter()
        # A sweep whose tasks may not run twice never reuses its containers.
        async for result in cluster.map(itertools.repeat([COMMAND], tasks), queue="sweeps", rerun=may_reuse):
            result.check()
            if (done := done + 1) % gap == 0 and done < tasks:
                tenants.create_task(arrive())
        rate = tasks / (time.perf_counter() - started)
    return {"wait": 1000 * median(waits), "rate": rate}


def part(options: Options) -> Part:
    often, rarely = 60, options.scaled(400, least=70)
    arrivals = {often: options.scaled(20, least=1), rarely: options.scaled(5, least=1)}
    trials: dict[str, Trial | Skipped] = {}
    rows = []
    for gap, count in arrivals.items():
        own, other = f"with reuse, every {gap}", f"without, every {gap}"
        trials |= {own: trial(measure, True, count, gap), other: trial(measure, False, count, gap)}
        rows.append(Row(f"Every {gap} tasks: the other job, p50 ms", (own, "wait"), [(other, "wait")]))
        rows.append(Row(f"Every {gap} tasks: the sweep, tasks/s", (own, "rate"), [(other, "rate")]))
    about = f"A sweep of {COMMAND} fills the cluster, and another tenant runs one after every so many tasks."
    return Part(about, 3, trials, rows)
