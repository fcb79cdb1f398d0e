"""Rebuilds the applications, nodes and containers from the rows that the previous resource manager saved.

A large store takes seconds to recover. So the work is a generator, which yields after each small piece, and
the core runs `PIECES_PER_STEP` of them for each event. No other event may come in between.
"""

from collections.abc import Iterator
from itertools import islice

from aioyarn.actors.resource_manager.core.handlers.containers import ContainerTracker
from aioyarn.actors.resource_manager.core.handlers.nodes import NodeTracker
from aioyarn.actors.resource_manager.core.handlers.submissions import Submissions
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.masters.command import BuiltInCommand
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer, RMContainerEvent
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.messages.scheduler import Readmitted
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import (
    CLUSTER,
    USAGE,
    Rows,
    SavedAppState,
    SavedContainer,
    SavedDepartedNode,
    SavedKeptJobs,
    SavedNode,
    SavedNumbering,
    SavedSubmission,
)

# A step takes a few milliseconds. It sends the scheduler no more messages than that handles in one turn.
PIECES_PER_STEP = 64
_JOBS_PER_MESSAGE = 32

# The applications whose masters have yet to go on from their rows.
_Unresumed = dict[RMApp, tuple[SavedSubmission, Rows]]


class Recovery:
    """The recovery of one core. Call `begin`, and then `step` for as long as it `is_under_way`."""

    def __init__(
        self,
        outbox: Outbox,
        applications: Applications,
        nodes: Nodes,
        submissions: Submissions,
        node_tracker: NodeTracker,
        containers: ContainerTracker,
    ) -> None:
        self.is_under_way = False
        self._outbox = outbox
        self._applications = applications
        self._nodes = nodes
        self._submissions = submissions
        self._node_tracker = node_tracker
        self._containers = containers
        self._pieces: Iterator[None] = iter(())
        # The jobs that share a `Readmit`, by the id of the first, until the scheduler has answered it.
        self._followers: dict[ApplicationId, list[RMApp]] = {}

    def begin(self, stored: dict[int, Rows]) -> None:
        """Take the first step. Each application's rows leave `stored` as it is rebuilt, to free them."""
        self._pieces, self.is_under_way = self._recover(stored), True
        self.step()

    def step(self) -> None:
        for _ in islice(self._pieces, PIECES_PER_STEP):
            pass

    def readmitted(self, message: Readmitted) -> None:
        if application := self._applications.get(message.application):
            application.readmitted(message.placement)
        for follower in self._followers.pop(message.application, ()):
            follower.readmitted(message.placement)

    def _recover(self, stored: dict[int, Rows]) -> Iterator[None]:
        applications = self._applications

        # 1. The nodes, which the containers refer to, and the cluster's other rows.
        own = stored.get(CLUSTER, Rows())
        applications.last_number = (own.get(SavedNumbering) or SavedNumbering(0)).last_application
        yield from self._node_tracker.restore_in_steps(own.all(SavedNode).values())
        self._node_tracker.departed.restore(own.all(SavedDepartedNode).values())
        applications.meters.ledger.restore(stored.get(USAGE, Rows()))
        yield from applications.kept.restore_in_steps(own.all(SavedKeptJobs).values())

        # 2. The applications, and their containers.
        queued_at: dict[RMApp, float] = {}
        unresumed: _Unresumed = {}
        for number in sorted(stored):
            if number > CLUSTER:
                self._rebuild(number, stored.pop(number), queued_at, unresumed)
                yield
        ended: list[tuple[RMContainer, ContainerEnded]] = []
        yield from self._restore_containers(unresumed, ended)

        # 3. The scheduler.
        yield from self._readmit(queued_at, unresumed)

        # 4. Dependencies. One that has left the history must have succeeded: a failure would have been saved
        # as the job's `failed_dependency`.
        for job, (submission, _) in unresumed.items():
            if job.is_held and not job.is_ending:
                assert submission.job is not None and isinstance(job.master, BuiltInMaster)
                for other in filter(None, map(applications.get, submission.job.after)):
                    job.master.come_after(other)
                    yield
            yield

        # 5. The masters, in the order in which their applications ended, so that the history keeps its order.
        finished_at = {}
        for application in unresumed:
            finished_at[application] = application.finished_at or 0
            yield
        for application in sorted(finished_at, key=finished_at.__getitem__):
            submission, rows = unresumed.pop(application)
            yield from application.master.load_in_steps(rows)
            application.resume(submission, rows)
            yield

        # 6. The containers that ended while the previous manager was stopping.
        for container, report in ended:
            self._containers.fire(container, RMContainerEvent.FINISHED, report)
            yield
        self.is_under_way = False

    def _rebuild(self, number: int, rows: Rows, queued_at: dict[RMApp, float], unresumed: _Unresumed) -> None:
        """Put an application in the registry, and note when it has joined its queue's order."""
        if (submission := rows.get(SavedSubmission)) is None or (state := rows.get(SavedAppState)) is None:
            return
        name, job = ApplicationId.of(self._applications.cluster.timestamp, number), submission.job
        if job is not None:
            application, _ = self._submissions.add_job(name, submission.user, job)
        else:
            assert submission.application is not None
            application = self._submissions.add_application(name, submission.user, submission.application)
        application.restore(submission, state)
        self._applications.tickets.add(submission.ticket, application)
        queued_at[application] = max(submission.submitted_at, (job and job.start_at) or 0)
        master = application.master
        if isinstance(master, BuiltInCommand) and not application.is_held and master.stays_dormant(rows):
            # Such a job depends on no other, and its resuming sends no message. So its rows can go at once.
            application.resume(submission, rows)
        else:
            unresumed[application] = submission, rows

    def _restore_containers(
        self, unresumed: _Unresumed, ended: list[tuple[RMContainer, ContainerEnded]]
    ) -> Iterator[None]:
        """Give the applications their containers, and add those whose rows have an end to `ended`."""
        found = []
        for application, (_, rows) in unresumed.items():
            found += [(application, *row) for row in rows.all(SavedContainer).items()]
            yield
        found.sort(key=lambda row: row[2].granted_at)
        # Allocations are numbered in the order of their grants, so these get numbers below any new one.
        for allocation, (application, name, saved) in enumerate(found, -len(found)):
            node = self._nodes.known[saved.node.host, saved.node_identity]
            is_launched_by_rm = saved.for_master or application.master.launches_containers
            container = RMContainer.restored(
                self._outbox, ContainerId(name), application, node, saved, allocation, is_launched_by_rm
            )
            application.add_container(container)
            if saved.report is not None:
                ended.append((container, saved.report))
            yield

    def _readmit(self, queued_at: dict[RMApp, float], unresumed: _Unresumed) -> Iterator[None]:
        """Send the scheduler the applications in the order in which they joined their queues.

        Those that had started go first, so that waiting ones cannot take their places under the limits on
        active applications. Dormant jobs, which are resumed already, go in runs of those that are alike.
        """
        waiting = []
        for application in sorted(queued_at, key=queued_at.__getitem__):
            if application.is_under_way:
                application.readmit()
            else:
                waiting.append(application)
            yield
        alike: list[RMApp] = []
        for application in waiting:
            is_alone = application in unresumed
            if alike and (
                is_alone or len(alike) == _JOBS_PER_MESSAGE or not _are_alike(alike[0], application)
            ):
                self._readmit_together(alike)
                alike = []
            if is_alone:
                application.readmit()
            else:
                alike.append(application)
            yield
        if alike:
            self._readmit_together(alike)

    def _readmit_together(self, jobs: list[RMApp]) -> None:
        first, *followers = jobs
        self._followers[first.id] = followers
        first.readmit_with_first_ask(followers)


def _are_alike(one: RMApp, other: RMApp) -> bool:
    return (
        one.queue == other.queue
        and one.priority == other.priority
        and one.sizes == other.sizes
        and one.master.needs == other.master.needs
    )
