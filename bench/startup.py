"""Measures the time from a new interpreter to the first result, and each contender's cost when idle."""

import contextlib
import time
from functools import partial
from pathlib import Path

import psutil

from bench.contenders import PEERS
from bench.interpreters import first_line, interpreter
from bench.parts import Figures, Options, Part, Row, Target
from bench.processes import for_each


def _nanoseconds_by_thread(processes: list[psutil.Process]) -> dict[Path, int]:
    """Read each thread's CPU time from the kernel's scheduler. `cpu_times` counts in too coarse ticks."""
    used = {}
    for process in processes:
        for thread in Path(f"/proc/{process.pid}/task").glob("*"):
            with contextlib.suppress(OSError):  # The thread has just ended.
                used[thread] = int((thread / "schedstat").read_text().split()[0])
    return used


def measure(name: str, idle_seconds: float) -> Figures:
    started = time.perf_counter()
    with interpreter("-m", "bench.idle", name) as idler:
        first_line(idler)
        seconds = time.perf_counter() - started
        time.sleep(idle_seconds / 3)  # Let any work that is left from the start finish.
        host = psutil.Process(idler.pid)
        processes = [host, *host.children(recursive=True)]
        before = _nanoseconds_by_thread(processes)
        time.sleep(idle_seconds)
        used = sum(now - before.get(thread, 0) for thread, now in _nanoseconds_by_thread(processes).items())
        pss = 0
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                pss += process.memory_full_info().pss
    return {"seconds": seconds, "pss": pss / 1e6, "cpu": used / 1e7 / idle_seconds}


def part(options: Options) -> Part:
    idle_seconds, others = 1.5 * options.scale, ("asyncio", *PEERS)
    titles = {"seconds": "first result, s", "pss": "idle PSS, MB", "cpu": "idle CPU, % of a core"}
    return Part(
        f"A new interpreter runs one job. It and its descendants are then watched for {idle_seconds:g} s.",
        3,
        for_each(("asyncio", "aioyarn", *PEERS), options, lambda name: partial(measure, name, idle_seconds)),
        [
            Row("First result, s", ("aioyarn", "seconds"), [("Dask", "seconds")], Target("at most", 0.4)),
            Row("Idle PSS, MB", ("aioyarn", "pss"), [("Dask", "pss")], Target("under", 1)),
            Row("Idle CPU, % of a core", ("aioyarn", "cpu"), target=Target("under", 0.5)),
            *(Row(f"{name}: {title}", (name, figure)) for figure, title in titles.items() for name in others),
        ],
    )
