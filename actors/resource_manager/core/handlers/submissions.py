"""Admits jobs and applications: checks each submission, builds its `RMApp`, and offers it to the scheduler.

A submission need not make a new application. One that repeats a ticket finds the application that the first
made, and one with a job's key joins the job that already has that key, if that is the same work.
"""

import copy
from typing import cast

from msgspec.structs import replace

from aioyarn.actors.jobs.command import CommandMaster
from aioyarn.actors.jobs.mapreduce import MapReduceMaster
from aioyarn.actors.jobs.service import ServiceMaster
from aioyarn.actors.resource_manager.core.events import Caller, SaveFailed
from aioyarn.actors.resource_manager.core.handlers.queue_terms import (
    check_may_give_commands,
    confinement_for,
    with_defaults,
)
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.masters.command import BuiltInCommand
from aioyarn.actors.resource_manager.core.masters.external import ExternalMaster, max_attempts
from aioyarn.actors.resource_manager.core.masters.service import BuiltInService
from aioyarn.actors.resource_manager.core.masters.streamed_stdin import BuiltInStdinJob
from aioyarn.actors.resource_manager.core.masters.sweep import BuiltInSweep
from aioyarn.actors.resource_manager.core.model.app_state_machine import ApplicationMachine
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.job_record import job_kind
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox, Redeliver, Refusal, Reply
from aioyarn.protocols.errors import InvalidRequest, KeyConflict, Rejected, StoreUnavailable
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.job_files import size_of_inputs
from aioyarn.protocols.jobs import Fingerprint, JobSpec, MapReduceSpec, ServiceSpec, SweepSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages import client, scheduler
from aioyarn.protocols.records import ApplicationSpec, NewApplication
from aioyarn.protocols.saved import CLUSTER

_BYTES_PER_ENTRY = 100  # An estimate for a split, a dependency or a local resource, apart from its text.


