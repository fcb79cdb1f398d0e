"""The container actor: it feeds events to the state machine, and carries out the effects that come back."""

import contextlib
import os
import signal
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from aioyarn.actors.bus import ListenerBus
from aioyarn.actors.node.container import effects, functions
from aioyarn.actors.node.container.checkpoint import ContainerCheckpoint
from aioyarn.actors.node.container.deadlines import Deadlines
from aioyarn.actors.node.container.health import ServiceMonitor
from aioyarn.actors.node.container.job_files import JobFiles
from aioyarn.actors.node.container.limits import kill_for
from aioyarn.actors.node.container.spawn import container_folder, make_spawn, shares_folder
from aioyarn.actors.node.container.state_machine import (
    SUB_STATES,
    ContainerMachine,
    Effects,
    Upgrade,
    event_for,
)
from aioyarn.actors.node.container.tenant import confinement_note
from aioyarn.actors.node.container.usage import ContainerUsage
from aioyarn.actors.node.folders import remove_tree, tree_size
from aioyarn.actors.node.launcher.capture import size_of
from aioyarn.actors.node.launcher.link import Adopt, Launch, ProcessLost, SpawnMissed
from aioyarn.actors.node.localization.localizer import KeepOnly, LocalizationFailed, Localize, Localized
from aioyarn.actors.rpc.local import LocalLink
from aioyarn.actors.runtime.actor import Actor, Ref, handles
from aioyarn.actors.runtime.clock import Timer
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.jobs import SERVICE_VERSION, HealthState
from aioyarn.protocols.messages import container as messages
from aioyarn.protocols.messages import launcher
from aioyarn.protocols.messages.node import LOST_NODE, AllowPeers, Health, SetLifetime, WithdrawQueued
from aioyarn.protocols.output import STREAMS, Output
from aioyarn.protocols.records import ContainerEnded, ContainerInfo, ContainerStatus
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.states import LIMIT_REASONS, NODE_FAILURE, ExitStatus, PublicContainerState
from aioyarn.protocols.states import ContainerEvent as Event
from aioyarn.protocols.states import ContainerState as State
from aioyarn.protocols.wire import Message

log = Log(__name__)

# Slurm sends SIGTERM to a node and its containers at once, and a container's exit may be noticed first.
# Such an exit waits this long to see whether the node is shutting down, and so whether the work has failed.
_SIGTERM_SECONDS = 0.25
_SIGTERM_EXIT_CODES = (-signal.SIGTERM, 128 + signal.SIGTERM)
_NO_EXIT = launcher.Exited("", None)
_JUST_SCHEDULED = [State.SCHEDULED]
_FETCHING = (State.LOCALIZING, State.REINITIALIZING)


