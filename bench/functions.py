"""Measures Python functions beside the standard pool, Dask and Ray, each with a process for each core."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import median
from typing import Any

from bench.contenders import PEERS
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Skipped, Target
from bench.processes import for_each

CORES = len(os.sched_getaffinity(0))
FITS = 8
_POOL = "ProcessPoolExecutor"
_WARM_CALLS = 20

# Calls a function with each item, and returns the values.
Mapper = Callable[[Callable[[int], Any], Sequence[int]], Awaitable[list[Any]]]


def increment(number: int) -> int:
    return number + 1


def fit(trees: int) -> float:
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    samples, labels = make_classification(n_samples=50 * trees + 100, random_state=0)
    return float(RandomForestClassifier(trees, random_state=0).fit(samples, labels).score(samples, labels))


def _mapper_of(pool: Executor) -> Mapper:
    return lambda function, items: asyncio.to_thread(lambda: list(pool.map(function, items)))


@asynccontextmanager
async def _mapper(name: str) -> AsyncIterator[Mapper]:
    import aioyarn as ay
    from bench import peers

    if name == _POOL:
        with ProcessPoolExecutor(CORES) as pool:
            yield _mapper_of(pool)
    elif name == "executor":
        async with ay.Cluster(vcores=CORES) as cluster, cluster.executor() as executor:
            yield _mapper_of(executor)
    elif name == "cluster.map":
        async with ay.Cluster(vcores=CORES) as cluster:

            async def sweep(function: Callable[[int], Any], items: Sequence[int]) -> list[Any]:
                return [each.value async for each in cluster.map(partial(function, item) for item in items)]

            yield sweep
    elif name == "Dask":
        async with peers.dask_client(processes=CORES) as client:
            yield lambda function, items: client.gather(client.map(function, items, pure=False))
    else:
        with peers.ray_library(CORES) as ray:

            async def tasks(function: Callable[[int], Any], items: Sequence[int]) -> list[Any]:
                return list(ray.get([task.remote(item) for task in [ray.remote(function)] for item in items]))

            yield tasks


async def _seconds(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def measure_rate(name: str, calls: int) -> Figures:
    async with _mapper(name) as call_each:
        if sorted(await call_each(increment, range(calls // 10))) != list(range(1, calls // 10 + 1)):
            raise RuntimeError(f"{name} has returned wrong values")
        return {"rate": calls / await _seconds(call_each(increment, range(calls)))}


async def measure_fits(name: str, trees: int, is_imported: bool) -> Figures:
    if is_imported:
        import_module("sklearn.ensemble")
    async with _mapper(name) as call_each:
        return {"seconds": await _seconds(call_each(fit, [trees] * FITS))}


async def measure_warmth() -> Figures:
    import aioyarn as ay

    async with ay.Cluster(vcores=CORES) as cluster:
        cold = await _seconds(cluster.call(fit, 1))
        warm = median([await _seconds(cluster.call(fit, 1)) for _ in range(_WARM_CALLS)])
    async with ay.Cluster(vcores=CORES) as cluster:
        trivial = median([await _seconds(cluster.call(increment, 1)) for _ in range(10 * _WARM_CALLS)])
    return {"cold": 1000 * cold, "warm": 1000 * warm, "trivial": 1000 * trivial}


def part(options: Options) -> Part:
    calls, trees = options.scaled(20_000, least=100), options.scaled(100)
    names = (_POOL, "executor", "cluster.map", *PEERS)
    # The others take a process or a scheduler's round for each call, and get a tenth as many.
    rates = for_each(
        names, options, lambda name: trial(measure_rate, name, calls // (1 if name in names[:2] else 10))
    )
    fits = for_each(names, options, lambda name: trial(measure_fits, name, trees, False))
    with_sklearn = {f"{name}, fits": each for name, each in fits.items()} | {
        f"{_POOL}, forked after the import": trial(measure_fits, _POOL, trees, True),
        "call": trial(measure_warmth),
    }
    if find_spec("sklearn") is None:
        with_sklearn = dict.fromkeys(with_sklearn, Skipped("`pip install '.[bench]'` adds scikit-learn"))
    pool_rate, pool_fits = [(_POOL, "rate")], [(f"{_POOL}, fits", "seconds")]
    return Part(
        f"Python functions in {CORES} processes: {calls:,} trivial calls, and {FITS} fits of a random "
        f"forest of {trees} trees, with their imports.",
        3,
        rates | with_sklearn,
        [
            Row("executor().map, calls/s", ("executor", "rate"), pool_rate, Target("at least", 1)),
            *(Row(f"{name}: calls/s", (name, "rate"), pool_rate) for name in names[2:]),
            Row("A trivial call, p50 ms", ("call", "trivial")),
            Row(
                "The first call with scikit-learn, ms",
                ("call", "cold"),
                [("call", "warm")],
                Target("at least", 15),
            ),
            *(
                Row(
                    f"{name}: {FITS} fits, s",
                    (f"{name}, fits", "seconds"),
                    pool_fits,
                    None if name in PEERS else Target("at most", 1.1),
                )
                for name in names[1:]
            ),
            Row(
                f"{_POOL}, forked after the import: {FITS} fits, s",
                (f"{_POOL}, forked after the import", "seconds"),
                pool_fits,
            ),
        ],
    )
