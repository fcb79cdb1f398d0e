"""Builds the resource manager actor from its store, and waits for it to save, to drain or to step down."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import anyio

from aioyarn.actors.node import host as node_host
from aioyarn.actors.resource_manager.actor import Drain, Flush, RecoveredState, ResourceManager, StepDown
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.host_process import HostProcess
from aioyarn.actors.resource_manager.persistence.checks import check_whole, next_epoch
from aioyarn.actors.resource_manager.persistence.store import StateStore
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.config.cluster_settings import ClusterSettings
from aioyarn.protocols.errors import YarnError
from aioyarn.protocols.saved import SavedCluster
from aioyarn.protocols.tokens import Signer
from aioyarn.security.expiry import CertificateExpiry
from aioyarn.server.process_environment import os_user

if TYPE_CHECKING:
    from aioyarn.server.standby import HaCoordinator

_LEASE_CALL_SECONDS = 2  # A node that has not confirmed its longer lease by then may have to do without.


async def recover(system: ActorSystem, settings: ClusterSettings, store: StateStore) -> RecoveredState:
    """Open and read the store. With a shared store, this waits while another manager holds it."""
    rows = await store.open()
    if rows:
        await system.in_thread(partial(check_whole, rows, str(store)))
    fresh = SavedCluster(system.random_bytes(32), _unique_timestamp(system.clock.now()))
    return RecoveredState(store, rows, next_epoch(rows, fresh, settings.manager))


def build(
    system: ActorSystem,
    settings: ClusterSettings,
    state: RecoveredState,
    host: HostProcess,
    ha: "HaCoordinator | None",
    certificates: Sequence[CertificateExpiry],
    private_paths: tuple[str, ...],
) -> ResourceManager:
    """Construct the resource manager actor. Nobody can reach it yet."""
    store = state.store
    cluster = ClusterInfo(
        settings=settings.manager,
        signer=Signer(state.cluster.key),
        timestamp=state.cluster.timestamp,
        epoch=state.cluster.epoch,
        default_user=os_user(),
        is_durable=store.is_durable,
        store_name=type(store).__name__ if store.is_durable else "memory",
        config_file=None if settings.config is None else os.path.abspath(settings.config),
        certificates={each.role: each.expires_at.timestamp() for each in certificates},
        private_paths=private_paths,
        started_at=system.clock.now(),
    )
    make = ha.make_resource_manager if ha else ResourceManager
    return make(system, cluster, settings.queues, state, host)


async def flush(manager: ResourceManager) -> YarnError | None:
    """Wait until every change so far is saved. Return the store's error if that fails."""
    outcomes: asyncio.Queue[YarnError | None] = asyncio.Queue()
    manager.tell(Flush(outcomes.put_nowait))
    return await outcomes.get()


async def drain(manager: ResourceManager, disconnect_client: Callable[[], Awaitable[None]]) -> None:
    """End every container, and wait until they are gone and that is saved, or for a little past their grace.

    The manager is told before the cluster's own client disconnects. Otherwise it would take the disconnection
    for a cancellation of that client's jobs, which with a store should resume at the next start.
    """
    drained, seconds = asyncio.Event(), manager.longest_kill_grace() + node_host.DRAIN_SECONDS
    manager.tell(Drain(drained.set))
    await disconnect_client()
    with anyio.move_on_after(seconds):
        await drained.wait()
        await flush(manager)


async def step_down(manager: ResourceManager, lengthens_leases: bool, writes_ended: asyncio.Event) -> None:
    """Leave the containers to the next manager. Wait for `writes_ended`, which the caller may set too."""
    request = StepDown(writes_ended.set, lengthens_leases)
    manager.tell(request)
    with anyio.move_on_after(node_host.DRAIN_SECONDS):
        await writes_ended.wait()
    with anyio.move_on_after(_LEASE_CALL_SECONDS):
        for call in request.lease_calls:
            await call.settled()


_last_timestamp = 0
_timestamp_lock = threading.Lock()


def _unique_timestamp(now: float) -> int:
    """Return `now` in milliseconds, raised if another cluster of this process already has that timestamp.

    Application ids carry their cluster's timestamp, and two clusters may start in the same millisecond.
    """
    global _last_timestamp
    with _timestamp_lock:
        _last_timestamp = max(int(now * 1000), _last_timestamp + 1)
        return _last_timestamp
