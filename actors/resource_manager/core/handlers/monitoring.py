"""Describes applications, containers and nodes for the page, the REST API and the operator's commands.

A viewer sees their own applications whole. Another user's are hidden, or with `Viewer.in_outline`, shown
without what may be private: commands, names made of them, metadata, services' addresses, and output.
"""

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from aioyarn.actors.resource_manager.core.events import Caller
from aioyarn.actors.resource_manager.core.handlers import container_details, usage_totals
from aioyarn.actors.resource_manager.core.handlers.applications import DISK_IS_FULL
from aioyarn.actors.resource_manager.core.handlers.submissions import Submissions
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.departed_nodes import DepartedNodes
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.protocols.details import (
    ApplicationDetails,
    ApplicationFilter,
    ApplicationHistory,
    ApplicationPage,
    ContainerDetails,
    ManagerStatus,
    NodeDetails,
    Viewer,
    is_in_queue,
)
from aioyarn.protocols.errors import AccessDenied, InvalidRequest, ProtocolError
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages import billing, client, monitor
from aioyarn.protocols.messages.finding import ATTEMPTS_PER_PAGE, JOBS_PER_PAGE, JobPage, SearchJobs
from aioyarn.protocols.records import AttemptReport, NodeReport
from aioyarn.protocols.resources import SLOTS, Resource
from aioyarn.protocols.tasks import TaskPage
from aioyarn.protocols.version import VERSION
from aioyarn.protocols.wire import Message

# A page ends after this many applications, even if few of them match, so that no request holds the loop.
_SEARCHED_PER_PAGE = 1000


class Monitoring:
    """Reads the model. It changes nothing, but for charging the containers whose usage is asked for."""

    def __init__(
        self, applications: Applications, nodes: Nodes, departed: DepartedNodes, submissions: Submissions
    ) -> None:
        self._applications = applications
        self._nodes = nodes
        self._inactive = departed.by_name
        self._submissions = submissions

    def answer(self, request: Message, caller: Caller, now: float) -> object:
        match request:
            case client.ListNodes():
                return [*(node.report() for node in self._nodes.active.values()), *self._departed_nodes()]
            case SearchJobs():
                return self._search_jobs(request, caller)
            case monitor.WhoAmI():
                return caller.user
            case monitor.GetManagerStatus():
                return self._status(caller, now)
            case monitor.DescribeApplications():
                return self._describe_applications(request, caller, now)
            case monitor.DescribeApplication():
                return self._describe_application(request, caller, now)
            case monitor.DescribeTasks():
                return self._describe_tasks(request, caller)
            case monitor.DescribeContainer():
                return self._describe_container(request, caller)
            case billing.GetUsageTotals():
                return usage_totals.totals_page(self._applications.meters, request, caller)
            case billing.GetUsageCounters():
                return usage_totals.queue_counters(self._applications.meters, request, caller)
            case monitor.DescribeNodes():
                return self._describe_nodes(request)
            case monitor.DescribeNodeContainers():
                return self._describe_node_containers(request, caller)
        raise ProtocolError(f"The resource manager does not handle {type(request).__name__}")

    def _status(self, caller: Caller, now: float) -> ManagerStatus:
        cluster = self._applications.cluster
        nodes = Counter(node.state.value for node in self._nodes.active.values())
        nodes.update(report.state.value for report in self._departed_nodes())
        config_file = cluster.config_file if caller.user is None else None
        states = Counter(self._applications.state_counts)
        return ManagerStatus(
            cluster.timestamp,
            now,
            VERSION,
            states,
            nodes,
            config_file,
            cluster.store_name,
            certificates=cluster.certificates,
            refused=self._submissions.refusals,
            started_at=cluster.started_at,
            unhealthy_nodes=self._nodes.health_reports(),
            problem=DISK_IS_FULL * self._applications.log_room.is_disk_full,
        )

    # Applications.

    def _describe_applications(
        self, request: monitor.DescribeApplications, caller: Caller, now: float
    ) -> ApplicationPage:
        viewer = _viewer(request.viewer, caller)
        page: list[ApplicationDetails] = []
        applications = self._applications.in_order(request.cursor, request.newest_first)
        for searched, application in enumerate(applications, 1):
            is_whole = viewer is None or viewer.user == application.user
            is_visible = is_whole or (viewer and viewer.in_outline)
            if is_visible and _matches(application, request.filter, is_whole):
                page.append(_details(application, is_whole))
            if len(page) == request.limit or searched == _SEARCHED_PER_PAGE:
                return ApplicationPage(page, application.id, now)
        return ApplicationPage(page, None, now)

    def _search_jobs(self, request: SearchJobs, caller: Caller) -> JobPage:
        wanted = request.filter
        if caller.user is not None and wanted.user not in (None, caller.user):
            raise AccessDenied(f"The token of user {caller.user} cannot see user {wanted.user}'s jobs")
        page, attempts, most = [], 0, min(request.limit, JOBS_PER_PAGE)
        for searched, application in enumerate(self._applications.in_order(request.cursor, True), 1):
            is_wanted = caller.user in (None, application.user) and _matches(application, wanted, True)
            if is_wanted and (status := application.master.job_status()) is not None:
                page.append(status)
                attempts += len(status.attempts)
            if len(page) == most or searched == _SEARCHED_PER_PAGE or attempts > ATTEMPTS_PER_PAGE:
                return JobPage(page, application.id)
        return JobPage(page)

    def _find(self, name: ApplicationId, viewer: Viewer | None, caller: Caller) -> tuple[RMApp, bool]:
        """Return an application, and whether the viewer may see it whole."""
        application, viewer = self._applications.look_up(name), _viewer(viewer, caller)
        is_whole = viewer is None or viewer.user == application.user
        if viewer is not None and not is_whole and not viewer.in_outline:
            raise AccessDenied(f"{name} belongs to another user")
        return application, is_whole

    def _describe_application(
        self, request: monitor.DescribeApplication, caller: Caller, now: float
    ) -> ApplicationHistory:
        application, is_whole = self._find(request.id, request.viewer, caller)
        containers, omits_some = (
            container_details.list_containers(application, is_whole)
            if request.with_containers
            else ([], False)
        )
        attempts = [_attempt(application, report, is_whole) for report in application.attempt_reports()]
        return ApplicationHistory(_details(application, is_whole), attempts, containers, now, omits_some)

    def _describe_tasks(self, request: monitor.DescribeTasks, caller: Caller) -> TaskPage:
        application, is_whole = self._find(request.id, request.viewer, caller)
        if (page := application.master.task_page(request, is_whole)) is None:
            raise InvalidRequest(f"{request.id} is not a sweep, and only a sweep lists its tasks")
        return page

    def _describe_container(self, request: monitor.DescribeContainer, caller: Caller) -> ContainerDetails:
        application, is_whole = self._find(request.id.application_id, request.viewer, caller)
        return container_details.find_container(application, request.id, is_whole)

    # Nodes.

    def _departed_nodes(self) -> Iterator[NodeReport]:
        return (each.report for name, each in self._inactive.items() if name not in self._nodes.active)

    def _describe_nodes(self, request: monitor.DescribeNodes) -> list[NodeDetails]:
        active, inactive = self._nodes.active, self._inactive
        names = (
            name for name in {*active, *inactive} if name > request.after and request.only in (None, name)
        )
        page = nsmallest(monitor.PAGE_SIZE, names)
        return [active[name].details() if name in active else inactive[name] for name in page]

    def _describe_node_containers(
        self, request: monitor.DescribeNodeContainers, caller: Caller
    ) -> list[ContainerDetails]:
        node, viewer = self._nodes.active.get(request.host), _viewer(request.viewer, caller)
        shown = []
        for container in (
            islice(node.allocated_containers(), container_details.MAX_CONTAINERS_SHOWN) if node else ()
        ):
            is_whole = viewer is None or viewer.user == container.owner.user
            if is_whole or (viewer and viewer.in_outline):
                shown.append(container_details.describe(container, is_whole))
        return shown


