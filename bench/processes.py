"""Measures real `/bin/true` processes: their rate, their latency, and the host's loop lag and memory."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from importlib.util import find_spec

import psutil

import aioyarn as ay
from bench.contenders import COMMAND, PEERS, WIDTH, Runner, all_at_once, contender
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Skipped, Target, Trial

_TICK_SECONDS = 0.001


def for_each(
    names: Iterable[str], options: Options, make: Callable[[str], Trial]
) -> dict[str, Trial | Skipped]:
    """Make a trial for each contender, or say why it cannot run here."""

    def unless_skipped(name: str) -> Trial | Skipped:
        if name in PEERS and options.without_peers:
            return Skipped(options.without_peers)
        if name in PEERS and find_spec(PEERS[name]) is None:
            return Skipped("it is not installed; `pip install '.[bench]'` adds it")
        return make(name)

    return {name: unless_skipped(name) for name in names}


async def _seconds(work: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await work()
    return time.perf_counter() - started


def _percentile_in_ms(seconds: list[float], percent: int) -> float:
    return 1000 * sorted(seconds)[(len(seconds) - 1) * percent // 100]


async def _callers_in_a_loop(runner: Runner, jobs: int) -> None:
    turns = iter(range(jobs))

    async def caller() -> None:
        for _ in turns:
            await runner.one()

    await all_at_once(caller, WIDTH)


async def measure_rates(name: str, jobs: int, measures: list[str]) -> Figures:
    async with contender(name) as runner:
        # Warm up: Ray starts its workers on demand, and Python adapts its bytecode.
        await runner.batch(jobs // 10)
        ways: dict[str, Callable[[], Awaitable[object]]] = {
            "batch": partial(runner.batch, jobs),
            "separate": partial(all_at_once, runner.one, jobs),
            "callers": partial(_callers_in_a_loop, runner, jobs),
        }
        figures = {}
        if "latency" in measures:  # This comes first, as Dask and Ray go on tidying up after a batch.
            times = [await _seconds(runner.one) for _ in range(jobs // 10)]
            figures = {"p50": _percentile_in_ms(times, 50), "p99": _percentile_in_ms(times, 99)}
        return figures | {way: jobs / await _seconds(work) for way, work in ways.items() if way in measures}


def rates(options: Options) -> Part:
    jobs = options.scaled(2000, least=20)
    measures = {
        "aioyarn, TCP": ["separate"],
        "posix_spawn": ["batch", "latency"],
        "asyncio, captured": ["batch", "latency"],
        "asyncio": ["batch", "latency"],
        "aioyarn": ["batch", "separate", "callers", "latency"],
        "aioyarn, state_dir": ["batch"],
        "Ray": ["batch", "latency"],
        "Dask": ["batch", "latency"],
    }
    sweep, baseline = ("aioyarn", "batch"), [("asyncio", "batch")]
    others = ("posix_spawn", "asyncio", "asyncio, captured", *PEERS)
    return Part(
        f"{COMMAND}, {WIDTH} at a time: {jobs:,} submitted at once for a rate, "
        f"and {jobs // 10:,} one after another for a job's time.",
        5,
        for_each(measures, options, lambda name: trial(measure_rates, name, jobs, measures[name])),
        [
            Row("cluster.map, tasks/s", sweep, baseline, Target("at least", 1)),
            Row("cluster.map, tasks/s", sweep, [("Ray", "batch")], Target("at least", 1.8)),
            Row("cluster.map, tasks/s", sweep, [("Dask", "batch")]),
            Row("cluster.map, tasks/s", sweep, [("asyncio, captured", "batch")]),
            Row("cluster.map, tasks/s", sweep, [("posix_spawn", "batch")]),
            Row(
                "cluster.map, state_dir, tasks/s",
                ("aioyarn, state_dir", "batch"),
                [sweep],
                Target("at least", 0.85),
            ),
            Row("cluster.run, jobs/s", ("aioyarn", "separate"), baseline, Target("at least", 0.85)),
            Row(
                "cluster.run over TCP, jobs/s",
                ("aioyarn, TCP", "separate"),
                baseline,
                Target("at least", 0.6),
            ),
            Row(f"cluster.run, {WIDTH} callers in a loop, jobs/s", ("aioyarn", "callers"), baseline),
            Row("One job, p50 ms", ("aioyarn", "p50"), [("asyncio", "p50")], Target("at most", 1.7)),
            Row("One job, p50 ms", ("aioyarn", "p50"), [("Ray", "p50")], Target("under", 1)),
            Row("One job, p99 ms", ("aioyarn", "p99"), [("Ray", "p99")], Target("under", 1)),
            *(Row(f"{name}: processes/s", (name, "batch")) for name in others),
            *(Row(f"{name}: one job, {each} ms", (name, each)) for each in ("p50", "p99") for name in others),
        ],
    )


async def measure_lag(name: str, jobs: int, heap_mib: int) -> Figures:
    heap = b"x" * (heap_mib * 2**20)
    async with contender(name) as runner:

        async def lag_during(work: Awaitable[object]) -> float:
            running, lags = asyncio.ensure_future(work), []
            while not running.done():
                lags.append(await _seconds(partial(asyncio.sleep, _TICK_SECONDS)) - _TICK_SECONDS)
            running.result()
            return _percentile_in_ms(lags, 99)

        await runner.batch(jobs // 10)
        figures = {"callers": await lag_during(_callers_in_a_loop(runner, jobs))}
        if name == "aioyarn":
            figures["batch"] = await lag_during(runner.batch(jobs))
    del heap
    return figures


def lag(options: Options) -> Part:
    jobs, heap = options.scaled(1000, least=20), options.scaled(2048)
    return Part(
        f"How late a 1 ms ticker wakes in a host that holds {heap:,} MiB, while {jobs:,} processes run "
        f"at the full rate: from a sweep, or from {WIDTH} callers in a loop.",
        3,
        {name: trial(measure_lag, name, jobs, heap) for name in ("asyncio", "aioyarn")},
        [
            Row("cluster.map, p99 ms", ("aioyarn", "batch"), target=Target("under", 5)),
            Row("cluster.run, p99 ms", ("aioyarn", "callers"), target=Target("under", 5)),
            Row("asyncio: p99 ms", ("asyncio", "callers")),
        ],
    )


async def measure_long_sweep(tasks: int) -> Figures:
    host, figures, done = psutil.Process(), {}, 0
    marks = {tasks // 4: "early", tasks: "end"}
    async with ay.Cluster(vcores=WIDTH) as cluster:
        async for result in cluster.map(itertools.repeat([COMMAND], tasks)):
            result.check()
            if (done := done + 1) in marks:
                figures[marks[done]] = sum(each.memory_info().rss for each in (host, *host.children())) / 1e6
    return figures


def long_sweep(options: Options) -> Part:
    tasks = options.scaled(12_000, least=20)
    return Part(
        f"The RSS of the host and the launcher along a sweep of {tasks:,} tasks.",
        1,
        {"sweep": trial(measure_long_sweep, tasks)},
        [
            Row(f"After {tasks // 4:,} tasks, MB", ("sweep", "early")),
            Row("At the end, MB", ("sweep", "end"), [("sweep", "early")]),
        ],
    )
