"""The requests that find jobs, and that follow their changes of state."""

from typing import Annotated

from msgspec import Meta

from aioyarn.protocols.details import ApplicationFilter
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobStatus, Offset
from aioyarn.protocols.messages.client import PAGE_SIZE, ClientRequest, Ticket
from aioyarn.protocols.records import Name
from aioyarn.protocols.wire import Record, wire_tag

# A page of statuses ends with this many jobs, or once they list this many attempts together. So building and
# decoding one holds an event loop for only a few milliseconds.
JOBS_PER_PAGE = 250
ATTEMPTS_PER_PAGE = 2500


class JobPage(Record, frozen=True):
    """One page of a search. Only the last page has no `cursor`, and an earlier one may be empty."""

    jobs: list[JobStatus]
    cursor: ApplicationId | None = None


@wire_tag("SearchJobs")
class SearchJobs(ClientRequest[JobPage], frozen=True):
    """Get one page of the jobs that match, newest first. `cursor` comes from the previous page."""

    filter: ApplicationFilter
    cursor: ApplicationId | None = None
    limit: Annotated[int, Meta(ge=1, le=PAGE_SIZE)] = PAGE_SIZE


class JobEvent(Record, frozen=True):
    """A job has changed its state.

    Attributes:
        job: The job's status just after the change.
        at: When the cluster took note of the change, in epoch seconds.
        missed: How many events were dropped just before this one, because the listener was too far behind.
        is_catch_up: Whether the job was found in this state after a restart of the cluster, or after a long
            break of the link. States that it passed through meanwhile have no event.
    """

    job: JobStatus
    at: float
    missed: int = 0
    is_catch_up: bool = False


class EventPage(Record, frozen=True):
    """A listener's next events. `first` is the number of the first, so a jump shows how many were dropped."""

    events: list[JobEvent]
    first: int
    now: float


@wire_tag("ReadEvents")
class ReadEvents(ClientRequest[EventPage], frozen=True):
    """Confirm a listener's events before number `position`, and wait for more. It is safe to repeat.

    Attributes:
        listener: A name that the client has made up.
        user: The user whose jobs to follow. None is all that the token may see.
        queue: The path of the queue whose jobs to follow. The queues below it match too.
        position: How many events the listener has had, or has been told that it missed.
        started_at: When the listener began, by the manager's clock. The first request has None, and is
            answered at once.
        heard_at: The time of its latest event. A manager that does not know the listener catches up from it.
    """

    listener: Ticket
    user: Name | None = None
    queue: Name | None = None
    position: Offset = 0
    started_at: float | None = None
    heard_at: float = 0


@wire_tag("StopEvents")
class StopEvents(ClientRequest[None], frozen=True):
    """Forget a listener."""

    listener: Ticket