def _viewer(given: Viewer | None, caller: Caller) -> Viewer | None:
    """Return whose view to show, or None for everything. Only the cluster's own token may choose."""
    return given if caller.user is None else Viewer(caller.user)


def _matches(application: RMApp, wanted: ApplicationFilter, is_whole: bool) -> bool:
    machine, master, queue = application.machine, application.master, application.queue
    name = application.name if is_whole else application.public_name
    times = (wanted.started, application.submitted_at), (wanted.finished, application.finished_at or 0)
    return (
        (not wanted.states or machine.public_state in wanted.states)
        and wanted.final_status in (None, machine.final_status)
        and wanted.user in (None, application.user)
        and wanted.name in (None, name)
        and is_in_queue(queue, wanted.queue)
        and (not wanted.metadata or (is_whole and wanted.metadata.items() <= application.metadata.items()))
        and (not wanted.types or master.type.lower() in wanted.types)
        and (not wanted.tags or any(tag in wanted.tags for tag in master.tags))
        and all(span is None or span[0] <= int(time * 1000) <= span[1] for span, time in times)
        and (
            not wanted.text
            or wanted.text.lower() in f"{application.id}\n{name}\n{application.user}\n{queue}".lower()
        )
    )


def _details(application: RMApp, is_whole: bool) -> ApplicationDetails:
    master, report, usage = application.master, application.report(), application.usage_so_far()
    if not is_whole:
        report = replace(report, name=application.public_name, diagnostics=master.public_diagnostics())
        usage.cpu_seconds = usage.peak_memory = 0
    containers = application.allocated_containers()
    slots = Resource(resources={SLOTS: sum(each.slots for each in containers)})
    attempt = report.current_attempt_id and master.attempt_report(report.current_attempt_id)
    endpoint = master.endpoint() if is_whole else None
    return ApplicationDetails(
        report=report,
        phase=application.machine.state.value,
        is_job=master.is_job,
        is_whole=is_whole,
        allocated=Resource.total([*(each.resource for each in containers), slots]),
        usage=usage,
        label=application.label,
        launched_at=application.launched_at,
        expires_at=application.expires_at,
        attempt=_attempt(application, attempt, is_whole) if attempt else None,
        service_url=endpoint.url if endpoint else None,
        is_refused=application.refusal is not None,
        metadata=application.metadata if is_whole else {},
    )


def _attempt(application: RMApp, report: AttemptReport, is_whole: bool) -> AttemptReport:
    if is_whole or not report.diagnostics:
        return report
    return replace(report, diagnostics=application.master.public_diagnostics(report))
