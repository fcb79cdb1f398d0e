"""The node managers of one process, with the launcher that they share."""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from aioyarn.actors.node import node_dirs
from aioyarn.actors.node.container.checkpoint import ContainerCheckpoint
from aioyarn.actors.node.disk_monitor import DiskChecked, DiskMonitor
from aioyarn.actors.node.launcher.handle import LauncherHandle
from aioyarn.actors.node.launcher.link import Adopt, LauncherLink
from aioyarn.actors.node.manager import NodeManager
from aioyarn.actors.node.status_updater import Keep, Leave, NodeRegistration
from aioyarn.actors.rpc.server import RpcServer
from aioyarn.actors.runtime.actor import Actor, ChildFailed, handles
from aioyarn.actors.runtime.log import Log
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.protocols.errors import ConfigError
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.messages.launcher import MarkReconciled, RenewLease
from aioyarn.protocols.messages.node import RegisterNode
from aioyarn.protocols.settings import NodeSettings
from aioyarn.protocols.version import VERSION

# How long a stop waits, on top of the kill grace, for nodes to report that their containers are gone.
# A stop that keeps them waits as long for those that still fetch their files.
DRAIN_SECONDS = 10

log = Log(__name__)


class NodeHost(Actor):
    """Creates and supervises the node managers of this process.

    `identity` lasts as long as the launcher's folder, and `start` counts the processes that have used it.
    """

    def __init__(
        self,
        system: ActorSystem,
        server: RpcServer,
        launcher: LauncherHandle,
        listeners: Sequence[object],
        identity: str,
        start: int,
    ) -> None:
        super().__init__(system, "node host")
        self._server = server
        self._launcher_handle = launcher
        self._launcher = LauncherLink(system, launcher)
        self._disk = DiskMonitor(self, launcher.folder, self._tell_nodes_of_disk)
        self._listeners = listeners
        self._identity = identity
        self._start = start
        self._nodes: dict[NodeManager, NodeRegistration] = {}
        self._recovered: dict[str, list[ContainerCheckpoint]] = {}
        self._reconciled: set[str] = set()

    async def start(self, names: Sequence[str]) -> None:
        """Start or find the launcher. End an earlier host's containers whose node is not in `names`."""
        checkpoints = [
            ContainerCheckpoint.unpacked(checkpoint) for checkpoint in await self._launcher.start()
        ]
        self._disk.start()
        for limitation in self._launcher.limitations:
            log.warning("this machine limits the launcher", cause=limitation.cause, effect=limitation.effect)
        self._recovered = {name: [] for name in names}
        # The other nodes' containers are about to be forgotten. A first start has had none to forget.
        self._reconciled = set(names if self._start == 1 else self._launcher.reconciled).intersection(names)
        self._launcher.tell(MarkReconciled(sorted(self._reconciled)))
        for checkpoint in checkpoints:
            if checkpoint.node in self._recovered:
                self._recovered[checkpoint.node].append(checkpoint)
            else:
                self._launcher.tell(Adopt(checkpoint.launch.container, None))
        if self._launcher_handle.is_durable:
            await self.system.in_thread(
                partial(node_dirs.delete_unused, self._launcher_handle.folder, checkpoints)
            )

    async def add_node(
        self,
        node_id: NodeId,
        address: str,
        settings: NodeSettings,
        *,
        manager: str,
        token: str,
        in_process: bool,
        private_paths: tuple[str, ...],
        orphan_timeout: float = math.inf,
        manager_is_durable: bool = False,
    ) -> NodeRegistration:
        """Start a node that masters reach at `address`, and return once it has registered with `manager`."""
        request = RegisterNode(node_id, address, settings, in_process, VERSION, self._identity)
        is_durable = self._launcher_handle.is_durable
        request = replace(
            request,
            is_durable=is_durable,
            private_paths=private_paths,
            lists_all_started=node_id.host in self._reconciled,
            # A listener would hear of each queued container that is withdrawn, which no task has run in.
            takes_queued=not self._listeners,
        )
        registration = NodeRegistration(
            manager, token, request, self._start, orphan_timeout, manager_is_durable
        )
        node = NodeManager(
            self,
            registration,
            await self._make_dirs(node_id.host, in_process),
            self._launcher,
            self._listeners,
            self._disk,
        )
        self._nodes[node] = registration
        self._server.serve(node_id, node.authenticate)
        await registration.settled.wait()
        if registration.failure is not None:
            raise registration.failure
        self._reconciled.add(node_id.host)
        if is_durable and not self._recovered:  # It was the last node to start.
            self._launcher.tell(MarkReconciled(sorted(self._reconciled)))
        return registration

    def _tell_nodes_of_disk(self) -> None:
        for node in self._nodes:
            node.tell(DiskChecked())

    async def _make_dirs(self, name: str, in_process: bool) -> node_dirs.NodeDirs:
        folder, checkpoints = self._launcher_handle.folder, self._recovered.pop(name)
        if not self._launcher_handle.is_durable:
            return node_dirs.temporary(folder, name)
        try:
            return await self.system.in_thread(
                partial(node_dirs.durable, folder, name, self._start, checkpoints, in_process)
            )
        except OSError as error:
            raise ConfigError(f"Cannot use {folder}: {error}") from None

    async def leave(self) -> None:
        """Stop every node. Return when each has ended its containers, and has reported that if it can."""
        grace = max((node.longest_kill_grace for node in self._nodes), default=0)
        for node in self._nodes:
            node.tell(Leave())
        with anyio.move_on_after(grace + DRAIN_SECONDS):
            for registration in self._nodes.values():
                await registration.stopped.wait()
                if registration.last_link is not None:
                    await registration.last_link.finished()
        # Long logs may take longer than that. A node gives up by itself if the manager stops reading them.
        for node, registration in self._nodes.items():
            if node.is_handing_over and not node.stopped:
                await registration.stopped.wait()

    async def keep(self, close_server: Callable[[], Awaitable[None]], lease: float | None = None) -> None:
        """Stop every node, and leave the containers to the next host.

        `close_server` comes first, so that no master is told of a change that the launcher never hears of.
        A manager gives the `lease` of its own nodes, since one that has only just joined has the usual one.
        """
        for registration in self._nodes.values():
            registration.is_keeping = True
        await close_server()
        keeps = {node: Keep() for node in self._nodes if not node.stopped}
        for node, keep in keeps.items():
            node.tell(keep)
        with anyio.move_on_after(DRAIN_SECONDS):
            for keep in keeps.values():
                await keep.is_ready.wait()
        if lease is not None:
            self._launcher.tell(RenewLease(math.inf, lease))
        await self._launcher.detach()

    @handles(ChildFailed)
    def child_failed(self, failure: ChildFailed) -> None:
        """Let a node fail alone. Its link has closed, so the resource manager will declare it lost."""
