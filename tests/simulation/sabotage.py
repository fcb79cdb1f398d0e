"""Bugs that a test puts in on purpose, to show that the simulation catches them.

Each entry of `SABOTAGE` has the arguments for `monkeypatch.setattr`, and a pattern for the expected failure.
"""

from aioyarn.actors.jobs.sweep_results import SweepResults
from aioyarn.actors.node.container.deadlines import Deadlines
from aioyarn.actors.node.launcher.queued_spawns import QueuedSpawns
from aioyarn.actors.node.launcher.recovery_state import RecoveryState
from aioyarn.actors.node.local_disk import LocalDisk
from aioyarn.actors.node.reporter import Reporter
from aioyarn.actors.node.status_updater import NodeStatusUpdater
from aioyarn.actors.resource_manager import actor
from aioyarn.actors.resource_manager.core.handlers import submissions
from aioyarn.actors.resource_manager.core.masters.allocate import ApplicationMasterService
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.model import rm_container
from aioyarn.actors.resource_manager.core.model.idempotency_keys import IdempotencyKeys
from aioyarn.actors.resource_manager.core.model.kept_jobs import KeptJobs
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainerEvent
from aioyarn.actors.resource_manager.core.outbox import Receipt
from aioyarn.actors.resource_manager.services.log_aggregator import LogAggregator
from aioyarn.actors.resource_manager.services.log_archive import LogArchive
from aioyarn.actors.scheduler import recovery
from aioyarn.clients import attempt_logs
from aioyarn.protocols.output import Output

_begin_registration = Reporter.begin_registration
_set_health_report = Reporter.set_health_report
_copy = LogAggregator._copy


def _launch_at_once(application, order):
    application.containers[order.container].fire(RMContainerEvent.LAUNCH_SAVED, order)


def _acknowledge_at_once(master, request, caller):
    if request.receipt:
        master._outbox.add(Receipt(caller, master._app.id))


def _forget_ends(reporter):
    while reporter._unsaved:
        del reporter._counts[reporter._unsaved.popitem()[0]]
    return _begin_registration(reporter)


def _report_only_bad_health(reporter, report):
    if report:
        _set_health_report(reporter, report)


async def _no_sync(*_):
    pass


def _nothing(*_):
    return None


SABOTAGE = {
    "launching before the save": (
        (RMApp, "launch", _launch_at_once),
        "twice|leaves out|two jobs|runs again",
    ),
    "acknowledging before the save": (
        (BuiltInMaster, "_send_receipt", _acknowledge_at_once),
        "is lost|is both|NotFound",
    ),
    "a launcher that ignores its lease": (
        (RecoveryState, "has_lapsed", _nothing),
        "twice at once|still runs",
    ),
    "ignoring tickets": ((IdempotencyKeys, "find", _nothing), "two jobs"),
    "ignoring what a key's work is": ((submissions, "_conflict", _nothing), "is both|has the key of"),
    "finding a sweep's tasks by index": (
        (SweepResults, "find", lambda _, index, name: index),
        "result of other work|has two results|runs after",
    ),
    "forgetting what leaves the history": (
        (KeptJobs, "add", _nothing),
        "is lost|NotFound|was .* before|two jobs",
    ),
    "a node that forgets unacknowledged ends": (
        (Reporter, "begin_registration", _forget_ends),
        "did not survive",
    ),
    "a node that is back counts as empty": ((recovery, "_return_to_node", _nothing), "overfull"),
    "answering reads from memory": ((actor, "subject_of", _nothing), "is not saved|was shown as"),
    "leaving timeouts to the manager": ((Deadlines, "added_to", lambda _, spawn: spawn), "past its timeout"),
    "a node that restarts unannounced": (
        (NodeStatusUpdater, "announce_restart", lambda _, done: done()),
        "did not survive",
    ),
    "passing off lost output as whole": (
        (rm_container, "Output", lambda is_lost: Output()),
        "is not what was printed",
    ),
    "gathering only the start of a log": (
        (LogAggregator, "_copy", lambda self, *source: _copy(self, *source[:-1], 1)),
        "out of disk for no cause",
    ),
    "dropping output that a client holds": (
        (LogArchive, "hold", _nothing),
        "has lost output for no cause",
    ),
    "not syncing gathered logs": ((LocalDisk, "sync", _no_sync), "has lost output for no cause"),
    "logs that never say what they lack": (
        (attempt_logs, "raise_losses", _nothing),
        "log of .* is not what was",
    ),
    "a node that stays unhealthy": (
        (Reporter, "set_health_report", _report_only_bad_health),
        "not come back",
    ),
    "starting a queued command at once": ((QueuedSpawns, "holds_back", _nothing), "overfull"),
    "keeping completions for ever": (
        (ApplicationMasterService, "_forget_completions", _nothing),
        "stray rows",
    ),
}
# The seed at which the search begins, where that saves much time. The search goes on from there, and wraps.
FIRST_SEED = {
    "launching before the save": 62,
    "acknowledging before the save": 25,
    "a launcher that ignores its lease": 88,
    "answering reads from memory": 23,
    "a node that restarts unannounced": 508,
    "dropping output that a client holds": 564,
    "not syncing gathered logs": 85,
}
# For a bug that few seeds can show, a test of a seed's `Setup` that picks those worth running.
SUITABLE = {
    "a launcher that ignores its lease": lambda setup: setup.lease == 1,
    "a node that forgets unacknowledged ends": lambda setup: setup.is_gentle,
    "a node that restarts unannounced": lambda setup: setup.has_only_redeploys and all(setup.durable_nodes),
    "forgetting what leaves the history": lambda setup: setup.has_short_history,
    **dict.fromkeys(
        [
            "passing off lost output as whole",
            "dropping output that a client holds",
            "not syncing gathered logs",
            "logs that never say what they lack",
            "a node that stays unhealthy",
        ],
        lambda setup: setup.has_store and not setup.is_gentle,
    ),
}
