"""Adds up what one container's processes have used: each launch of its command, and its health checks."""

from aioyarn.protocols.usage import NOT_MEASURED, Measured

# Health checks may use this much CPU time before it is worth a new checkpoint.
_UNSAVED_SECONDS = 1


class ContainerUsage:
    """`ended` is the use of the processes that have ended, which a checkpoint keeps.

    The launcher knows what the `running` one has used, and tells the next node manager too.
    `last_seconds` is how long the last command in `ended` ran, which tells its exit from any other.
    """

    __slots__ = ("_saved", "ended", "last_seconds", "running")

    def __init__(self, ended: Measured = NOT_MEASURED, last_seconds: float | None = None) -> None:
        self.ended = self._saved = ended
        self.last_seconds = last_seconds
        self.running = NOT_MEASURED

    @property
    def total(self) -> Measured:
        return self.ended if self.running is NOT_MEASURED else self.ended + self.running

    def command_ended(self, measured: Measured, seconds: float) -> None:
        """Count a launch that has ended. If its launcher has died, the last report is all that is known."""
        self.ended += self.running if measured == NOT_MEASURED else measured
        self.running, self.last_seconds = NOT_MEASURED, seconds or None

    def check_ended(self, measured: Measured) -> bool:
        """Count a health check, and return whether a checkpoint is due."""
        self.ended += measured
        if is_due := self.ended.cpu_seconds - self._saved.cpu_seconds >= _UNSAVED_SECONDS:
            self._saved = self.ended
        return is_due
