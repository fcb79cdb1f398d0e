"""Answers clients' questions about queues and demand. Nothing here changes the engine."""

from collections.abc import Iterable, Iterator

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.queues.access import UserWithGroups, may_administer, may_submit
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.actors.scheduler.engine.reports import details
from aioyarn.actors.scheduler.engine.reports.audit import validate
from aioyarn.actors.scheduler.engine.reports.slot_info import scheduling_info
from aioyarn.actors.scheduler.engine.reports.summaries import queue_reports
from aioyarn.protocols import codec
from aioyarn.protocols.details import Demand, QueueAccess, QueueDetails
from aioyarn.protocols.errors import InvalidState, NotFound
from aioyarn.protocols.messages.client import ListQueues
from aioyarn.protocols.records import QueueReport

REPORTS_PER_PAGE = 500


def list_queues(engine: Engine, request: ListQueues) -> list[QueueReport] | list[bytes]:
    reports = queue_reports(engine, request.label)
    if not request.in_pages:
        return reports
    starts = range(0, len(reports), REPORTS_PER_PAGE)
    return [codec.encode_value(reports[start : start + REPORTS_PER_PAGE]) for start in starts]


def list_queue_paths(engine: Engine, name: str | None) -> list[str]:
    return [queue.name for queue in (engine.tree.find(name) if name else engine.tree.root.walk())]


def describe_queues(engine: Engine, paths: Iterable[str]) -> list[QueueDetails]:
    return [details.queue_details(engine, queue) for queue in _queues_at(engine, paths)]


def describe_access(engine: Engine, person: UserWithGroups, paths: Iterable[str]) -> list[QueueAccess]:
    return [
        QueueAccess(queue.name, may_submit(person, queue), may_administer(person, queue))
        for queue in _queues_at(engine, paths)
    ]


def describe_demand(engine: Engine, application_ids: Iterable[str]) -> list[Demand | None]:
    """Return what each application is asking for, or None for one that is in no queue."""
    found = map(engine.applications.get, application_ids)
    return [None if application is None else details.demand(engine, application) for application in found]


def describe_slots(engine: Engine, name: str, has_slots: bool) -> str:
    """Return a queue's scheduling information, in the text form of Hadoop's slot scheduler."""
    if not has_slots:
        raise InvalidState("Scheduling information is about slots, and the cluster has none")
    found = engine.tree.find(name)
    if len(found) != 1:
        paths = ", ".join(queue.name for queue in found)
        raise NotFound(
            f"Queue {name} is ambiguous. Give its path: {paths}" if found else f"There is no queue {name}"
        )
    return "\n".join(scheduling_info(engine, found[0], found[0].settings))


def check_idle(engine: Engine) -> None:
    """Recount all that the engine keeps count of, and raise `InvalidState` if it still holds any work."""
    validate(engine)
    if engine.allocations or engine.applications:
        raise InvalidState(
            f"The scheduler still has {len(engine.allocations)} allocations "
            f"and {len(engine.applications)} applications"
        )


def _queues_at(engine: Engine, paths: Iterable[str]) -> Iterator[QueueNode]:
    """Yield the queues with these full paths, leaving out any that is gone. The root's path is empty."""
    for path in paths:
        yield from engine.tree.find(f"root.{path}" if path else "root")
