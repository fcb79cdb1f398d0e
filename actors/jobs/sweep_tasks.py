"""A sweep's unfinished tasks, and the order in which they get containers."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from aioyarn.actors.jobs.retries import Retries
from aioyarn.actors.jobs.run import TaskRun
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.jobs import Attempt, JobSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.scheduler import TASK, TaskRequest
from aioyarn.protocols.task_spec import TaskSpec


@dataclass(eq=False, slots=True)
class SweepTask:
    """A command that has no result yet.

    Attributes:
        index: Its place in the list of the client that fed it first.
        spec: The sweep's spec, with the task's `own` options if it has any.
        attempts: Those of its runs before the present `run`.
        is_cancelled: Whether a client has cancelled this task alone.
        queued_in: Its container, while that waits at a node for its turn.
    """

    number: int
    index: int
    name: bytes | None
    context: LaunchContext
    spec: JobSpec
    own: TaskSpec | None
    retries: Retries
    attempts: tuple[Attempt, ...] = ()
    run: TaskRun | None = None
    is_cancelled: bool = False
    queued_in: ContainerId | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.context.command)) + (self.own.size if self.own else 0)

    def needs_same_as(self, other: JobSpec) -> bool:
        return self.spec is other or (self.spec.resource == other.resource and self.spec.label == other.label)


class ReadyTasks:
    """The tasks that wait for a container, in `groups` that each have one ask at the scheduler.

    A group is a row of tasks that need the same container. The scheduler serves the oldest ask first, so
    tasks start in the order in which they came, and a stream of small ones cannot starve a large one. The
    group `TASK` is for containers of the sweep's own size, and is the only one in most sweeps.
    """

    __slots__ = ("_groups_made", "groups")

    def __init__(self) -> None:
        self.groups: dict[TaskRequest, deque[SweepTask]] = {}  # Oldest first. None is empty.
        self._groups_made = 0

    def __bool__(self) -> bool:
        return bool(self.groups)

    def __iter__(self) -> Iterator[SweepTask]:
        for group in self.groups.values():
            yield from group

    def add(self, task: SweepTask, sweep: JobSpec, is_retry: bool = False) -> None:
        """Put a task last, or a retry ahead of the other tasks of its size."""
        groups = self.groups.values() if is_retry else [next(reversed(self.groups.values()), None)]
        group = next((each for each in groups if each and task.needs_same_as(each[0].spec)), None)
        if group is None:
            group = self.groups[self._new_request(task, sweep)] = deque()
        (group.appendleft if is_retry else group.append)(task)

    def put_back(self, task: SweepTask, sweep: JobSpec) -> bool:
        """Put a task that has not run after all at the front, behind only retries and earlier tasks.

        Return whether that took a new group. The scheduler serves the oldest ask first, so the caller must
        then withdraw the other groups' asks and make them again.
        """
        group = next(iter(self.groups.values()), None)
        if group is not None and task.needs_same_as(group[0].spec):
            ahead = takewhile(lambda each: each.attempts or each.index < task.index, group)
            group.insert(len(list(ahead)), task)
            return False
        self.groups = {self._new_request(task, sweep): deque([task]), **self.groups}
        return True

    def _new_request(self, task: SweepTask, sweep: JobSpec) -> TaskRequest:
        self._groups_made += 1
        is_usual = task.needs_same_as(sweep) and not self.groups
        return TASK if is_usual else TaskRequest(f"task-{self._groups_made}")

    def take(self, request: TaskRequest) -> SweepTask | None:
        """Remove and return the first task of a group, or None if the group is gone."""
        if (group := self.groups.get(request)) is None:
            return None
        if len(group) == 1:
            del self.groups[request]
        return group.popleft()

    def discard(self, task: SweepTask) -> None:
        for request, group in list(self.groups.items()):
            if task in group:
                group.remove(task)
                if not group:
                    del self.groups[request]
