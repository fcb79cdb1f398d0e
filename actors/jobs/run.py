"""One run of a task by all of its replicas, and how their exits add up to one outcome."""

from msgspec.structs import replace

from aioyarn.actors.jobs.effects import Alarm, AlarmKey, AlarmPurpose, CancelAlarm, Effect, Stop
from aioyarn.actors.jobs.history import AttemptHistory
from aioyarn.protocols.functions import FunctionValue
from aioyarn.protocols.jobs import Attempt, JobOutcome
from aioyarn.protocols.messages.node import TIMED_OUT
from aioyarn.protocols.output import MAX_REPLICAS_WITH_INLINE_OUTPUT, Output
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import SavedRun
from aioyarn.protocols.states import LIMIT_REASONS, ExitStatus, Reason

KILLED_BY_MASTER = "Container killed by the ApplicationMaster."


class TaskRun:
    """The `number`th run of a task. The first replica that fails stops the rest, and decides the outcome.

    `task` is the task's name, which is empty if the job has only one.
    """

    __slots__ = (
        "_attempts",
        "_command",
        "_effects",
        "_first_failed_rank",
        "_history",
        "_reports",
        "_running",
        "_stop_reason",
        "_timeout_alarm",
        "number",
        "rendezvous",
        "started_at",
        "task",
        "timeout",
    )

    def __init__(
        self, effects: list[Effect], history: AttemptHistory, saved: SavedRun, timeout: float | None
    ) -> None:
        """Build a new or a restored run from its row. It appends its effects to its master's list."""
        self.number = saved.number
        self.timeout = timeout
        self.task = saved.attempts[0].task
        self.started_at = saved.started_at
        self.rendezvous = saved.rendezvous
        self._effects = effects
        self._history = history
        self._attempts = list(saved.attempts)
        self._command = saved.command
        # The rank of each container that has not ended, and the report of each rank that has.
        self._running = {each.container_id: each.rank for each in self._attempts if each.reason is None}
        self._reports = {int(rank): report for rank, report in saved.reports.items()}
        self._stop_reason = saved.stopping
        self._first_failed_rank = saved.cause
        self._timeout_alarm: AlarmKey | None = None

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """One attempt for each replica, by rank."""
        return tuple(self._attempts)

    @property
    def is_stopping(self) -> bool:
        return self._stop_reason is not None

    def meet_at(self, host: str, port: int) -> None:
        self.rendezvous = host, port
        self._save()

    def mark_started(self, now: float) -> bool:
        """Note that a replica's process has started. Return whether it is the first of the run."""
        if self.started_at is not None:
            return False
        self.started_at = now
        if self.timeout is not None:
            self.set_timeout_alarm(now, self.timeout)
            self._save()
        return True

    def set_timeout_alarm(self, now: float, timeout: float) -> None:
        assert self.started_at is not None
        self._timeout_alarm = AlarmKey(AlarmPurpose.TIMEOUT, self._attempts[0].container_id)
        self._effects.append(Alarm(self._timeout_alarm, max(0.0, timeout - (now - self.started_at))))

    def time_out(self, timeout: float) -> None:
        """Stop the replicas that their launchers have not: one that started late, or on a node of 0.1.0."""
        self._stop(Reason.TIMED_OUT, ExitStatus.KILLED_BY_APPMASTER, f"{TIMED_OUT} of {timeout:g} s.")

    def stop(self, reason: Reason, why: str) -> None:
        """Kill the replicas that still run. Only the first call counts."""
        if reason is Reason.PREEMPTED:
            self._stop(reason, ExitStatus.PREEMPTED, why)
        else:
            self._stop(reason, ExitStatus.KILLED_BY_APPMASTER, f"{KILLED_BY_MASTER} {why}")

    def _stop(self, reason: Reason, status: int, why: str) -> None:
        if self._stop_reason is None:
            self._stop_reason = reason
            self._effects += [Stop(container, status, why) for container in self._running]
            self._save()

    def ended(self, report: ContainerEnded, now: float) -> JobOutcome | None:
        """Note that a replica has ended. Return the run's outcome if it was the last."""
        rank, reason = self._running.pop(report.container), _reason(report, self._stop_reason)
        self._reports[rank] = report
        self._attempts[rank] = replace(
            self._attempts[rank],
            reason=reason,
            exit_code=report.exit_code,
            stdout_size=report.stdout.size,
            stderr_size=report.stderr.size,
            started_at=report.started_at or self._attempts[rank].started_at,
            finished_at=report.finished_at or now,
            container_exit_status=report.exit_status,
            truncated=not (report.stdout.is_whole and report.stderr.is_whole),
            files_size=report.files.size if report.files else 0,
            files_lost=bool(report.files and report.files.loss),
            usage=report.usage,
        )
        self._history.record_end(self._attempts[rank])
        if report.exit_status == ExitStatus.KILLED_BY_APPMASTER and self._stop_reason is None:
            # Its launcher has enforced the timeout, or an earlier resource manager has ordered the kill.
            # The other nodes may know nothing of that.
            self._effects += [Stop(each, report.exit_status, report.diagnostics) for each in self._running]
        elif report.exit_status != ExitStatus.SUCCESS:
            # Once the run is being stopped, another replica may fail only because its peers are gone. That
            # failure does not decide the outcome.
            if self._first_failed_rank is None and self._stop_reason in (None, reason):
                self._first_failed_rank = rank
            if self._running:
                self.stop(Reason.CANCELLED, f"Replica {rank} has failed.")
        self._save()
        if self._running:
            return None
        if self._timeout_alarm is not None:
            self._effects.append(CancelAlarm(self._timeout_alarm))
        return self._outcome()

    def _save(self) -> None:
        """Save the run's progress, or delete its row once every replica has ended."""
        writer, key = self._history.writer, self._attempts[0].container_id
        if self._running:
            writer.put_built(self._to_row, key)
        else:
            writer.delete(SavedRun, key)

    def _to_row(self) -> SavedRun:
        reports = {str(rank): report for rank, report in self._reports.items()}
        progress = reports, self.started_at, self._stop_reason, self._first_failed_rank, self.rendezvous
        return SavedRun(self.number, list(self._attempts), self._command, *progress)

    def _outcome(self) -> JobOutcome:
        failures = (rank for rank, each in self._reports.items() if each.exit_status != ExitStatus.SUCCESS)
        cause = next(failures, 0) if self._first_failed_rank is None else self._first_failed_rank
        report, reason, replicas = self._reports[cause], self._attempts[cause].reason, len(self._attempts)
        assert reason is not None
        diagnostics = report.diagnostics
        if replicas > 1 and self._first_failed_rank is not None and reason is not self._stop_reason:
            diagnostics = f"Replica {cause} of {replicas} failed first.\n{diagnostics}"
        reports = [self._reports[rank] for rank in range(replicas)]
        is_function = any(each.value is not None for each in reports)
        return JobOutcome(
            self._history.job,
            reason,
            tuple(self._attempts),
            report.exit_code,
            report.exit_status,
            diagnostics,
            tuple([self._output_to_keep(each.stdout) for each in reports]),
            tuple([self._output_to_keep(each.stderr) for each in reports]),
            cause,
            exec_errno=report.exec_errno,
            values=tuple([each.value or FunctionValue() for each in reports]) if is_function else (),
        )

    def _output_to_keep(self, output: Output) -> Output:
        is_small = len(self._attempts) <= MAX_REPLICAS_WITH_INLINE_OUTPUT
        return output if is_small else replace(output, inline=b"")


def _reason(report: ContainerEnded, stop_reason: Reason | None) -> Reason:
    """Return why an attempt ended. A process that exited just before our kill keeps its own result."""
    if report.exit_status in LIMIT_REASONS:
        return LIMIT_REASONS[report.exit_status]
    if report.exit_status == ExitStatus.DISKS_FAILED:
        return Reason.OUT_OF_DISK
    if report.exit_status == ExitStatus.PREEMPTED:
        return stop_reason or Reason.PREEMPTED
    if report.exit_status == ExitStatus.ABORTED:
        return stop_reason or Reason.NODE_LOST
    if report.exit_status == ExitStatus.KILLED_BY_APPMASTER:
        # The launcher enforces a timeout by itself. And a kill does not wait for the store, so an earlier
        # resource manager may have ordered this one without saving why. Either way the report's text says.
        return stop_reason or (Reason.TIMED_OUT if TIMED_OUT in report.diagnostics else Reason.CANCELLED)
    if report.exit_code is None:
        return Reason.LAUNCH_FAILED
    return Reason.SIGNALED if report.exit_code < 0 else Reason.EXITED
