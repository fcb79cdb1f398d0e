"""The contenders: ways to run `/bin/true`, `WIDTH` at a time.

Each one imports its library only when it starts, so that the import counts in its own start-up time.
"""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

COMMAND = "/bin/true"
WIDTH = 4
PEERS = {"Dask": "distributed", "Ray": "ray"}  # Other schedulers, and the module that each needs.


class Runner(NamedTuple):
    """`one` runs one command, and `batch` runs many in the contender's fastest way. Both raise on failure."""

    one: Callable[[], Awaitable[object]]
    batch: Callable[[int], Awaitable[object]]


async def all_at_once(one: Callable[[], Awaitable[object]], jobs: int) -> None:
    await asyncio.gather(*(one() for _ in range(jobs)))


def _spawn_and_wait(jobs: int) -> None:
    for started in range(jobs + WIDTH):
        if started >= WIDTH and os.wait()[1] != 0:
            raise RuntimeError(f"{COMMAND} failed")
        if started < jobs:
            os.posix_spawn(COMMAND, [COMMAND], {})


@asynccontextmanager
async def _posix_spawn() -> AsyncIterator[Runner]:
    """Start and reap the commands in a loop that blocks, and do nothing else. This is the limit."""

    async def batch(jobs: int) -> None:
        _spawn_and_wait(jobs)

    yield Runner(partial(batch, 1), batch)


@asynccontextmanager
async def _bare_asyncio(output: int | None = None) -> AsyncIterator[Runner]:
    """Run commands with no scheduler. Without a pipe for their `output`, this is the baseline."""
    slots = asyncio.Semaphore(WIDTH)

    async def one() -> None:
        async with slots:
            process = await asyncio.create_subprocess_exec(COMMAND, stdout=output, stderr=output)
            if output is not None:
                await process.communicate()
            if await process.wait() != 0:
                raise RuntimeError(f"{COMMAND} failed")

    yield Runner(one, partial(all_at_once, one))


@asynccontextmanager
async def _aioyarn(**keywords: Any) -> AsyncIterator[Runner]:
    import aioyarn as ay

    async with ay.Cluster(vcores=WIDTH, **keywords) as cluster:

        async def one() -> None:
            (await cluster.run([COMMAND])).check()

        async def batch(jobs: int) -> None:
            async for result in cluster.map(itertools.repeat([COMMAND], jobs)):
                result.check()

        yield Runner(one, batch)


@asynccontextmanager
async def _aioyarn_with_state() -> AsyncIterator[Runner]:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        async with _aioyarn(state_dir=folder) as runner:
            yield runner


def contender(name: str) -> AbstractAsyncContextManager[Runner]:
    if name in PEERS:
        from bench import peers

        return peers.dask() if name == "Dask" else peers.ray()
    return _OWN[name]()


_OWN: dict[str, Callable[[], AbstractAsyncContextManager[Runner]]] = {
    "posix_spawn": _posix_spawn,
    "asyncio": _bare_asyncio,
    "asyncio, captured": partial(_bare_asyncio, asyncio.subprocess.PIPE),
    "aioyarn": _aioyarn,
    "aioyarn, TCP": partial(_aioyarn, transport="tcp"),
    "aioyarn, state_dir": _aioyarn_with_state,
}
