"""An application's transition table, and the part of its state that the table changes.

`RMApp` fires the events and carries out the effects. The ATTEMPT events come from its master.
"""

from enum import Enum, auto

from msgspec import Struct

from aioyarn.actors.state_machine import Rule, TransitionTable
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.records import MAX_DIAGNOSTICS
from aioyarn.protocols.saved import SavedAppState
from aioyarn.protocols.states import ApplicationState, FinalStatus, UpperEnum


class RMAppState(UpperEnum):
    """The states that clients see, and also FINISHING and KILLING. The values are stored."""

    SUBMITTED = auto()
    ACCEPTED = auto()
    RUNNING = auto()
    FINISHING = auto()
    KILLING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()


class RMAppEvent(UpperEnum):
    APP_ACCEPTED = auto()
    APP_REJECTED = auto()
    ATTEMPT_REGISTERED = auto()
    ATTEMPT_UNREGISTERED = auto()
    ATTEMPT_FINISHED = auto()
    ATTEMPT_FAILED = auto()
    ATTEMPT_KILLED = auto()
    TASK_LOST = auto()
    KILL = auto()


class RMAppEffect(Enum):
    START_ATTEMPT = auto()
    STOP_WORK = auto()
    END = auto()


class FinalReport(Struct, frozen=True):
    """How an application ended."""

    status: FinalStatus
    message: str = ""


class AttemptFailure(Struct, frozen=True):
    """Why and when an attempt failed.

    Attributes:
        counts: False if it was not the master's fault, so that it does not use up an attempt.
        is_final: The master has done its own retrying, and `diagnostics` are the whole story.
    """

    diagnostics: str
    at: float
    counts: bool = True
    is_final: bool = False


_Effects = tuple[RMAppEffect, ...]


class ApplicationMachine:
    """An application's state, its final status, and the times of the `failures` that count."""

    __slots__ = (
        *("_failure_window", "_max_attempts", "diagnostics", "failures", "final_status", "id", "state"),
        "state_before_kill",
    )

    def __init__(
        self, application: ApplicationId, max_attempts: int = 1, failure_window: float | None = None
    ) -> None:
        """Failures that are older than `failure_window` seconds no longer count against `max_attempts`."""
        self.id = application
        self.state = self.state_before_kill = RMAppState.SUBMITTED
        self.final_status = FinalStatus.UNDEFINED
        self.diagnostics = ""
        self.failures: tuple[float, ...] = ()
        self._max_attempts = max_attempts
        self._failure_window = failure_window

    @property
    def ended(self) -> bool:
        return self.state in _FINAL

    @property
    def public_state(self) -> ApplicationState:
        """The state that clients see. As in Hadoop, KILLING shows as the state before it."""
        return _PUBLIC[self.state_before_kill if self.state is RMAppState.KILLING else self.state]

    def restore(self, saved: SavedAppState) -> None:
        self.state, self.state_before_kill = _BY_VALUE[saved.state], _BY_VALUE[saved.state_before_kill]
        self.final_status, self.diagnostics = saved.final_status, saved.diagnostics
        self.failures = saved.failures

    def _failures_with(self, failure: AttemptFailure) -> tuple[float, ...]:
        window = self._failure_window
        recent = tuple(at for at in self.failures if window is None or failure.at - at <= window)
        return (*recent, failure.at) if failure.counts else recent

    # The table's conditions.

    def _may_retry(self, failure: AttemptFailure) -> bool:
        return self._max_attempts > 1 and len(self._failures_with(failure)) < self._max_attempts

    # The table's actions.

    def _start_attempt(self, _: None) -> _Effects:
        return (RMAppEffect.START_ATTEMPT,)

    def _retry(self, failure: AttemptFailure) -> _Effects:
        self.failures = self._failures_with(failure)
        return (RMAppEffect.START_ATTEMPT,)

    def _fail(self, failure: AttemptFailure) -> _Effects:
        times = max(1, len(self._failures_with(failure)))
        message = f"Application {self.id} failed {times} times due to {failure.diagnostics}"
        return self._end(
            FinalReport(FinalStatus.FAILED, failure.diagnostics if failure.is_final else message)
        )

    def _record(self, report: FinalReport) -> _Effects:
        self.final_status, self.diagnostics = report.status, report.message[:MAX_DIAGNOSTICS]
        return ()

    def _end(self, report: FinalReport | None) -> _Effects:
        if report is not None:
            self._record(report)
        return (RMAppEffect.END,)

    def _note_kill(self, diagnostics: str) -> _Effects:
        self.state_before_kill, self.diagnostics = self.state, diagnostics
        return ()

    def _kill(self, diagnostics: str) -> _Effects:
        self._note_kill(diagnostics)
        return (RMAppEffect.STOP_WORK,)

    def _stop_work(self, _: object) -> _Effects:
        return (RMAppEffect.STOP_WORK,)

    def _end_killed(self, _: None) -> _Effects:
        return self._end(FinalReport(FinalStatus.KILLED, self.diagnostics))


_S, _E, _M = RMAppState, RMAppEvent, ApplicationMachine
_ACTIVE = (_S.ACCEPTED, _S.RUNNING)
_FINAL = (_S.FINISHED, _S.FAILED, _S.KILLED)
_BY_VALUE = {state.value: state for state in RMAppState}
_PUBLIC = {state: ApplicationState.__members__.get(state, ApplicationState.FINISHED) for state in RMAppState}

TABLE: TransitionTable[RMAppState, RMAppEvent] = TransitionTable(
    # The queue's answer.
    Rule([_S.SUBMITTED], _E.APP_ACCEPTED, _S.ACCEPTED, _M._start_attempt),
    Rule([_S.SUBMITTED, _S.KILLING], _E.APP_REJECTED, _S.FAILED, _M._end),
    # Running. A job is RUNNING while one of its containers is.
    Rule([_S.ACCEPTED], _E.ATTEMPT_REGISTERED, _S.RUNNING),
    Rule([_S.RUNNING], _E.TASK_LOST, _S.ACCEPTED),
    # The end. An attempt that ends by itself just before a kill keeps its own result.
    Rule([_S.RUNNING], _E.ATTEMPT_UNREGISTERED, _S.FINISHING, _M._record),
    Rule([*_ACTIVE, _S.FINISHING, _S.KILLING], _E.ATTEMPT_FINISHED, _S.FINISHED, _M._end),
    Rule(_ACTIVE, _E.ATTEMPT_FAILED, _S.ACCEPTED, _M._retry, when=_M._may_retry),
    Rule([*_ACTIVE, _S.KILLING], _E.ATTEMPT_FAILED, _S.FAILED, _M._fail),
    # Kill. One that comes before the queue's answer waits for that.
    Rule([_S.SUBMITTED], _E.KILL, _S.KILLING, _M._note_kill),
    Rule([_S.KILLING], _E.APP_ACCEPTED, None, _M._stop_work),
    Rule(_ACTIVE, _E.KILL, _S.KILLING, _M._kill),
    Rule([_S.FINISHING], _E.KILL, None, _M._stop_work),
    Rule([_S.KILLING], _E.ATTEMPT_KILLED, _S.KILLED, _M._end_killed),
    # An earlier resource manager killed the job's container, and died before it had saved the kill.
    Rule(_ACTIVE, _E.ATTEMPT_KILLED, _S.KILLED, _M._end_killed),
)
