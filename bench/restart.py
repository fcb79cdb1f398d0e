"""How long a restart with many waiting jobs takes, and how long that and `jobs()` hold the event loop."""

import asyncio
import contextlib
import gc
import tempfile
import time
from collections.abc import AsyncIterator
from functools import partial

import aioyarn as ay
from bench.contenders import COMMAND
from bench.interpreters import trial
from bench.parts import Figures, Options, Part, Row, Target

USERS = 10
_SUBMITTED_TOGETHER = 500
_TICK_SECONDS = 0.001
_OLDEST_GENERATION = 2


class _FullCollections:
    """Times the garbage collector's full collections, once it is in `gc.callbacks`."""

    def __init__(self) -> None:
        self.longest = self._finished = 0.0
        self._started: float | None = None

    def __call__(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            self._started = time.perf_counter()
        else:
            took = self.seconds - self._finished
            self._finished, self._started = self._finished + took, None
            self.longest = max(self.longest, took)

    @property
    def seconds(self) -> float:
        """Their total time. Another thread may lose the GIL before it has reported the end of one."""
        return self._finished + (0 if self._started is None else time.perf_counter() - self._started)


@contextlib.asynccontextmanager
async def watching(figures: Figures, name: str) -> AsyncIterator[None]:
    """Add the block's time to `figures`, with the loop's longest hold and the full collections apart."""
    collections, longest, is_done = _FullCollections(), 0.0, False

    async def tick() -> None:
        nonlocal longest
        while not is_done:
            before = time.perf_counter() - collections.seconds
            await asyncio.sleep(_TICK_SECONDS)
            longest = max(longest, time.perf_counter() - collections.seconds - before - _TICK_SECONDS)

    gc.callbacks.append(collections)
    ticker, started = asyncio.create_task(tick()), time.perf_counter()
    await asyncio.sleep(0)
    try:
        yield
    finally:
        is_done = True
        await ticker
        gc.callbacks.remove(collections)
    figures[f"{name}, s"], figures[f"{name}, hold"] = time.perf_counter() - started, 1000 * longest
    figures[f"{name}, collecting"] = collections.seconds
    figures[f"{name}, collection"] = 1000 * collections.longest


async def fill(folder: str, count: int) -> Figures:
    async with ay.Cluster(nodes=0, state_dir=folder) as cluster:
        for first in range(0, count, _SUBMITTED_TOGETHER):
            numbers = range(first, min(count, first + _SUBMITTED_TOGETHER))
            await asyncio.gather(*(cluster.submit([COMMAND], user=f"user-{n % USERS}") for n in numbers))
    return {}


async def restart(folder: str, count: int) -> Figures:
    figures: Figures = {}
    async with ay.Cluster(nodes=0):  # Load all the code first.
        pass
    async with contextlib.AsyncExitStack() as stack:
        async with watching(figures, "restart"):
            cluster = await stack.enter_async_context(ay.Cluster(nodes=0, state_dir=folder))
            await cluster.queues()  # The scheduler answers this only once it has all the jobs.
        async with watching(figures, "jobs"):
            jobs = await cluster.jobs()
    if len(jobs) != count:
        raise RuntimeError(f"{len(jobs)} of {count} jobs are left")
    return figures


def measure(count: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        trial(fill, folder, count)()
        return trial(restart, folder, count)()


def part(options: Options) -> Part:
    count, short = options.scaled(100_000, least=10), Target("at most", 50)
    rows = []
    for name, title in (("restart", "The restart"), ("jobs", "`jobs()`")):
        rows += [
            Row(f"{title}: takes, s", ("restart", f"{name}, s")),
            Row(f"{title}: full garbage collections in that, s", ("restart", f"{name}, collecting")),
            Row(f"{title}: hold, ms", ("restart", f"{name}, hold"), target=short),
            Row(f"{title}: longest full garbage collection, ms", ("restart", f"{name}, collection")),
        ]
    return Part(
        f"A cluster with no node starts again on a state directory with {count:,} waiting jobs, and lists "
        "them. A hold is the longest that a 1 ms ticker in its loop was kept waiting, less any full garbage "
        "collection.",
        1,
        {"restart": partial(measure, count)},
        rows,
    )
