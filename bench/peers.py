"""Dask and Ray, each with its best ordinary settings, and with all that reaches outside switched off.

The switches were checked against distributed 2026.11.0 and Ray 2.61.0, which the `bench` extra pins.
Read a newer version's defaults before moving a pin.
"""

import math
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.contenders import COMMAND, WIDTH, Runner
from bench.network import has_only_loopback

_LOOPBACK = "127.0.0.1"


def run_command(_: object = None) -> None:
    subprocess.run([COMMAND], check=True)


def _import_in_isolation(module: str) -> Any:
    if not has_only_loopback():
        raise RuntimeError(f"{module} may run only in a network namespace that has nothing but loopback")
    return import_module(module)


@asynccontextmanager
async def dask_client(processes: int = 0) -> AsyncIterator[Any]:
    """Run Dask with so many processes of one thread, or else with `WIDTH` threads in this process."""
    distributed = _import_in_isolation("distributed")
    # Otherwise Dask finds its address by routing to a public resolver, and serve HTTP on every interface.
    import_module("distributed.comm.inproc").global_manager._ip = _LOOPBACK
    server = import_module("distributed.node").ServerNode
    serve_http = server.start_http_server
    server.start_http_server = lambda node, routes, *_, **__: serve_http(node, routes, f"{_LOOPBACK}:0")
    import_module("dask").config.set(
        {
            "distributed.worker.profile.enabled": False,
            # Holding tasks back in its scheduler saves memory, and costs tasks this short a fifth more time.
            "distributed.scheduler.worker-saturation": math.inf,
        }
    )
    async with (
        distributed.LocalCluster(
            n_workers=processes or 1,
            threads_per_worker=1 if processes else WIDTH,
            processes=bool(processes),
            host=_LOOPBACK if processes else None,
            dashboard_address=None,
            asynchronous=True,
        ) as cluster,
        distributed.Client(cluster, asynchronous=True) as client,
    ):
        yield client


@asynccontextmanager
async def dask() -> AsyncIterator[Runner]:
    async with dask_client() as client:
        yield Runner(
            lambda: client.submit(run_command, pure=False),
            lambda jobs: client.gather(client.map(run_command, range(jobs), pure=False)),
        )


@contextmanager
def ray_library(cpus: int) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as home:
        # Unless this file names a provider, Ray asks three clouds' metadata services, whatever else is set.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        # Without the last variable, Ray replaces loopback by the address that routes to a public resolver.
        os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        library = _import_in_isolation("ray")
        with library.init(
            address="local",
            _node_ip_address=_LOOPBACK,
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},  # Ray would ask a metadata service to count these.
            include_dashboard=False,
            log_to_driver=False,
        ):
            yield library


@asynccontextmanager
async def ray() -> AsyncIterator[Runner]:
    """Run Ray. Its blocking `get` is used: the loop has nothing else to do, and it spares Ray a thread."""
    with ray_library(WIDTH) as library:
        task = library.remote(run_command)

        async def one() -> None:
            library.get(task.remote())

        async def batch(jobs: int) -> None:
            library.get([task.remote() for _ in range(jobs)])

        yield Runner(one, batch)