class ContainerActor(Actor):
    """One container, from its launch to its end. `bus` is None if the node has no listeners."""

    def __init__(
        self,
        node: Actor,
        opening: messages.OpenContainer,
        launcher_link: Ref,
        localizer: Ref,
        bus: ListenerBus | None,
    ) -> None:
        launch = opening.launch
        super().__init__(node.system, launch.container, node)
        self._node = LocalLink(node)
        self._launcher = launcher_link
        self._localizer = localizer
        self._bus = bus
        self._id = launch.container
        self._config = opening.node
        self._launch = launch  # Its resource and version change when the container is resized.
        self._log_prefix = opening.log_prefix
        probe = launch.job and launch.job.probe
        self._service = ServiceMonitor(self, probe, launcher_link) if probe else None
        has_inputs = launch.job is not None and bool(launch.job.inputs)
        self._machine = ContainerMachine(launch.context, is_service=bool(probe), has_inputs=has_inputs)
        self._files = JobFiles(self, opening.node, launch, opening.log_prefix) if has_inputs else None
        self._placing: anyio.CancelScope | None = None
        self._is_recovered = opening.checkpoint is not None
        self._deadlines = Deadlines(launch.timeout)
        self._is_asked_to_settle = False
        self._unreported_states: list[State] = []
        self._log_bytes = 0
        self._links: set[str] | None = None  # None until the container has asked for local resources.
        self._last_exit = _NO_EXIT
        self._memory = [0, 0]  # The MiB of its process, and of its health check.
        self._usage = ContainerUsage()
        self._relaunch_timer: Timer | None = None
        self._early_input: launcher.WriteInput | None = None  # It came while files were being fetched.
        self._pause_or_resume: messages.ContainerCommand | None = None  # Not answered yet.
        self.tell(opening)

    @handles(messages.OpenContainer)
    def _open(self, opening: messages.OpenContainer) -> None:
        if opening.checkpoint is None:
            self._fire(Event.INIT_CONTAINER)
        else:
            self._recover(ContainerCheckpoint.unpacked(opening.checkpoint))

    def _fire(self, event: Event, detail: object = None) -> bool:
        """Give the state machine an event and carry out its effects. Return whether it was accepted."""
        machine, bus = self._machine, self._bus
        before = machine.state
        if bus is not None:
            bus.pre(self._info(), before, event)
        to_do = machine.handle(event, detail, self.system.clock.now())
        if to_do is None:
            log.debug("event dropped", container=self.name, state=before, dropped=event)
            return False
        if bus is not None:
            bus.post(self._info(), before, machine.state, event)
        if machine.state is not before:
            self._unreported_states.append(machine.state)
            if self._pause_or_resume is not None:
                self._answer_pause_or_resume(self._pause_or_resume)
            if self._service is not None:
                self._monitor_while_running(self._service)
        self._carry_out(to_do)
        return True

    def _info(self) -> ContainerInfo:
        return ContainerInfo(self._id, self._config.id, self._launch.user, self._launch.resource)

    # To the node manager.

    def run_batch(self, limit: int) -> int:
        """Handle a batch of messages, and then report the states that it led through in one message.

        SCHEDULED alone waits for the next state, which follows in a moment. So a job whose start and exit
        arrive together reports nothing before its end.
        """
        handled = super().run_batch(limit)
        if self._unreported_states != _JUST_SCHEDULED:
            self._report_states()
        if self._is_asked_to_settle and self._can_be_left and not self.stopped:
            self._is_asked_to_settle = False
            self._node.tell(messages.Settled(self._id))
        return handled

    @property
    def _can_be_left(self) -> bool:
        """Whether this node manager could stop now, and lose nothing of the container.

        A fetch of local resources would be lost. A job that fetches its inputs is simply launched again.
        """
        state = self._machine.state
        return state not in _FETCHING or (state is State.LOCALIZING and self._launch.job is not None)

    def _report_states(self) -> None:
        if self._unreported_states:
            self._node.tell(messages.StatesEntered(self._id, self._unreported_states))
            self._unreported_states = []

    def _tell_node(self, message: Message) -> None:
        self._report_states()
        self._node.tell(message)

    def _finish(self, exit_status: int, diagnostics: str) -> None:
        last = self._last_exit
        ending = last.exit_code, last.stdout, last.stderr, last.exec_errno
        report = ContainerEnded(
            self._id, exit_status, diagnostics, *ending, measured=self._usage.total, run_seconds=last.seconds
        )
        if self._files is not None:
            report = self._files.added_to(report)
        if self._launch.job is not None and self._launch.job.function is not None:
            report = functions.with_value(report, self._launch, last.value)
        resource = None if self._launch.job else self._launch.resource
        states, self._unreported_states = self._unreported_states, []
        self._node.tell(messages.ContainerFinished(states, report, self._log_bytes, resource, last.at))

    def failed(self, error: Exception) -> None:
        self._finish(NODE_FAILURE, f"The node manager failed on this container: {error!r}")

    def on_stop(self) -> None:
        if self._machine.has_process and not self._last_exit.is_withdrawn:
            self._terminate_process(effects.TerminateProcess())
        if self._service is not None:
            self._service.release_port()
        if self._links is not None:
            self._localizer.tell(KeepOnly(self))

    # A service's health.

    def _monitor_while_running(self, service: ServiceMonitor) -> None:
        service.stop_checks()
        if self._machine.state is State.RUNNING:
            service.start_checks(self._report_health)

    def _report_health(self, launch: int, port: int, state: HealthState, problem: str) -> None:
        machine = self._machine
        version = machine.version.context.env[SERVICE_VERSION]
        can_roll_back = machine.rollback_point is not None
        since_upgrade = machine.diagnostics.rpartition("Container will be Re-initialized.\n")[2]
        self._tell_node(
            Health(
                self._config.id, self._id, launch, port, version, can_roll_back, state, problem, since_upgrade
            )
        )

    # Checkpoints.

    def _checkpoint(self) -> bytes | None:
        if not self._config.is_durable:
            return None
        service = self._service.snapshot() if self._service else None
        progress = self._machine.snapshot(), service, self._deadlines.times_out_at, self._usage
        return ContainerCheckpoint.of(self._config.id.host, self._launch, *progress).packed()

    def _save_checkpoint(self) -> None:
        if self._machine.has_process and (checkpoint := self._checkpoint()) is not None:
            self._launcher.tell(launcher.SaveCheckpoint(self._id, checkpoint))

    def _recover(self, checkpoint: ContainerCheckpoint) -> None:
        """Go on from a checkpoint. The launcher then replays what has happened to the process since."""
        to_do = self._machine.restore(checkpoint.machine)
        self._deadlines.times_out_at = checkpoint.times_out_at
        self._usage = ContainerUsage(checkpoint.measured, checkpoint.last_seconds)
        self._launcher.tell(Adopt(self._id, self, checkpoint.last_seconds))
        if self._service is not None and checkpoint.service is not None:
            self._service.restore(checkpoint.service, self._make_spawn())
            self._monitor_while_running(self._service)
        self._carry_out(to_do)

    # Effects.

    def _carry_out(self, to_do: Effects) -> None:
        for effect in to_do:
            _EFFECTS[type(effect)](self, effect)

    def _localize_resources(self, effect: effects.LocalizeResources) -> None:
        self._links = self._links or set()
        resources = effect.resources if self._files is None else self._files.resources()
        self._localizer.tell(Localize(self._info(), resources, self, self._launch.confinement))

    def _launch_process(self, _: effects.LaunchProcess) -> None:
        spawn = self._deadlines.added_to(self._make_spawn())
        if self._links is not None and self._launch.job is None:
            self._release_unused_resources()
        if self._service is not None:
            spawn = self._service.prepare(spawn)
        self._launcher.tell(Launch(spawn, self, self._checkpoint(), needs_lease=True))
        if self._early_input is not None:
            self._launcher.tell(self._early_input)
            self._early_input = None

    def _make_spawn(self) -> launcher.Spawn:
        return make_spawn(self._config, self._launch, self._machine.version, self._log_prefix, self._links)

    def _release_unused_resources(self) -> None:
        """Let the cache evict whatever neither the current version nor the rollback point links to."""
        current, previous = self._machine.version, self._machine.rollback_point
        self._links = set(current.links)
        targets = frozenset([*current.links.values(), *(previous.links.values() if previous else ())])
        self._localizer.tell(KeepOnly(self, targets))

    def _schedule_relaunch(self, effect: effects.ScheduleRelaunch) -> None:
        self._relaunch_timer = self.after(effect.seconds, partial(self._fire, Event.RELAUNCH_CONTAINER))

    def _terminate_process(self, _: effects.TerminateProcess) -> None:
        self._save_checkpoint()
        is_past_a_limit = self._machine.exit_status in LIMIT_REASONS
        self._launcher.tell(launcher.Terminate(self._id, skip_grace=is_past_a_limit))

    def _suspend_process(self, effect: effects.SuspendProcess) -> None:
        self._save_checkpoint()
        self._launcher.tell(launcher.Suspend(self._id, effect.suspended))

    def _clean_up(self, _: effects.CleanUp) -> None:
        if self._relaunch_timer is not None:
            self._relaunch_timer.cancel()
        printed = self._last_exit.stdout.size + self._last_exit.stderr.size
        folder = container_folder(self._config, self._launch)
        job = self._launch.job
        # The launcher removes an empty folder. An earlier node manager may have bundled one and removed it.
        may_have_files = job is not None and (job.has_files or self._is_recovered)
        if not folder or (job is not None and not may_have_files and not os.path.lexists(folder)):
            self._cleaned_up(printed)
            return
        if self._placing is not None:
            self._placing.cancel()
        if job is not None:
            self._files = self._files or JobFiles(self, self._config, self._launch, self._log_prefix)
        files, ending = self._files, (self._last_exit, self._machine.exit_status)

        async def remove_directory() -> None:
            if files is None:
                log_bytes = await self.system.in_thread(partial(tree_size, self._log_prefix))
            else:
                log_bytes = printed + await files.collect(*ending)
            await self.system.in_thread(partial(_remove_folder, folder, shares_folder(self._launch)))
            self.soon(partial(self._cleaned_up, log_bytes))

        self.spawn(remove_directory)

    def _cleaned_up(self, log_bytes: int) -> None:
        self._log_bytes = log_bytes
        self._fire(Event.CONTAINER_RESOURCES_CLEANEDUP)

    def _report_end(self, effect: effects.ReportEnd) -> None:
        self._finish(effect.exit_status, effect.diagnostics)
        self.stop()

    # From the launcher and the localizer.

    @handles(launcher.Spawned)
    def _spawned(self, _: launcher.Spawned) -> None:
        # Followers that came during localization, or during an earlier process, must now watch this one.
        if self._launch.job is None or self._last_exit.exit_code is not None:
            self._tell_node(launcher.OutputWritten(self._id))
        self._fire(Event.CONTAINER_LAUNCHED)

    @handles(launcher.Exited)
    def _exited(self, exit: launcher.Exited) -> None:
        if exit.is_withdrawn:  # It has no process, folder or log, and nobody is to hear of its states.
            self._last_exit, self._unreported_states = exit, []
            self._report_end(effects.ReportEnd(ExitStatus.KILLED_BY_APPMASTER, ""))
        elif exit.exit_code in _SIGTERM_EXIT_CODES and not exit.terminated:
            self.after(_SIGTERM_SECONDS, partial(self._fire_exit_after_sigterm, exit))
        else:
            self._fire_exit(exit)

    def _fire_exit_after_sigterm(self, exit: launcher.Exited) -> None:
        self._fire_exit(replace(exit, terminated=self._machine.is_stopping_its_process))

    def _fire_exit(self, exit: launcher.Exited) -> None:
        # The launcher ended the process although this container had not asked it to.
        if exit.terminated and not self._machine.is_stopping_its_process:
            self._abort(exit.error or "its node manager failed")
        if note := confinement_note(self._launch, exit):
            exit = replace(exit, error=f"{exit.error}\n{note}".lstrip())
        if (earlier := self._last_exit) is not _NO_EXIT:
            exit = replace(
                exit, stdout=exit.stdout.after(earlier.stdout), stderr=exit.stderr.after(earlier.stderr)
            )
        self._last_exit = exit
        self._usage.command_ended(exit.measured, exit.seconds)
        if self._memory[0]:  # The container may stay, to be relaunched.
            self._memory_used(launcher.MemoryUsed(self._id, 0))
        self._fire(event_for(exit), exit)
        if self._machine.has_process or self._machine.state is State.RELAUNCHING:
            self._node.tell(launcher.UsageSoFar(self._id, self._usage.total))

    def _abort(self, reason: str) -> None:
        self._kill(messages.Kill(ExitStatus.ABORTED, f"{LOST_NODE}: {reason}"))

    @handles(launcher.Suspended)
    def _suspended(self, message: launcher.Suspended) -> None:
        self._fire(Event.CONTAINER_PAUSED if message.suspended else Event.CONTAINER_RESUMED)

    @handles(launcher.OutputWritten, launcher.OutputTruncated, launcher.InputTaken)
    def _pass_on_to_node(self, message: launcher.ProcessMessage) -> None:
        self._tell_node(message)

    @handles(launcher.LimitExceeded)
    def _limit_exceeded(self, message: launcher.LimitExceeded) -> None:
        self._kill(kill_for(message, self._config.id.host, self._launch.timeout))

    @handles(launcher.MemoryUsed)
    def _memory_used(self, message: launcher.MemoryUsed) -> None:
        """Report the memory of the container's process together with that of a service's health check."""
        self._memory[message.container != self._id] = message.mib
        self._node.tell(launcher.MemoryUsed(self._id, sum(self._memory)))

    @handles(launcher.UsageSoFar)
    def _usage_changed(self, message: launcher.UsageSoFar) -> None:
        """Report all that the container has used. A message under another name is an ended health check's."""
        if message.container == self._id:
            self._usage.running = message.measured
        elif self._usage.check_ended(message.measured):
            self._save_checkpoint()
        self._node.tell(launcher.UsageSoFar(self._id, self._usage.total))

    @handles(SpawnMissed)
    def _spawn_missed(self, _: SpawnMissed) -> None:
        if self._machine.is_stopping_its_process:
            self._fire_exit(launcher.Exited(self._id, None, terminated=True))
        else:
            self._launch_process(effects.LaunchProcess())

    @handles(ProcessLost)
    def _process_lost(self, _: ProcessLost) -> None:
        self._abort("its launcher died")
        stdout, stderr = (Output(size_of(self._log_prefix + stream), is_lost=True) for stream in STREAMS)
        self._fire_exit(launcher.Exited(self._id, None, terminated=True, stdout=stdout, stderr=stderr))

    @handles(Localized)
    def _localized(self, message: Localized) -> None:
        files = self._files
        if files is None:
            self._fire(Event.RESOURCE_LOCALIZED, message.links)
            return

        async def place_inputs() -> None:
            self.soon(partial(self._inputs_placed, await files.place(message.links), message.links))

        if self._machine.state is State.LOCALIZING:
            self._placing = self.spawn(place_inputs)

    def _inputs_placed(self, failure: str, cached: Mapping[str, str]) -> None:
        # The job has copies of its files. Only a function's call is read straight from the cache.
        call = {CALL_INPUT: cached[CALL_INPUT]} if CALL_INPUT in cached else {}
        self._localizer.tell(KeepOnly(self, frozenset(call.values())))
        if failure:
            self._fire(Event.RESOURCE_FAILED, failure)
        else:
            self._fire(Event.RESOURCE_LOCALIZED, call)

    @handles(LocalizationFailed)
    def _localization_failed(self, message: LocalizationFailed) -> None:
        self._fire(Event.RESOURCE_FAILED, self._files.describe(message) if self._files else message.reason)

    # From the node manager.

    @handles(messages.Kill)
    def _kill(self, kill: messages.Kill) -> None:
        self._fire(Event.KILL_CONTAINER, kill)

    @handles(messages.Settle)
    def _settle(self, _: messages.Settle) -> None:
        self._is_asked_to_settle = True

    @handles(launcher.WriteInput)
    def _write_input(self, message: launcher.WriteInput) -> None:
        if self._machine.has_process:
            self._launcher.tell(message)
        else:
            self._early_input = message

    @handles(SetLifetime)
    def _set_lifetime(self, message: SetLifetime) -> None:
        self._launcher.tell(launcher.SetExpiry(self._id, self._deadlines.expire_in(message.seconds)))

    @handles(WithdrawQueued)
    def _withdraw(self, _: WithdrawQueued) -> None:
        self._launcher.tell(launcher.Withdraw(self._id))

    @handles(AllowPeers)
    def _allow_peers(self, message: AllowPeers) -> None:
        if (confinement := self._launch.confinement) is not None and confinement.sandbox is not None:
            peers = tuple(dict.fromkeys((*(confinement.peers or ()), *message.peers)))
            self._launch = replace(self._launch, confinement=replace(confinement, peers=peers))
            self._launcher.tell(launcher.SetPeers(self._id, peers))

    @handles(messages.ReportStatus)
    def _report_status(self, command: messages.ReportStatus) -> None:
        machine = self._machine
        # As in Hadoop, a container is RUNNING to the outside until it is DONE. From then on the node answers.
        states = PublicContainerState.RUNNING, SUB_STATES[machine.state]
        resource = self._launch.resource
        status = ContainerStatus(self._id, resource, *states, machine.exit_status, machine.diagnostics)
        self._answer(command, status)

    @handles(messages.ChangeResource)
    def _change_resource(self, command: messages.ChangeResource) -> None:
        if command.version <= self._launch.version:
            self._refuse(
                command,
                f"Container {self._id} has update version [{self._launch.version}] "
                f">= requested version [{command.version}]",
            )
        elif not self._fire(Event.UPDATE_CONTAINER_TOKEN):
            self._refuse(command)
        else:
            self._launch = replace(self._launch, resource=command.resource, version=command.version)
            self._launcher.tell(
                launcher.Resize(self._id, command.resource.memory * MIB, command.resource.vcores)
            )
            self._save_checkpoint()
            self._answer(command)

    @handles(messages.Restart)
    def _restart(self, command: messages.Restart) -> None:
        if self._check_state(command, State.RUNNING):
            self._fire(Event.RESTART_CONTAINER)
            self._answer(command)

    @handles(messages.Reinitialize)
    def _reinitialize(self, command: messages.Reinitialize) -> None:
        if self._check_state(command, State.RUNNING):
            self._fire(Event.REINITIALIZE_CONTAINER, Upgrade(command.context, command.auto_commit))
            self._answer(command)

    @handles(messages.RollBack)
    def _roll_back(self, command: messages.RollBack) -> None:
        if self._check_upgrade_is_open(command, "Nothing to rollback to !!"):
            self._fire(Event.ROLLBACK_REINIT)
            self._answer(command)

    @handles(messages.CommitReinitialization)
    def _commit_upgrade(self, command: messages.CommitReinitialization) -> None:
        if self._check_upgrade_is_open(command, "Nothing to Commit !!"):
            self._machine.commit()
            self._save_checkpoint()
            self._answer(command)
            # Send a new health report. After a broken link the node resends the last one, which still says
            # that the upgrade can be rolled back.
            if self._service is not None:
                self._service.report_again()

    @handles(messages.PauseProcesses, messages.ResumeProcesses)
    def _begin_pause_or_resume(self, command: messages.ContainerCommand) -> None:
        """Answer only once the signal has been sent, so that a master can resume right after pausing."""
        is_pause = isinstance(command, messages.PauseProcesses)
        if self._check_state(command, State.RUNNING if is_pause else State.PAUSED):
            self._fire(Event.PAUSE_CONTAINER if is_pause else Event.RESUME_CONTAINER)
            self._pause_or_resume = command

    def _answer_pause_or_resume(self, command: messages.ContainerCommand) -> None:
        self._pause_or_resume = None
        if self._machine.state in (State.PAUSED, State.RUNNING):
            self._answer(command)
        else:
            self._refuse(command, messages.wrong_state("PAUSE or RESUME", self._id, self._machine.state))

    def _check_state(self, command: messages.ContainerCommand, required: State) -> bool:
        """Return whether the container is in the `required` state. If it is not, refuse the command."""
        if self._machine.state is not required:
            self._refuse(command)
        return self._machine.state is required

    def _check_upgrade_is_open(self, command: messages.ContainerCommand, refusal: str) -> bool:
        """Return whether the container runs an upgrade that is not committed. If not, refuse the command."""
        if not self._check_state(command, State.RUNNING):
            return False
        if self._machine.rollback_point is None:
            self._refuse(command, refusal)
        return self._machine.rollback_point is not None

    def _answer(self, command: messages.ContainerCommand, status: ContainerStatus | None = None) -> None:
        self._tell_node(messages.CommandAnswered(self._id, command.request_id, status))

    def _refuse(self, command: messages.ContainerCommand, reason: str = "") -> None:
        reason = reason or messages.wrong_state(command.operation, self._id, self._machine.state)
        self._tell_node(messages.CommandRefused(self._id, command.request_id, reason))


def _remove_folder(folder: str, is_nested: bool) -> None:
    remove_tree(folder)
    if is_nested:
        with contextlib.suppress(OSError):  # It stays while another of the application's containers is in it.
            os.rmdir(os.path.dirname(folder))


_EFFECTS: dict[type[effects.ContainerEffect], Callable[[ContainerActor, Any], None]] = {
    effects.LocalizeResources: ContainerActor._localize_resources,
    effects.LaunchProcess: ContainerActor._launch_process,
    effects.ScheduleRelaunch: ContainerActor._schedule_relaunch,
    effects.TerminateProcess: ContainerActor._terminate_process,
    effects.SuspendProcess: ContainerActor._suspend_process,
    effects.CleanUp: ContainerActor._clean_up,
    effects.ReportEnd: ContainerActor._report_end,
}
