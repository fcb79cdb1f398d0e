"""Tracks the clients that wait for a job's outcome, to tell when the job is no longer wanted."""

from msgspec import Struct

from aioyarn.actors.resource_manager.core.events import Caller, SubmitterTimeout, Withdrawal
from aioyarn.actors.resource_manager.core.outbox import CancelTimer, Outbox, Refusal, SetTimer
from aioyarn.protocols.errors import Interrupted
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages.client import RECONNECT_SECONDS

# Jobs share this, which keeps a waiting one small. It is replaced before anything is added.
_NOBODY: dict[str | None, SubmitterTimeout | None] = {}


class Submitter(Struct, frozen=True, gc=False):
    """The fields of an open `SubmitJob` call that matter later. Its spec would double a waiting job's."""

    ticket: str | None
    attached: bool
    receipt: bool
    reader: int


class Submitters:
    """The open `SubmitJob` calls of one job, and the clients that may yet come back for it.

    Only a job with a key has several. A submitter is *attached* if the job is to end with it, as for `run`
    and `map`. Each method that returns a bool returns whether the job is still wanted.
    """

    __slots__ = ("_absent", "_job", "_outbox", "calls")

    def __init__(self, outbox: Outbox, job: ApplicationId) -> None:
        self.calls: dict[Caller, Submitter] = {}
        self._outbox = outbox
        self._job = job
        # By ticket, the timer of each client whose connection has gone. An entry with no timer never expires.
        self._absent: dict[str | None, SubmitterTimeout | None] = _NOBODY

    @property
    def expects_anyone(self) -> bool:
        """Whether a submitter is there, or is still waited for."""
        return bool(self.calls) or any(self._absent.values())

    def replace(self, ticket: str) -> None:
        """Drop the earlier call of a client that is back, perhaps before we saw its old connection break."""
        if timer := self._absent.pop(ticket, None):
            self._outbox.add(CancelTimer(timer))
        for caller in [caller for caller, each in self.calls.items() if each.ticket == ticket]:
            del self.calls[caller]
            self._outbox.add(
                Refusal(
                    caller,
                    Interrupted("The caller has repeated this call, and the answer goes to the newer one"),
                )
            )

    def withdraw(self, caller: Caller, how: Withdrawal) -> bool:
        """Note that a submitter has stopped waiting. The last to cancel stays, to hear how the job ends."""
        if how is Withdrawal.CANCELLED:
            if len(self.calls) == 1 and not self._absent:
                return False
            del self.calls[caller]
            self._outbox.add(Refusal.of_withdrawn(caller))
            return True
        submitter = self.calls.pop(caller)
        if submitter.ticket is None or how is Withdrawal.CLOSED:
            return self.give_up_on(submitter.ticket, submitter.attached)
        self.wait_for(submitter.ticket, submitter.attached, RECONNECT_SECONDS, caller)
        return True

    def died(self, caller: Caller) -> bool:
        """Stop waiting for an absent client, whose process is gone."""
        for timer in self._absent.values():
            if timer is not None and timer.caller == caller:
                self._outbox.add(CancelTimer(timer))
                return self.give_up_on(timer.ticket, timer.is_attached)
        return True

    def wait_for(
        self, ticket: str | None, is_attached: bool, seconds: float | None, caller: Caller | None = None
    ) -> None:
        """Keep the job for an absent client for `seconds`, or with None, for good."""
        timer = None if seconds is None else SubmitterTimeout(self._job, ticket, is_attached, caller)
        self._absent = self._absent or {}
        self._absent[ticket] = timer
        if timer is not None and seconds is not None:
            self._outbox.add(SetTimer(timer, seconds))

    def give_up_on(self, ticket: str | None, is_attached: bool) -> bool:
        """Stop waiting for an absent client. One that was not attached wants the job to go on without it."""
        if ticket is not None:
            self._absent.pop(ticket, None)
        if not is_attached:
            self.wait_for(None, False, None)
        return bool(self.calls or self._absent)

    def clear(self) -> None:
        for timer in filter(None, self._absent.values()):
            self._outbox.add(CancelTimer(timer))
        self.calls, self._absent = {}, _NOBODY
