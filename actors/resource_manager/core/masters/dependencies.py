"""What a job waits for before it asks for a container: the jobs in `after`, and its `start_at`."""

from datetime import UTC, datetime, timedelta
from math import ceil

from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.states import FinalStatus


class Dependencies:
    """It is true while any of them is unfinished. A failure is noted as the job's `failed_dependency`."""

    __slots__ = ("_job", "_unfinished")

    def __init__(self, job: RMApp) -> None:
        self._job = job
        self._unfinished: dict[ApplicationId, RMApp] = {}

    def __bool__(self) -> bool:
        return bool(self._unfinished)

    def add(self, other: RMApp) -> None:
        self._unfinished[other.id] = other
        if other.retired:
            self.note_end(other.id)
        else:
            other.dependents = other.dependents or {}
            other.dependents[self._job] = None

    def note_end(self, dependency: ApplicationId) -> bool:
        """Take the news that a job has ended. Return whether this job was waiting for that."""
        other = self._unfinished.get(dependency)
        # A sweep's rerun has the id of the earlier run, so the news may be about that run.
        if other is None or not other.retired:
            return False
        del self._unfinished[dependency]
        if other.machine.final_status is not FinalStatus.SUCCEEDED:
            self._job.failed_dependency = self._job.failed_dependency or other.id
        return True

    def drop(self) -> None:
        """Stop waiting, because the job itself is ending."""
        while self._unfinished:
            if dependents := self._unfinished.popitem()[1].dependents:
                dependents.pop(self._job, None)

    def explain(self) -> str:
        count, first = len(self._unfinished), next(iter(self._unfinished))
        return f"It comes after {count} unfinished job{'s, such as' if count > 1 else ':'} {first}."


def explain_start_time(start_at: float, now: float) -> str:
    when, left = datetime.fromtimestamp(start_at, UTC), timedelta(seconds=ceil(start_at - now))
    return f"It waits for its start_at, {when:%Y-%m-%d %H:%M:%S} UTC, which is in {left}."
