"""The master of a sweep, as `Cluster.map` makes: one job of many commands.

Clients feed the commands a few at a time, each with its index, and read the results back. The master takes
more only while few tasks wait and few results are unread, so a sweep of any length needs little memory.
It starts tasks only while little of their output is unread, so it needs little disk either.
Inside the sweep a task goes by its number, which `sweep_results.py` explains.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from aioyarn.actors.jobs.effects import Alarm, AlarmKey, AlarmPurpose, AskMoreOfSize, Effect, NeedInputs
from aioyarn.actors.jobs.master import Grant, Master
from aioyarn.actors.jobs.retries import Retries, as_cancelled
from aioyarn.actors.jobs.run import TaskRun
from aioyarn.actors.jobs.sweep_reader import SweepReader
from aioyarn.actors.jobs.sweep_results import SweepResults, UnclaimedResults
from aioyarn.actors.jobs.sweep_tasks import ReadyTasks, SweepTask
from aioyarn.actors.jobs.task_history import KEPT_DIAGNOSTICS_CHARACTERS, command_line
from aioyarn.protocols.errors import InvalidRequest, NotFound, QueueFull
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.jobs import Attempt, JobOutcome, JobSpec, TaskCounts, TaskResult
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.client import SWEEP_LOW_WATER, FeedSweep
from aioyarn.protocols.messages.scheduler import TASK, TaskRequest
from aioyarn.protocols.saved import (
    Rows,
    SavedNamedTask,
    SavedResult,
    SavedRetries,
    SavedRun,
    SavedSweep,
    SavedTaskSpec,
)
from aioyarn.protocols.states import CANNOT_START, ExitStatus, Reason
from aioyarn.protocols.task_spec import TaskSpec
from aioyarn.protocols.tasks import TaskState, TaskStatus

MAX_STORED_BYTES = 2**30
_ATTEMPTS_PER_READ = 1024
TASK_CANCELLED = Reason.CANCELLED, "The task was cancelled."


class SweepMaster(Master):
    """Runs each command that its readers feed. `stored` may hold results of an earlier run under its key."""

    max_unread_bytes = 2**62  # The resource manager sets this, as it does `now`.

    def __init__(self, job: ApplicationId, spec: JobSpec, stored: SweepResults) -> None:
        super().__init__(job, spec)
        self.readers: dict[SweepReader, None] = {}
        self.unclaimed = UnclaimedResults(stored)
        self._stored = stored
        self._tasks: dict[int, SweepTask] = {}
        self._ready = ReadyTasks()
        self._sizes_asked: dict[TaskRequest, JobSpec] = {}  # For each open ask but `TASK`, one of its tasks.
        self._cancelled_tasks = 0  # Those that were cancelled one by one. They have results.
        self._numbers_cut_short: dict[bytes, int] = {}  # By name, so that their logs can still be found.
        self._running = self._succeeded = self._failed = self._cut_short = self._commands_fed = 0
        self._first_failure: JobOutcome | None = None
        self._has_begun = self.has_finished = self.has_all_commands = False
        self._has_served_a_reader = False  # One that has left had all its results.

    def begin(self) -> None:
        self._has_begun = True
        if self._ready:
            self._ask()
        self._finish_if_done()

    def counts(self) -> dict[str, TaskCounts]:
        idle = len(self._tasks) - self._running
        ended = self._cut_short + self._cancelled_tasks
        waiting, cancelled = (0, ended + idle) if self._cancelled else (idle, ended)
        return {TASK.kind: TaskCounts(waiting, self._running, self._succeeded, self._failed, cancelled)}

    def tasks(self) -> list[TaskStatus]:
        """Return the unfinished tasks, and the ended ones that are still kept, in no order."""
        found = {task.index: task for task in self._stored.ended_tasks if task.index not in self.unclaimed}
        idle = TaskState.CANCELLED if self._cancelled else TaskState.WAITING
        for number, task in self._tasks.items():
            state, latest = (TaskState.RUNNING, task.run.attempts) if task.run else (idle, ())
            found[number] = TaskStatus(
                number, state, command_line(task.context.command), task.attempts + latest
            )
        return list(found.values())

    def earlier_attempts(self) -> Iterator[Attempt]:
        """Yield the attempts of the ended runs of all those tasks."""
        for ended in self._stored.ended_tasks:
            yield from ended.attempts
        for task in self._tasks.values():
            yield from task.attempts

    def undelivered_containers(self) -> Collection[ContainerId]:
        outcomes = [outcome for reader in self.readers for outcome in reader.with_logs.values()]
        if not self._stored.keeps_all:  # Its client may be reconnecting.
            outcomes += (self._stored[number] for number in self._stored)
        return {
            *self._runs,
            *(each for outcome in outcomes for each in outcome.containers_with_long_output()),
        }

    def explain(self) -> str | None:
        if self._ready and self._is_held_back:
            unread = min(reader.bytes_in_logs for reader in self.readers if reader.awaited)
            return f"It starts no more tasks while its client has {unread} bytes of output to read."
        if self._running or self._ready:
            return None
        if self._tasks:
            return (
                f"All {len(self._tasks)} of its unfinished tasks have failed, "
                "and are retried after their retry_delay."
            )
        unread = sum(len(reader.unread) for reader in self.readers)
        return f"It waits for its client, which has {unread} results to read and has given it no more to run."

    # Clients.

    def bytes_to_run(self, request: FeedSweep) -> int:
        """Check a feed, and return the size of those of its commands that would be run."""
        if not all(command for _, command in request.commands):
            raise InvalidRequest("The command is empty")
        if request.names and len(request.names) != len(request.commands):
            raise InvalidRequest("A keyed sweep needs one name for each command")
        if request.options and len(request.options) != len(request.commands):
            raise InvalidRequest("A sweep needs options for each command, or for none")
        new = [
            sum(map(len, command)) + (own.size if own else 0)
            for index, command, name, own in self._fed(request)
            if not self._has(self._stored.find(index, name))
        ]
        if new and self._stored.size > MAX_STORED_BYTES:
            raise QueueFull(
                f"A sweep with a key may keep at most {MAX_STORED_BYTES} bytes of results. Split it, "
                "or leave out the key"
            )
        return sum(new)

    def feed(self, reader: SweepReader, request: FeedSweep) -> None:
        """Take commands from a client, once `bytes_to_run` has checked them.

        A client that has reconnected feeds each command that it has no result for again, even if the sweep
        has ended. So a command is run only if it has neither a stored result nor a task.
        """
        if reader.has_fed_all:
            return
        stored = self._stored
        # All are made before any is added, since one may turn out to be malformed.
        for task in [self._new_task(*each) for each in self._fed(request)]:
            index = task.index
            if (number := stored.find(index, task.name)) is None:
                number = stored.unused_number if self._has(index) else index
            if number in stored:
                reader.add(TaskResult(index, stored[number]))
                self._claim(number)
            elif number in self._tasks:
                reader.awaited[number] = index
            elif self._takes_commands:
                reader.awaited[number] = index
                self._add_task(number, task)
                if task.own is not None and task.own.refusal:
                    self._refuse(task, task.own.refusal)
                else:
                    self._ready.add(task, self._spec)
            if index in request.cancelled and number in self._tasks:
                self._cancel_task(self._tasks[number])
            self._commands_fed = max(self._commands_fed, index + 1)
        for name in request.earlier_names if self.unclaimed else ():
            if (number := stored.number_of(name)) is not None:
                self._claim(number)
        self.unclaimed.save(self.history.writer)
        reader.has_fed_all = request.is_last
        self.has_all_commands |= request.is_last and not request.is_broken
        self._ask()
        self._finish_if_done()

    def _fed(self, request: FeedSweep) -> Iterator[tuple[int, list[str], bytes | None, TaskSpec | None]]:
        has_names = request.names and self._stored.keeps_all
        for place, (index, command) in enumerate(request.commands):
            own = request.options[place] if request.options else None
            yield index, command, request.names[place] if has_names else None, own

    def _has(self, number: int | None) -> bool:
        return number is not None and (number in self._tasks or number in self._stored)

    @property
    def _takes_commands(self) -> bool:
        return self._cancelled is None and not self.has_finished

    def _claim(self, number: int) -> None:
        """Have the result of an earlier run count for this one too."""
        if number in self.unclaimed and self._takes_commands:
            self.unclaimed.remove(number)
            self._count(number, self._stored[number])

    def held_bytes(self) -> int:
        """Return the size of the waiting commands, of tasks' own options, and of a keyed sweep's results."""
        return sum(task.size for task in self._tasks.values() if task.own or not task.run) + self._stored.size

    def has_room(self, reader: SweepReader) -> bool:
        """Return whether this client may feed more commands."""
        return self._unsent_tasks() <= SWEEP_LOW_WATER and len(reader.unread) <= SWEEP_LOW_WATER

    def _unsent_tasks(self) -> int:
        """Return how many unfinished tasks are at no node."""
        return len(self._tasks) - self._running

    def read(self, reader: SweepReader) -> list[TaskResult]:
        """Return as many of the client's unread results as fit in one answer."""
        results, attempts = [], 0
        while reader.unread and attempts < _ATTEMPTS_PER_READ:
            results.append(reader.unread.popleft())
            attempts += len(results[-1].outcome.attempts) or 1
        reader.unconfirmed = [result.index for result in results]
        return results

    def confirm(self, reader: SweepReader) -> None:
        """Note that the client has received the results of its last `read`."""
        self._stored.confirm(reader.unconfirmed, self.history.writer)
        if reader.with_logs:
            for outcome in filter(None, (reader.with_logs.pop(index, None) for index in reader.unconfirmed)):
                reader.bytes_in_logs -= outcome.bytes_in_logs
            self._ask()
        reader.unconfirmed = []
        self._finish_if_done()

    def leave(self, reader: SweepReader) -> None:
        del self.readers[reader]
        self._ask()
        self._has_served_a_reader |= reader.is_done
        self._finish_if_done()

    # Single tasks, which a client names as it did when it fed them.

    def is_unfinished(self, index: int, name: bytes | None) -> bool:
        return self._stored.find(index, name) in self._tasks

    def attempts_of(self, index: int, name: bytes | None) -> tuple[Attempt, ...]:
        """Return a task's attempts so far. Raises `NotFound`."""
        number = self._numbers_cut_short.get(name or b"", self._stored.find(index, name))
        if number is not None:
            if task := self._tasks.get(number):
                return task.attempts + (task.run.attempts if task.run else ())
            if number in self._stored:
                return self._stored[number].attempts
            if ended := self._stored.ended_tasks.get(number):
                return ended.attempts
        raise NotFound(
            f"{self.history.job} lists no task {index}: it has not been sent, or is no longer kept"
        )

    def cancel_task(self, index: int, name: bytes | None) -> None:
        if (number := self._stored.find(index, name)) is not None and number in self._tasks:
            self._cancel_task(self._tasks[number])
            self._ask()
            self._finish_if_done()

    def _cancel_task(self, task: SweepTask) -> None:
        if task.is_cancelled or self._cancelled is not None:
            return
        task.is_cancelled = True
        if task.run is not None:
            self.history.writer.put(SavedTaskSpec(task.own, is_cancelled=True), task.number)
            task.run.stop(*TASK_CANCELLED)
        else:
            self._ready.discard(task)
            self._finish_unstarted(task, *TASK_CANCELLED)

    def forget_cancelled(self) -> None:
        """Have the tasks that were cancelled in a keyed sweep's last run start afresh in this one."""
        for number in list(self._stored.cancelled):
            self._stored.remove_cancelled(number, self.history.writer)
            self.unclaimed.remove(number)

    # Recovery.

    def restore_results(self, rows: Rows) -> Iterator[None]:
        """Take the saved results out of `rows`, and yield after each, since there may be a million.

        A sweep that has ended needs them too, though it is not restored.
        """
        stored, saved = self._stored, rows.all(SavedResult)
        self.unclaimed.restore(rows)
        numbers = []
        for key in saved:
            numbers.append(int(key))
            yield
        for number in sorted(numbers):
            result = saved.pop(str(number))
            stored.add(number, result.outcome, result.name)
            stored.register(number, result.name)
            if stored.keeps_all and number not in self.unclaimed:
                self._count(number, result.outcome)
            yield
        stored.ended_tasks.restore(rows)
        if not stored.keeps_all and (counts := rows.get(SavedSweep)):
            self._succeeded, self._failed = counts.succeeded, counts.failed
            self._first_failure, self._cancelled_tasks = counts.first_failure, counts.cancelled
        self._cut_short = max(0, stored.ended_tasks.count(TaskState.CANCELLED) - self._cancelled_tasks)

    def _restore(self, rows: Rows) -> None:
        """Load the tasks that were running or waiting for a retry. Clients feed the others again."""
        runs = {run.attempts[0].task: run for run in rows.all(SavedRun).values()}
        for number, saved in rows.all(SavedRetries).items():
            task = self._restore_task(number, saved.command, rows)
            task.retries, task.attempts = Retries(task.spec, saved), saved.attempts
            if number not in runs:
                self._retry_after(task, max(0.0, saved.due_at - self.now))
        for number, run in runs.items():
            self._start_task(
                self._tasks.get(int(number)) or self._restore_task(number, run.command, rows), run
            )

    def _restore_task(self, number: str, command: list[str], rows: Rows) -> SweepTask:
        named = rows.get(SavedNamedTask, number)
        index, name = (named.index, named.name) if named else (int(number), None)
        saved = rows.get(SavedTaskSpec, number) or SavedTaskSpec()
        task = self._new_task(index, command, name, saved.options)
        task.is_cancelled = saved.is_cancelled
        self._add_task(int(number), task)
        return task

    # Tasks.

    def _new_task(
        self, index: int, command: list[str], name: bytes | None, own: TaskSpec | None
    ) -> SweepTask:
        spec = self._spec if own is None else own.applied_to(self._spec, command)
        context = LaunchContext(command, spec.context.env) if own is None else spec.context
        return SweepTask(index, index, name, context, spec, own, Retries(spec))

    def _add_task(self, number: int, task: SweepTask) -> None:
        self._stored.register(number, task.name)
        task.number, self._tasks[number] = number, task
        if task.own is not None and task.own.inputs:
            self.effects.append(NeedInputs(task.own.inputs, True))

    def _name_for_command(self, task: str) -> str:
        return str(self._tasks[int(task)].index)

    def _ask(self) -> None:
        if not self._has_begun or self._cancelled is not None:
            return
        groups = {} if self._is_held_back else self._ready.groups
        for request in [each for each in self._asked if each not in groups]:
            self._ask_for(request, 0)
        if self._sizes_asked:
            self._sizes_asked = {each: self._sizes_asked[each] for each in self._asked if each != TASK}
        for request, group in groups.items():
            if request is not TASK:
                self._sizes_asked[request] = group[0].spec
            self._ask_for(request, len(group))

    def _change_of_ask(self, request: TaskRequest, change: int) -> Effect:
        if (spec := self._sizes_asked.get(request)) is None:
            return super()._change_of_ask(request, change)
        return AskMoreOfSize(request, change, spec.resource, spec.label)

    def ask_refused(self, request: TaskRequest, why: str) -> None:
        self._asked.pop(request, None)
        while task := self._ready.take(request):
            self._refuse(task, why)
        self._finish_if_done()

    def _refuse(self, task: SweepTask, why: str) -> None:
        self._finish_unstarted(task, Reason.LAUNCH_FAILED, why, CANNOT_START)

    def _finish_unstarted(
        self, task: SweepTask, reason: Reason, why: str, status: int = ExitStatus.INVALID
    ) -> None:
        """End a task that is not running. It may have run before, and be waiting for a retry."""
        outcome = JobOutcome(self.history.job, reason, task.attempts, None, status, why)
        self._finish_task(task, task.retries.with_last_output(outcome))

    @property
    def _is_held_back(self) -> bool:
        """Whether each client that waits for a task has too much output to read already."""
        is_behind = [each.bytes_in_logs > self.max_unread_bytes for each in self.readers if each.awaited]
        return bool(is_behind) and all(is_behind)

    def _use_grant(self, request: TaskRequest, grant: Grant) -> bool:
        if (task := self._ready.take(request)) is None:
            return False
        if task.own is not None and not task.retries.runs:
            self.history.writer.put(SavedTaskSpec(task.own), task.number)
        if task.name is not None and not task.retries.runs:
            self.history.writer.put(SavedNamedTask(task.name, task.index), task.number)
        self._start_task(
            task, self._new_run(grant, task.retries.runs + 1, str(task.number), task.context.command)
        )
        return True

    def _start_task(self, task: SweepTask, run: SavedRun) -> None:
        task.retries.runs = run.number
        self._running += 1
        task.run = self._start(run, task.context, spec=task.spec)

    def _run_ended(self, run: TaskRun, outcome: JobOutcome) -> None:
        task = self._tasks[int(run.task)]
        task.run = None
        self._running -= 1
        if task.attempts:
            outcome = replace(outcome, attempts=task.attempts + outcome.attempts)
        if self._cancelled is not None:
            self._finish_task(task, as_cancelled(outcome, self._cancelled))
            if not self._runs:
                self._finish_stopped()
        elif task.is_cancelled or (delay := task.retries.delay_after(outcome)) is None:
            self._finish_task(task, as_cancelled(outcome, TASK_CANCELLED) if task.is_cancelled else outcome)
            if outcome.bytes_in_logs or not self._asked:
                self._ask()
            self._finish_if_done()
        else:
            task.attempts = outcome.attempts
            saved, command = task.retries.saved(self.now + delay), list(task.context.command)
            self.history.writer.put(replace(saved, command=command, attempts=task.attempts), task.number)
            self._retry_after(task, delay)

    def _retry_after(self, task: SweepTask, delay: float) -> None:
        self.effects.append(Alarm(AlarmKey(AlarmPurpose.RETRY, str(task.number)), delay))

    def _alarm_fired(self, key: AlarmKey) -> None:
        if (task := self._tasks.get(int(key.subject))) and task.attempts and task.run is None:
            self._ready.add(task, self._spec, is_retry=True)
            self._ask()

    def _finish_task(self, task: SweepTask, outcome: JobOutcome) -> None:
        """Store a task's result, and queue it for each client that awaits it."""
        number, stored, writer = task.number, self._stored, self.history.writer
        del self._tasks[number]
        if task.own is not None and task.own.inputs:
            self.effects.append(NeedInputs(task.own.inputs, False))
        is_cut_short = self._cancelled is not None and not outcome.ok and not task.is_cancelled
        if task.attempts:
            writer.delete(SavedRetries, number)
        if task.name is not None and task.retries.runs:
            writer.delete(SavedNamedTask, number)
        if (task.own is not None or task.is_cancelled) and task.retries.runs:
            writer.delete(SavedTaskSpec, number)
        # A task that the cancellation cut short has no result: it runs if the sweep is submitted again.
        if is_cut_short:
            self._cut_short += 1
            state = TaskState.CANCELLED
            stored.unregister(number, task.name)
            if task.name is not None:
                self._numbers_cut_short[task.name] = number
        else:
            state = self._count(number, outcome)
            stored.add(number, outcome, task.name)
            writer.put(SavedResult(outcome, task.name), number)
            if not stored.keeps_all:
                writer.put(
                    SavedSweep(self._succeeded, self._failed, self._first_failure, self._cancelled_tasks)
                )
        ending = outcome.reason, outcome.exit_code, outcome.diagnostics[-KEPT_DIAGNOSTICS_CHARACTERS:]
        status = TaskStatus(number, state, command_line(task.context.command), outcome.attempts, *ending)
        stored.ended_tasks.add(status, writer)
        for reader in self.readers:
            if (index := reader.awaited.pop(number, None)) is not None:
                reader.add(TaskResult(index, outcome, is_cut_short))

    def _count(self, number: int, outcome: JobOutcome) -> TaskState:
        """Count a result, and return the state that it counts as."""
        if outcome.ok:
            self._succeeded += 1
            return TaskState.SUCCEEDED
        if outcome.reason is Reason.CANCELLED:
            self._cancelled_tasks += 1
            return TaskState.CANCELLED
        self._failed += 1
        if self._first_failure is None:
            self._first_failure = replace(
                outcome, diagnostics=f"The first was task {number}: {outcome.diagnostics}"
            )
        return TaskState.FAILED

    def _finish_if_done(self) -> None:
        """Finish once every task has ended and every client has confirmed its results.

        A finished job may leave the history, and its unread results would go with it. A keyed sweep keeps
        those, so once one client has had all of its own, the sweep does not wait for another that is away.
        """
        if self._tasks or self.has_finished or not self._has_begun or self._cancelled is not None:
            return
        if (self.readers or self._has_served_a_reader) and all(reader.is_done for reader in self.readers):
            self.has_finished = True
            if not self.has_all_commands:
                why = f"Its client's iterable failed after {self._commands_fed} command(s)."
                self._finish(JobOutcome(self.history.job, Reason.EXITED, (), 1, 1, why))
            elif self._cancelled_tasks and not self._failed:
                total = self._cancelled_tasks + self._succeeded
                why = f"{self._cancelled_tasks} of {total} tasks were cancelled."
                self._finish(JobOutcome(self.history.job, Reason.EXITED, (), 1, 1, why))
            elif (failure := self._first_failure) is None:
                self._finish(JobOutcome(self.history.job, Reason.EXITED, (), 0, ExitStatus.SUCCESS))
            else:
                summary = (
                    f"{self._failed} of {self._failed + self._succeeded} tasks failed. {failure.diagnostics}"
                )
                self._finish(replace(failure, diagnostics=summary))

    def _finish_stopped(self) -> None:
        assert self._cancelled is not None
        for task in list(self._tasks.values()):
            self._finish_unstarted(task, *self._cancelled)
        self._ready.groups.clear()
        super()._finish_stopped()
