"""What a stop in good order does: it ends every container, or gives them time to wait for the next start."""

from aioyarn.actors.resource_manager.core.events import Caller
from aioyarn.actors.resource_manager.core.handlers.containers import ContainerTracker
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_container import KILLED_BY_RM
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import AskNodeToDiscard, Drained, Outbox, Reply
from aioyarn.protocols.errors import InvalidState
from aioyarn.protocols.messages.node import DiscardOutput
from aioyarn.protocols.saved import CLUSTER
from aioyarn.protocols.states import ExitStatus


class Shutdown:
    def __init__(
        self, outbox: Outbox, applications: Applications, nodes: Nodes, containers: ContainerTracker
    ) -> None:
        self._outbox = outbox
        self._applications = applications
        self._nodes = nodes
        self._containers = containers
        self._waits_for_containers = False
        self._discards: list[DiscardOutput] = []

    # Keeping the containers.

    def grant_long_lease(self, caller: Caller) -> None:
        """Let the containers of a node that is restarting wait for it."""
        node = self._nodes.by_connection.get(caller.connection)
        if node is None or node.connection is None or node.in_process:
            raise InvalidState("Only a registered node that holds a lease can ask for a longer one")
        node.lengthen_lease(self._applications.cluster.settings.long_lease)
        self._outbox.add(Reply(caller, node.lease, CLUSTER, fails_unsaved=True))

    def lengthen_all_leases(self) -> None:
        """Save that the next resource manager must wait longer for the nodes that are connected now."""
        for node in self._nodes.by_connection.values():
            if node.connection is not None and not node.in_process:
                node.lengthen_lease(self._applications.cluster.settings.long_lease)

    # Ending them.

    def begin(self) -> None:
        """Kill the containers of connected nodes. Any other node kills its own when its lease expires."""
        self._applications.is_stopping = self._waits_for_containers = True
        for node in self._nodes.by_connection.values():
            # Newest first, or a queued container would start as soon as an older one is killed.
            for container in reversed(node.containers.values()):
                container.kill(ExitStatus.ABORTED, f"{KILLED_BY_RM}. The cluster is stopping.")
        self.check()

    def check(self) -> None:
        """Go on to the last step if a shutdown is waiting, and no connected node has a container left."""
        if not self._waits_for_containers:
            return
        nodes = self._nodes.by_connection.values()
        if any(node.connection is not None and node.containers for node in nodes):
            return
        self._waits_for_containers = False
        for node in nodes:
            self._containers.acknowledge(node)
        if not self._applications.cluster.is_durable:  # With a store, the jobs resume and need their folders.
            self._discards = [
                DiscardOutput(folder, application.present_confinement)
                for application in self._applications.live
                if (folder := application.master.work_folder)
            ]
        self.discard_next_folder()

    def discard_next_folder(self) -> None:
        """Have a node delete the work folder of one unfinished map/reduce job, or finish if none is left."""
        while self._discards:
            request = self._discards.pop()
            if (connection := self._nodes.any_connection(request.confinement)) is not None:
                self._outbox.add(AskNodeToDiscard(connection, request))
                return
        self._outbox.add(Drained())
