"""Fetches the pickles that a function's job has left, unless this client must not unpickle them."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from aioyarn.actors.rpc.connection import Link
from aioyarn.clients.output_files import RunFiles
from aioyarn.protocols.errors import LogsGone
from aioyarn.protocols.jobs import JobOutcome
from aioyarn.protocols.messages.monitor import WhoAmI

_users: WeakKeyDictionary[Link, str | None] = WeakKeyDictionary()  # Whose token each link has.


class FetchedValues(NamedTuple):
    """The values of a job's last run, still pickled.

    Attributes:
        by_rank: What each replica has left, or b"" if nothing.
        cause: The rank that decided the outcome.
        tenant: If it is set, that user's token submitted the job, this client has another, and nothing was
            fetched.
        loss: A sentence, if a value is no longer kept.
    """

    by_rank: tuple[bytes, ...]
    cause: int
    tenant: str | None = None
    loss: str = ""


async def fetch_values(link: Link, outcome: JobOutcome) -> FetchedValues:
    nothing = (b"",) * len(outcome.values)
    for tenant in {each.tenant for each in outcome.values} - {None}:
        if link not in _users:
            _users[link] = await link.ask(WhoAmI())
        if _users[link] != tenant:
            return FetchedValues(nothing, outcome.cause, tenant)
    files = RunFiles(link, outcome.id, outcome.last_run)
    try:
        found = [await files.value(rank, value) for rank, value in enumerate(outcome.values)]
    except LogsGone:
        loss = "Its value is no longer kept: it was deleted with its logs, or a disk has lost it."
        return FetchedValues(nothing, outcome.cause, loss=loss)
    return FetchedValues(tuple(found), outcome.cause)
