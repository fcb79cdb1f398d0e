"""Serves application masters' calls to a node, as YARN's `ContainerManagementProtocol` does."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aioyarn.actors.fair_share import Holdings
from aioyarn.actors.node.status_updater import (
    NodeStatusUpdater,
)
from aioyarn.actors.rpc.connection import Call
from aioyarn.actors.rpc.local import LocalLink
from aioyarn.actors.runtime.actor import Actor
from aioyarn.protocols.errors import (
    AccessDenied,
    InvalidRequest,
    InvalidState,
    InvalidToken,
    NotFound,
)
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages import container as containers
from aioyarn.protocols.messages import master, node
from aioyarn.protocols.records import ContainerStatus
from aioyarn.protocols.states import ContainerState, ExitStatus
from aioyarn.protocols.tokens import ContainerClaims

MAX_ENDED_CONTAINERS = 10_000

# The command that a container gets for each request of a master that changes it.
_COMMANDS: dict[type, type[containers.ContainerCommand]] = {
    master.RestartContainer: containers.Restart,
    master.ReinitializeContainer: containers.Reinitialize,
    master.RollbackContainer: containers.RollBack,
    master.CommitContainer: containers.CommitReinitialization,
    master.PauseContainer: containers.PauseProcesses,
    master.ResumeContainer: containers.ResumeProcesses,
}
MASTER_REQUESTS = (
    master.StartContainer,
    master.StopContainer,
    master.GetContainerStatus,
    master.UpdateContainer,
    *_COMMANDS,
)
UNAUTHORIZED = "Unauthorized request to start container."


class LiveContainer(Struct):
    """The link to a container, and the masters' requests that it has yet to answer, by request id.

    One that `is_reused` was launched in a `ReuseGroup`.
    """

    link: LocalLink
    kill_grace: float
    opened_at: float
    is_reused: bool
    requests: dict[int, tuple[master.ContainerCall[Any], Call]] = {}


class MasterCalls:
    """Checks each call's token, and passes it to its container. It runs in the node manager's mailbox.

    The node manager keeps `live` up to date, and `launch` has it start a container.

    Attributes:
        ended: How masters' containers ended. The status is None for one that was taken back unstarted.
    """

    def __init__(
        self,
        manager: Actor,
        updater: NodeStatusUpdater,
        live: Mapping[ContainerId, LiveContainer],
        launch: Callable[[node.LaunchContainer], None],
    ) -> None:
        self.ended: dict[ContainerId, ContainerStatus | None] = {}
        self._ended_by_application = Holdings[ContainerId](MAX_ENDED_CONTAINERS)
        self._node = manager
        self._updater = updater
        self._containers = live
        self._launch = launch
        self._request_ids = count()

    def serve(self, request: master.ContainerCall[Any], call: Call) -> None:
        match request:
            case master.StartContainer():
                self._start(request, call)
            case master.StopContainer():
                self._stop(request, call)
            case master.GetContainerStatus():
                self._get_status(request, call)
            case master.UpdateContainer():
                self._update(request, call)
            case _:
                self._change(request, call)

    def pass_back(self, reply: containers.CommandAnswered | containers.CommandRefused) -> None:
        """Answer a request with the reply of the container that it was forwarded to."""
        _, call = self._containers[reply.container].requests.pop(reply.request_id)
        if isinstance(reply, containers.CommandRefused):
            call.fail(InvalidState(reply.reason))
        else:
            call.answer(reply.status)

    def remember_end(self, container: ContainerId, status: ContainerStatus | None) -> None:
        self.ended[container] = status
        self._ended_by_application.add(container, container.application_id)
        if len(self.ended) > MAX_ENDED_CONTAINERS:
            del self.ended[self._ended_by_application.pop()]

    def _start(self, request: master.StartContainer, call: Call) -> None:
        if self._updater.defer_while_session_is_unknown(request, call):
            return
        claims = self._verify_token(request.container, request.token, UNAUTHORIZED)
        if not _belongs_to_caller(request.container, call):
            raise InvalidToken(f"{UNAUTHORIZED} {request.container} belongs to another application.")
        _require_command(request.context)
        if claims.expires_at < self._node.system.clock.now() + self._updater.clock_offset:
            raise InvalidToken(f"{UNAUTHORIZED} The token of {request.container} is expired.")
        if claims.node_session != self._updater.session and request.container not in self._containers:
            raise InvalidToken(
                f"{UNAUTHORIZED} {request.container} was taken back when its node restarted or was lost."
            )
        launch = node.LaunchContainer(claims.container, claims.user, claims.resource, request.context)
        self._launch(
            replace(
                launch,
                version=claims.version,
                confinement=claims.confinement,
                queue_limits=claims.queue_limits,
            )
        )
        call.answer()

    def _stop(self, request: master.StopContainer, call: Call) -> None:
        if live := self._find(request, call, "stop"):
            diagnostics = "Container killed by the ApplicationMaster."
            live.link.tell(containers.Kill(ExitStatus.KILLED_BY_APPMASTER, diagnostics))
        call.answer()

    def _get_status(self, request: master.GetContainerStatus, call: Call) -> None:
        if self._find(request, call, "get status for"):
            self._forward(request, call, containers.ReportStatus)
        elif status := self.ended[request.container]:
            call.answer(status)
        else:
            raise _recently_stopped(request.container)

    def _update(self, request: master.UpdateContainer, call: Call) -> None:
        if not self._find(request, call, "update"):
            raise _recently_stopped(request.container)
        refusal = "Unauthorized request to update container."
        claims = self._verify_token(request.container, request.token, refusal)
        self._forward(request, call, containers.ChangeResource, claims.version, claims.resource)

    def _change(self, request: master.ContainerCall[None], call: Call) -> None:
        command = _COMMANDS[type(request)]
        if request.container not in self._containers and request.container not in self.ended:
            raise NotFound(f"Specified {request.container} does not exist!")
        if not self._find(request, call, "change"):
            raise InvalidState(
                containers.wrong_state(command.operation, request.container, ContainerState.DONE)
            )
        if isinstance(request, master.ReinitializeContainer):
            _require_command(request.context)
            self._forward(request, call, command, request.context, request.auto_commit)
        else:
            self._forward(request, call, command)

    def _forward(
        self,
        request: master.ContainerCall[Any],
        call: Call,
        command: Callable[..., containers.ContainerCommand],
        *fields: object,
    ) -> None:
        """Send a live container the `command` for a request, and keep the call until it replies."""
        live, request_id = self._containers[request.container], next(self._request_ids)
        live.link.tell(command(request_id, *fields))
        live.requests[request_id] = request, call

    def _find(self, request: master.ContainerCall[Any], call: Call, verb: str) -> LiveContainer | None:
        """Return the request's container, or None if it has ended. Raises `NotFound` or `AccessDenied`."""
        if request.container not in self._containers and request.container not in self.ended:
            raise NotFound(f"Container {request.container} is not handled by this NodeManager")
        if not _belongs_to_caller(request.container, call):
            raise AccessDenied(
                f"{call.peer.identity.application} attempted to {verb} "
                f"non-application container : {request.container}"
            )
        return self._containers.get(request.container)

    def _verify_token(self, container: ContainerId, token: str, refusal: str) -> ContainerClaims:
        """Return the claims of a container token, or raise an `InvalidToken` that begins with `refusal`."""
        assert self._updater.signer is not None
        try:
            claims = self._updater.signer.verify(token, ContainerClaims)
        except InvalidToken as error:
            if container.numbers[0] != self._updater.cluster_timestamp:
                refusal += f" Container {container} rejected as it is allocated by a previous RM."
            raise InvalidToken(f"{refusal} {error}") from None
        if claims.container != container:
            raise InvalidToken(f"{refusal} The token is for {claims.container}, not {container}.")
        return claims


def _belongs_to_caller(container: ContainerId, call: Call) -> bool:
    # The link to the resource manager has no identity, and may act on any container.
    return call.peer.identity is None or container.application_id == call.peer.identity.application


def _require_command(context: LaunchContext) -> None:
    if not context.command:
        raise InvalidRequest("The launch context has no command")


def _recently_stopped(container: ContainerId) -> NotFound:
    return NotFound(f"Container {container} was recently stopped on node manager.")