class Submissions:
    """`refusals` counts the submissions that a queue has refused."""

    def __init__(self, outbox: Outbox, applications: Applications, nodes: Nodes) -> None:
        self.refusals = 0
        self._outbox = outbox
        self._applications = applications
        self._nodes = nodes
        self._store_failure: StoreUnavailable | None = None
        # Until the store works again, a repeat of a call that was refused must get the same error, which may
        # say that its outcome is unknown.
        self._unsaved_tickets: dict[str | None, StoreUnavailable] = {}
        self._last_admitted: scheduler.Admitted | None = None
        self._offered: dict[ApplicationId, JobSpec | ApplicationSpec] = {}  # Until the scheduler answers.

    # Jobs.

    def submit_job(self, request: client.SubmitJob, caller: Caller) -> None:
        applications, spec = self._applications, request.spec
        _check_job(spec, has_slots=applications.cluster.settings.slots is not None)
        user = applications.submitting_user(spec.user, caller.user)
        job = applications.with_ticket(user, request.ticket)
        if job is None and request.resumes is not None:
            job = applications.find(request.resumes, caller)
        if job is not None:
            self._join(job, request, caller)
        elif spec.key is None or (job := applications.with_key(user, spec.key)) is None:
            self._create_job(request, user, caller)
        elif job.refusal is not None:  # The job could not be saved. Its key is free once it has retired.
            if self._store_failure is not None or job.retired:
                raise copy.copy(job.refusal)
            job.calls.answer_when_retired(request, caller)
        elif conflict := _conflict(job, spec.key, job_kind(spec), spec.fingerprint, spec.context):
            # The key is taken only once its job is saved. Before admission, that job may yet be refused.
            self._outbox.add(
                Refusal(caller, conflict, job.number) if job.is_admitted else Redeliver(caller, request)
            )
        elif not isinstance(spec.work, SweepSpec) or not job.is_ending:
            self._join(job, request, caller)
        elif job.retired:
            self._create_job(request, user, caller, previous=job)
        else:
            job.calls.answer_when_retired(request, caller)

    def _create_job(
        self, request: client.SubmitJob, user: str, caller: Caller, previous: RMApp | None = None
    ) -> None:
        """Make a new job, or with `previous`, run an ended sweep again for the commands that it lacks."""
        applications, spec = self._applications, request.spec
        if spec.start_delay is not None:
            spec = replace(spec, start_at=self._outbox.now + spec.start_delay, start_delay=None)
        size = _job_size(spec)
        self.check_store(request.ticket)
        applications.check_room(user, size)
        if spec.launch.inputs:
            inputs = applications.inputs.admit(spec.launch.inputs, user, caller.user is not None)
            spec = replace(spec, launch=replace(spec.launch, inputs=inputs))
        dependencies, failed = applications.find_many(spec.after, caller)
        if failed is not None and spec.failed_dependency is None:
            spec = replace(spec, failed_dependency=failed)
        if previous is not None and previous in dependencies:
            raise InvalidRequest(
                f"{previous.id} cannot come after itself: it has this job's key, and is also in `after`"
            )
        name = previous.id if previous else applications.new_id()
        job, master = self.add_job(name, user, spec, size, previous)
        self._offer(job, spec, caller)
        for dependency in dependencies:
            master.come_after(dependency)
        applications.tickets.add(request.ticket, job)
        master.attach(request, caller, is_repeat=False)

    def _join(self, job: RMApp, request: client.SubmitJob, caller: Caller) -> None:
        """Have the caller wait for a job that already exists."""
        if job.master.job_kind != job_kind(request.spec):
            raise InvalidRequest(f"{job.id} is not the job that this call submits: it is of another kind")
        if isinstance(request.spec.work, SweepSpec):
            check_may_give_commands(job, caller)
        is_repeat = request.ticket in job.tickets or request.resumes is not None
        if not job.retired:  # Otherwise a repeat of this call finds the job the same way as this one did.
            self._applications.tickets.add(request.ticket, job)
        job.master.attach(request, caller, is_repeat and request.ticket is not None)

    def add_job(
        self,
        name: ApplicationId,
        user: str,
        spec: JobSpec,
        size: int | None = None,
        previous: RMApp | None = None,
    ) -> tuple[RMApp, BuiltInMaster]:
        """Build a new or a recovered job with the master for its kind, and put it in the registry."""
        outbox, nodes, work = self._outbox, self._nodes, spec.work
        job = RMApp(outbox, self._applications, ApplicationMachine(name), user, spec, previous)
        job.key, job.public_name = spec.key, job.name if spec.is_named else "N/A"
        job.failed_dependency, job.is_held = (
            spec.failed_dependency,
            bool(spec.after or spec.failed_dependency or (spec.start_at or 0) > outbox.now),
        )
        if spec.launch.streams_stdin:
            master: BuiltInMaster = BuiltInStdinJob(outbox, nodes, job, CommandMaster(name, spec))
        elif work is None:
            master = BuiltInCommand(outbox, nodes, job, spec)
        elif isinstance(work, MapReduceSpec):
            master = BuiltInMaster(outbox, nodes, job, MapReduceMaster(name, spec, work))
        elif isinstance(work, ServiceSpec):
            master = BuiltInService(outbox, nodes, job, ServiceMaster(name, spec, work))
        else:
            master = BuiltInSweep(
                outbox, nodes, job, spec, cast(BuiltInSweep, previous.master) if previous else None
            )
        job.master = master
        self._applications.add(job, _job_size(spec) if size is None else size)
        if spec.launch.inputs:
            self._applications.inputs.add(name, spec.launch.inputs)
        return job, master

    def find_job(self, request: client.FindJob, caller: Caller) -> None:
        """Answer with the id of the map/reduce job that has this key, if there is one.

        The answer waits until the job is saved, so that no client learns of a job that a restart would lose.
        """
        user = self._applications.submitting_user(request.user, caller.user)
        job = self._applications.with_key(user, request.key)
        if job is None or not job.is_admitted or job.refusal is not None:
            self._outbox.add(Reply(caller))
        elif conflict := _conflict(job, request.key, "mapreduce", request.fingerprint, LaunchContext()):
            self._outbox.add(Refusal(caller, conflict, job.number))
        else:
            self._outbox.add(Reply(caller, job.id, job.number, fails_unsaved=True))

    def confirm_tickets(self, request: client.ConfirmTickets, caller: Caller) -> None:
        for ticket in request.tickets:
            self._applications.tickets.drop(ticket)
        self._outbox.add(Reply(caller))

    # Applications with an external master.

    def create_application(self, caller: Caller) -> None:
        new = NewApplication(self._applications.new_id(), self._nodes.largest)
        self._outbox.add(Reply(caller, new, CLUSTER, fails_unsaved=True))

    def submit_application(self, request: client.SubmitApplication, caller: Caller) -> None:
        applications, spec = self._applications, request.spec
        if spec.id is not None and applications.get(spec.id) is not None:
            applications.find(spec.id, caller).calls.answer_when_ready(request, caller)
            return
        user = applications.submitting_user(spec.user, caller.user)
        if (number := applications.kept.number_with_ticket(user, request.ticket)) is not None:
            self._outbox.add(Reply(caller, ApplicationId.of(applications.cluster.timestamp, number), number))
            return
        application = applications.tickets.find(request.ticket, user)
        if application is None:
            if spec.unmanaged == bool(spec.master and spec.master.command):
                raise InvalidRequest("An application needs either a master with a command, or unmanaged=True")
            if spec.id is not None:
                self._check_issued(spec.id)
            self.check_store(request.ticket)
            applications.check_room(user, _context_size(spec.master))
            application = self.add_application(spec.id or applications.new_id(), user, spec)
            application.by_user_token = caller.user is not None
            applications.tickets.add(request.ticket, application)
            self._offer(application, spec, caller)
        application.calls.answer_when_ready(request, caller)

    def add_application(self, name: ApplicationId, user: str, spec: ApplicationSpec) -> RMApp:
        """Build a new or a recovered application, and put it in the registry."""
        machine = ApplicationMachine(name, max_attempts(spec), spec.attempt_failures_validity_interval)
        application = RMApp(self._outbox, self._applications, machine, user, spec)
        application.master = ExternalMaster(self._outbox, self._nodes, application, spec)
        self._applications.add(application, _context_size(spec.master))
        return application

    def _check_issued(self, name: ApplicationId) -> None:
        is_ours = name == ApplicationId.of(self._applications.cluster.timestamp, name.number)
        if not is_ours or not 0 < name.number <= self._applications.last_number:
            raise InvalidRequest(f"{name} did not come from this cluster's create_application()")
        if self._applications.user_of(name) is not None:
            raise InvalidRequest(f"{name} has already run. Get a new id from create_application()")

    # Admission to a queue.

    def _offer(self, application: RMApp, spec: JobSpec | ApplicationSpec, caller: Caller) -> None:
        self._offered[application.id] = spec
        application.by_user_token = caller.user is not None
        application.submit(spec)

    def admitted(self, message: scheduler.Admitted) -> None:
        # Decoding makes new objects. Sharing those of the previous job, if equal, keeps a waiting job small.
        last = self._last_admitted
        if last is None or last.placement != message.placement or last.sizes != message.sizes:
            last = self._last_admitted = message
        application, placement = self._applications.look_up(message.application), last.placement
        spec, os_user = self._offered.pop(application.id), self._applications.cluster.default_user
        try:
            confinement = confinement_for(
                spec, application.user, bool(application.by_user_token), os_user, placement
            )
        except Rejected as error:
            self._outbox.add(scheduler.RemoveApplication(application.id))
            self.refusals += 1
            application.refused(error)
            return
        application.confinement = confinement
        if isinstance(spec, JobSpec):
            application.master.amend(
                with_defaults(spec, placement.policy, confinement, application.master.in_slots)
            )
        application.admitted(placement, last.sizes, message.lifetime)

    def refused(self, message: scheduler.Refused) -> None:
        self.refusals += 1
        del self._offered[message.application]
        self._applications.look_up(message.application).refused(message.error.to_error())

    # The store.

    def check_store(self, ticket: str | None = None) -> None:
        """Raise `StoreUnavailable` while the store cannot write."""
        if ticket in self._unsaved_tickets:
            raise copy.copy(self._unsaved_tickets[ticket])
        if self._store_failure is not None:
            raise StoreUnavailable(
                f"No new work is taken, because it could not be saved. {self._store_failure}"
            )

    def save_failed(self, event: SaveFailed) -> None:
        self._store_failure = event.error
        for number in event.submissions:
            name = ApplicationId.of(self._applications.cluster.timestamp, number)
            if application := self._applications.get(name):
                for ticket in application.tickets:
                    self._unsaved_tickets.setdefault(ticket, event.error)
                application.submission_not_saved(event.error)

    def store_recovered(self) -> None:
        self._store_failure = None
        self._unsaved_tickets.clear()


