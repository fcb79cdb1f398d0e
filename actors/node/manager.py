"""The node manager actor: it starts container actors, and reports to the resource manager."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from aioyarn.actors.bus import ListenerBus
from aioyarn.actors.node.container.actor import ContainerActor
from aioyarn.actors.node.container.checkpoint import ContainerCheckpoint
from aioyarn.actors.node.container.environment import node_environment
from aioyarn.actors.node.devices import VISIBLE_GPUS, Devices
from aioyarn.actors.node.disk_monitor import DiskChecked, DiskMonitor
from aioyarn.actors.node.localization.localizer import Localizer
from aioyarn.actors.node.logs import Logs
from aioyarn.actors.node.master_calls import MASTER_REQUESTS, UNAUTHORIZED, LiveContainer, MasterCalls
from aioyarn.actors.node.node_dirs import NodeDirs
from aioyarn.actors.node.node_health import NodeHealth
from aioyarn.actors.node.output_commits import OutputCommits
from aioyarn.actors.node.ports import ReplicaPorts
from aioyarn.actors.node.reporter import Reporter
from aioyarn.actors.node.status_updater import (
    AbortContainers,
    Keep,
    Leave,
    NodeRegistration,
    NodeStatusUpdater,
)
from aioyarn.actors.rpc.connection import Call, ConnectionGrant
from aioyarn.actors.rpc.dial import dial_any
from aioyarn.actors.rpc.local import LocalLink
from aioyarn.actors.runtime.actor import Actor, ChildFailed, Ref, handles
from aioyarn.protocols.addresses import alternatives
from aioyarn.protocols.codec import copy_through_msgpack
from aioyarn.protocols.errors import (
    InvalidState,
    InvalidToken,
    Unreachable,
    YarnError,
)
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.messages import client, launcher, master, node
from aioyarn.protocols.messages import container as containers
from aioyarn.protocols.records import ContainerEnded, ContainerStatus
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.states import ContainerState, ExitStatus
from aioyarn.protocols.stdin import StdinProgress
from aioyarn.protocols.tokens import NodeClaims

_STOP_CHECK_SECONDS = 0.05


class NodeManager(Actor):
    """One node. It supervises its containers and its localizer. The launcher belongs to the `NodeHost`."""

    def __init__(
        self,
        supervisor: Actor,
        registration: NodeRegistration,
        dirs: NodeDirs,
        launcher_link: Ref,
        listeners: Sequence[object],
        disk: DiskMonitor,
    ) -> None:
        node_id, settings = registration.request.node, registration.request.settings
        super().__init__(supervisor.system, f"node manager {node_id}", supervisor)
        self._id = node_id
        self._config = containers.NodeConfig(
            node_id,
            dirs.folder,
            dirs.is_durable,
            node_environment(with_gpu_masks=not settings.gpu_variables),
            settings.max_log_size * MIB,
            settings.kill_grace,
            settings.memory * MIB,
        )
        self._launcher = launcher_link
        self._reporter = Reporter()
        self._updater = NodeStatusUpdater(self, registration, self._reporter, launcher_link)
        self._registration = registration
        self._health = NodeHealth(node_id.host, disk, self._reporter)
        self._is_leaving = False
        self._commits = OutputCommits(self, node_id.host)
        self._keep: Keep | None = None
        self._containers: dict[ContainerId, LiveContainer] = {}
        self._masters = MasterCalls(self, self._updater, self._containers, self._start)
        self._ports = ReplicaPorts()
        self._stdin_writes: dict[str, Call] = {}  # By container, the one that the launcher has.
        self._gpus = Devices(settings.gpus, settings.gpu_variables)
        dial_manager = partial(
            dial_any,
            self.system,
            alternatives(registration.manager),
            registration.token,
            node.RESOURCE_MANAGER,
        )
        self._localizer: Ref = Localizer(self, dirs.cache_folder, settings.cache_budget * MIB, dial_manager)
        self._logs = Logs(
            self,
            launcher_link,
            dirs.log_folder,
            settings.log_budget * MIB,
            registration.request.in_process,
            self._updater.flush,
        )
        self._bus = ListenerBus(listeners) if listeners else None
        if self._bus is not None:
            self._bus.init(node_id)
        for checkpoint in dirs.containers:
            self._recover(checkpoint)
        self._logs.recover(dirs.logs)
        self._health.report()

    def authenticate(self, token: str) -> ConnectionGrant:
        """Accept a connection from a master that holds an NM token for this node."""
        signer = self._updater.signer
        if signer is None:
            raise Unreachable(f"{self._id} has not joined a cluster yet")
        return ConnectionGrant(self, (master.ContainerCall,), signer.verify(token, NodeClaims))

    # From the resource manager.

    @handles(node.LaunchContainer)
    def _launch(self, launch: node.LaunchContainer, _: Call) -> None:
        if not self._is_leaving and (refusal := self._health.refusal_of(launch.container)):
            self._report_end(refusal)
            return
        try:
            self._start(launch)
        except YarnError as error:
            self._report_end(ContainerEnded(launch.container, ExitStatus.ABORTED, str(error)))

    @handles(node.KillContainer)
    def _kill(self, message: node.KillContainer, _: Call) -> None:
        container = message.container
        if live := self._containers.get(container):
            live.link.tell(containers.Kill(message.exit_status, message.diagnostics))
        elif container not in self._masters.ended and not self._reporter.has_unsaved_end(container):
            self._masters.remember_end(container, None)  # So that its token can no longer start it.
            self._report_end(ContainerEnded(container, message.exit_status, message.diagnostics))

    @handles(node.ReservePort)
    def _reserve_port(self, request: node.ReservePort, call: Call) -> None:
        if request.container in self._masters.ended:  # A kill may overtake this request.
            raise InvalidState(f"{request.container} has ended")
        call.answer(self._ports.reserve(request.container))

    @handles(node.WriteToContainer)
    def _write_stdin(self, request: node.WriteToContainer, call: Call) -> None:
        if (live := self._containers.get(request.container)) is None:
            call.answer(StdinProgress("away"))  # Its launch or its end is on the way.
            return
        self._answer_write(launcher.InputTaken(request.container, StdinProgress("away")))
        self._stdin_writes[request.container] = call
        live.link.tell(launcher.WriteInput(request.container, request.piece))

    @handles(launcher.InputTaken)
    def _answer_write(self, message: launcher.InputTaken) -> None:
        if call := self._stdin_writes.pop(message.container, None):
            call.answer(message.progress)

    @handles(node.HidePaths)
    def _hide_paths(self, message: node.HidePaths, _: Call) -> None:
        self._updater.hide(message.paths)

    @handles(node.ExtendLease)
    def _extend_lease(self, request: node.ExtendLease, call: Call) -> None:
        self._updater.extend_lease(request.seconds)
        call.answer()

    @handles(node.AllowPeers, node.SetLifetime, node.WithdrawQueued)
    def _pass_on(self, message: node.AllowPeers | node.SetLifetime | node.WithdrawQueued, _: Call) -> None:
        if live := self._containers.get(message.container):
            live.link.tell(message)

    @handles(node.EndsSaved)
    def _forget_ends(self, message: node.EndsSaved, _: Call) -> None:
        self._reporter.forget(message.containers)
        self._logs.acknowledged(message.containers, message.has_logs)
        if self._config.is_durable:
            self._launcher.tell(launcher.DropCheckpoints(list(message.containers)))

    @handles(node.ApplicationEnded)
    def _application_ended(self, message: node.ApplicationEnded, _: Call) -> None:
        self._localizer.tell(message)

    @handles(client.ReadLog)
    def _read_log(self, request: client.ReadLog, call: Call) -> None:
        self._logs.read(request, call)

    @handles(client.ListLogs)
    def _list_logs(self, request: client.ListLogs, call: Call) -> None:
        self._logs.list_files(request, call)

    @handles(client.AwaitOutput)
    def _await_output(self, request: client.AwaitOutput, call: Call) -> None:
        self._logs.follow(request, call)

    @handles(node.CommitOutput, node.DiscardOutput)
    def _commit_or_discard_output(self, request: node.CommitOutput | node.DiscardOutput, call: Call) -> None:
        self._commits.carry_out(request, self._with_hidden(request.confinement), call)

    @handles(DiskChecked)
    def _disk_checked(self, message: DiskChecked) -> None:
        self._health.report()
        self._updater.flush_soon()
        if self._health.problem:
            self._logs.make_room()
            self._localizer.tell(message)

    # Stopping.

    @handles(Leave, node.ShutDownNode)
    def _leave(self, _: object, __: Call | None = None) -> None:
        self._is_leaving = True
        self._updater.leave()
        self._abort_containers(AbortContainers(f"{self._id.host} is shutting down"))
        if not self._containers:
            self._stop_once_done(self.system.clock.now())

    @property
    def is_handing_over(self) -> bool:
        """Whether the node is stopping, and only waits for the manager to gather logs or for a commit."""
        return self._is_leaving and not self._containers

    def _stop_once_done(self, emptied_at: float) -> None:
        link = self._registration.last_link
        if (
            link is not None
            and link.closed is None
            and (self._commits.under_way or self._logs.is_being_gathered(emptied_at))
        ):
            self.after(_STOP_CHECK_SECONDS, partial(self._stop_once_done, emptied_at))
        else:
            self.stop()

    @property
    def longest_kill_grace(self) -> float:
        return max([self._config.kill_grace, *(live.kill_grace for live in self._containers.values())])

    @handles(Keep)
    def _prepare_to_keep(self, keep: Keep) -> None:
        self._keep = keep
        self._updater.announce_restart(partial(keep.settled, None))
        for container, live in self._containers.items():
            keep.wait_for(container)
            live.link.tell(containers.Settle())

    @handles(containers.Settled)
    def _settled(self, message: containers.Settled) -> None:
        if self._keep is not None:
            self._keep.settled(message.container)

    @handles(AbortContainers)
    def _abort_containers(self, message: AbortContainers) -> None:
        self._ports.release_all(but=self._containers)
        for live in self._containers.values():
            live.link.tell(containers.Kill(ExitStatus.ABORTED, f"{node.LOST_NODE}: {message.reason}"))

    def failed(self, error: Exception) -> None:
        self._updater.fail(Unreachable(f"The {self.name} failed: {error!r}"))

    def on_stop(self) -> None:
        self._ports.release_all()
        for live in self._containers.values():
            for request, call in live.requests.values():
                self.undelivered(request, call)
        self._updater.close(is_empty=not self._containers)

    # Starting a container.

    def _start(self, launch: node.LaunchContainer) -> None:
        container = launch.container
        if container in self._containers:
            raise InvalidState(f"Container {container} already is running on this node!!")
        if container in self._masters.ended:
            raise InvalidToken(f"{UNAUTHORIZED} The token of {container} was used before, or taken back.")
        if self._is_leaving:
            raise InvalidState(f"{node.LOST_NODE}: {self._id.host} is shutting down")
        if gpu_variables := self._gpus.take(container, launch.resource.gpus):
            launch = replace(launch, variables=launch.variables | gpu_variables)
        if launch.confinement is not None:
            launch = replace(launch, confinement=self._with_hidden(launch.confinement))
        self._open(launch)

    def _with_hidden(self, confinement: Confinement | None) -> Confinement | None:
        return confinement and replace(confinement, hidden=self._updater.private_paths)

    def _recover(self, checkpoint: ContainerCheckpoint) -> None:
        launch = checkpoint.launch
        self._gpus.hold(launch.container, launch.variables.get(VISIBLE_GPUS, "").split(","))
        self._open(launch, checkpoint.packed())
        # A SCHEDULED container enters RUNNING by itself, when the launcher replays its `Spawned`.
        # A queued one may have been killed before its turn, and its end then shows that it never ran.
        was_queued = launch.reuse is not None and launch.reuse.must_wait
        if checkpoint.machine.state is not ContainerState.SCHEDULED and not was_queued:
            self._reporter.entered(launch.container, [ContainerState.RUNNING])

    def _open(self, launch: node.LaunchContainer, checkpoint: bytes | None = None) -> None:
        log_prefix = self._logs.open(launch.container, launch.user, has_folder=launch.job is None)
        # This message goes to the constructor and not through the link, so it is encoded here.
        opening = copy_through_msgpack(containers.OpenContainer(self._config, launch, log_prefix, checkpoint))
        actor = ContainerActor(self, opening, self._launcher, self._localizer, self._bus)
        own_grace = (launch.job and launch.job.kill_grace) or 0
        self._containers[launch.container] = LiveContainer(
            LocalLink(actor), own_grace, self.system.clock.now(), launch.reuse is not None
        )
        self._reporter.opened(launch.container)

    # From containers.

    @handles(containers.StatesEntered)
    def _states_entered(self, message: containers.StatesEntered) -> None:
        self._reporter.entered(message.container, message.states)
        self._updater.flush_soon()

    @handles(node.Health)
    def _health_changed(self, health: node.Health) -> None:
        self._reporter.health_changed(health)
        self._updater.send(health)

    @handles(launcher.MemoryUsed)
    def _memory_used(self, message: launcher.MemoryUsed) -> None:
        self._reporter.memory_changed(ContainerId(message.container), message.mib)
        self._updater.flush_soon()

    @handles(launcher.UsageSoFar)
    def _usage_changed(self, message: launcher.UsageSoFar) -> None:
        self._reporter.usage_changed(ContainerId(message.container), message.measured)
        self._updater.flush_soon()

    @handles(launcher.OutputWritten)
    def _output_written(self, message: launcher.OutputWritten) -> None:
        self._logs.wake_followers(message.container)

    @handles(launcher.OutputTruncated)
    def _output_truncated(self, message: launcher.OutputTruncated) -> None:
        self._logs.mark_truncated(message.container, message.stream, message.is_lost)

    @handles(containers.ContainerFinished)
    def _container_finished(self, finished: containers.ContainerFinished) -> None:
        report, container = finished.report, finished.report.container
        live = self._containers.pop(container)
        self._gpus.give_back(container)
        if self._stdin_writes:
            self._answer_write(launcher.InputTaken(container, StdinProgress("ended")))
        report = self._health.with_disk_trouble(report, live.opened_at)
        if self._keep is not None:
            self._keep.settled(container)
        if finished.resource is not None:
            status = ContainerStatus(
                container, finished.resource, exit_status=report.exit_status, diagnostics=report.diagnostics
            )
            self._masters.remember_end(container, status)
        self._reporter.entered(container, finished.states)
        self._report_end(report, finished.exited_at, live.is_reused)
        self._logs.close(report, finished.log_bytes)
        # Requests that the container never got to are handled again, now as requests about an ended one.
        for request, call in live.requests.values():
            self.tell(request, call)
        if self.is_handing_over:
            self._stop_once_done(self.system.clock.now())

    def _report_end(
        self, report: ContainerEnded, exited_at: float | None = None, with_age: bool = False
    ) -> None:
        self._ports.release(report.container)
        self._reporter.ended(report, exited_at, with_age)
        if with_age and self._reporter.has_small_batch:
            self._updater.flush()
            self.system.is_turn_over = True
        else:
            self._updater.flush_soon()

    @handles(ChildFailed)
    def child_failed(self, failure: ChildFailed) -> None:
        """Fail if the localizer has failed. A container fails alone, and reports that as its end."""
        if not isinstance(failure.child, ContainerActor):
            raise failure.error

    # From masters. The resource manager sends the same requests for a service's containers.

    @handles(*MASTER_REQUESTS)
    def _serve_master(self, request: master.ContainerCall[Any], call: Call) -> None:
        self._masters.serve(request, call)

    @handles(containers.CommandAnswered, containers.CommandRefused)
    def _answer_master(self, reply: containers.CommandAnswered | containers.CommandRefused) -> None:
        self._masters.pass_back(reply)
