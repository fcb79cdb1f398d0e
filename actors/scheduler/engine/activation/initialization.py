"""Chooses which waiting jobs to initialize. A job that runs in slots cannot start until it is initialized.

In each leaf queue, only the first few waiting jobs of the first few users are chosen.
"""

from bisect import bisect_left, insort
from collections import Counter
from fractions import Fraction
from heapq import heapify, heappop, heappush

from aioyarn.actors.scheduler.engine.model.objects import SchedulerApp
from aioyarn.actors.scheduler.engine.queues.capacities import slot_user_limit_percent
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode

DEFAULT_INIT_PER_USER = 2

_JobEntry = tuple[int, SchedulerApp]


def initialization_limits(queue: QueueNode) -> tuple[int, int]:
    """Return how many users may have initialized jobs waiting, and how many jobs each may have."""
    users = 100 // max(Fraction(1), slot_user_limit_percent(queue.settings)) + 2
    return users, queue.settings.init_per_user or DEFAULT_INIT_PER_USER


class WaitingJobs:
    """A leaf's jobs that have launched no task yet. Each list is in job order."""

    def __init__(self) -> None:
        self.by_user: dict[str, list[_JobEntry]] = {}
        self.heads: list[_JobEntry] = []  # Each user's first job.
        self.initialized: list[_JobEntry] = []

    def add(self, application: SchedulerApp) -> None:
        entry, own = (application.order, application), self.by_user.setdefault(application.user, [])
        if own:
            _remove(self.heads, own[0])
        insort(own, entry)
        insort(self.heads, own[0])
        if application.initialized:
            insort(self.initialized, entry)

    def remove(self, application: SchedulerApp) -> None:
        entry, own = (application.order, application), self.by_user[application.user]
        _remove(self.heads, own[0])
        _remove(own, entry)
        if own:
            insort(self.heads, own[0])
        else:
            del self.by_user[application.user]
        if application.initialized:
            _remove(self.initialized, entry)

    def select(self, users: int, per_user: int) -> list[SchedulerApp]:
        """Return the jobs to initialize now, for at most `users` users and `per_user` jobs each.

        It walks the jobs in order, but reaches a user's next job only through the one before, so a long
        backlog costs nothing.
        """
        most, selected, counted = users * per_user, [], set[SchedulerApp]()
        ahead: Counter[str] = Counter()
        reachable = [*self.heads[:users], *self.initialized[:most]]
        heapify(reachable)
        while reachable and len(counted) < most:
            order, application = heappop(reachable)
            user = application.user
            if application in counted:
                continue
            if not application.initialized:
                if ahead[user] >= per_user or (user not in ahead and len(ahead) >= users):
                    continue
                selected.append(application)
            counted.add(application)
            ahead[user] += 1
            own = self.by_user[user]
            if (following := bisect_left(own, (order + 1,))) < len(own):
                heappush(reachable, own[following])
        return selected


class Initialization:
    """Tracks the jobs in slots that wait in each leaf."""

    def __init__(self) -> None:
        self.waiting: dict[QueueNode, WaitingJobs] = {}
        self.due: dict[QueueNode, None] = {}  # The leaves that have changed since the last pass.

    def add(self, application: SchedulerApp) -> None:
        counts = application.queue.slot_jobs_of
        counts[application.user] = counts.get(application.user, 0) + 1
        if application.waiting:
            self.waiting.setdefault(application.queue, WaitingJobs()).add(application)
            self.due[application.queue] = None

    def remove(self, application: SchedulerApp) -> None:
        """Stop tracking a job. Call it before the job's position changes, and `add` after."""
        queue = application.queue
        queue.slot_jobs_of[application.user] -= 1
        if not queue.slot_jobs_of[application.user]:
            del queue.slot_jobs_of[application.user]
        if application.waiting:
            self.waiting[queue].remove(application)
            self.due[queue] = None
            if not self.waiting[queue].by_user:
                del self.waiting[queue], self.due[queue]

    def select_due(self) -> list[SchedulerApp]:
        """Return the jobs to initialize in the leaves that have changed."""
        due, self.due = self.due, {}
        return [each for queue in due for each in self.waiting[queue].select(*initialization_limits(queue))]


def _remove(entries: list[_JobEntry], entry: _JobEntry) -> None:
    del entries[bisect_left(entries, (entry[0],))]