def _conflict(
    job: RMApp, key: str, kind: str, asked: Fingerprint | None, context: LaunchContext
) -> KeyConflict | None:
    """Return the error for other work under the job's key. It names options, never their values."""
    own = job.master.fingerprint
    if job.master.job_kind != kind:
        difference = "is another kind of job"
    elif own is None or asked is None or own == asked:
        return None
    else:
        options = {option for option in own | asked if own.get(option) != asked.get(option)}
        # Only the command line names its directory, and it may repeat what a program has submitted.
        options -= {"directory"} - (own.keys() & asked.keys())
        if not (options := options - job.master.options_that_match(context)):
            return None
        difference = f"differs in {', '.join(sorted(options))}"
    return KeyConflict(f"The key {key!r} belongs to {job.id}, which {difference}. Use another key")


def _context_size(context: LaunchContext | None) -> int:
    if context is None:
        return 0
    command = [context.command] if isinstance(context.command, str) else context.command
    size = sum(map(len, (*command, *context.env, *context.env.values(), *context.files.values())))
    for name, resource in context.local_resources.items():
        size += len(name) + len(resource.url) + _BYTES_PER_ENTRY
    return size


def _job_size(spec: JobSpec) -> int:
    """Estimate the bytes that a job holds in memory until it ends."""
    size = _context_size(spec.context) + len(spec.launch.input or b"") + len(spec.after) * _BYTES_PER_ENTRY
    if spec.launch.inputs:
        size += size_of_inputs(spec.launch.inputs)
    if spec.launch.function is not None:
        size += spec.launch.function.size
    if isinstance(spec.work, MapReduceSpec):
        size += sum(len(path) + _BYTES_PER_ENTRY for path, _, _ in spec.work.splits)
    return size


def _check_job(spec: JobSpec, has_slots: bool) -> None:
    if not spec.context.command and not isinstance(spec.work, SweepSpec):
        raise InvalidRequest("The command is empty")
    if spec.launch.probe is not None or spec.launch.streaming or isinstance(spec.context.command, str):
        raise InvalidRequest(
            "A job's command must be a list, and its launch options cannot set probe or streaming"
        )
    if spec.replicas > 1 and isinstance(spec.work, ServiceSpec | MapReduceSpec):
        raise InvalidRequest(
            "replicas is for run, submit and map. A service or a map/reduce job cannot have it"
        )
    if isinstance(spec.work, MapReduceSpec) and spec.launch.has_files:
        raise InvalidRequest("A map/reduce job has inputs and an output, and takes no files or outputs")
    if spec.launch.function is not None and spec.work is not None:
        raise InvalidRequest("A function is for call, run, submit and the tasks of map. Give this a command")
    if spec.launch.streams_stdin:
        _check_streamed_stdin(spec)
    runs_in_slots = has_slots and isinstance(spec.work, MapReduceSpec)
    if runs_in_slots and (spec.label or spec.resource.resources or spec.resource.vcores != 1):
        raise InvalidRequest(
            "On this cluster map/reduce tasks run in slots, and take no label, vcores, gpus or resources"
        )


def _check_streamed_stdin(spec: JobSpec) -> None:
    for is_at_odds, what in (
        (spec.work is not None, "a sweep, a service or a map/reduce job"),
        (spec.launch.input is not None, "input: a command has only one stdin"),
        (spec.replicas > 1, "replicas: one that reads slowly would hold up the others. Use input"),
        (spec.key is not None, "a key: a repeat could not tell whether it is the same work. Use input"),
    ):
        if is_at_odds:
            raise InvalidRequest(f"stdin=True does not go with {what}")
