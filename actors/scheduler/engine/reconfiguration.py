"""Gives a running engine new queues and scheduling settings. Every such change comes through here."""

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import SchedulerApp
from aioyarn.actors.scheduler.engine.queues.configuration import CheckedConfiguration, check_configuration
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.actors.scheduler.engine.queues.update import TreeUpdate, needs_recount
from aioyarn.protocols.errors import ConfigError
from aioyarn.protocols.queues import Queues, Scheduling
from aioyarn.protocols.settings import SLOT_POOLS


def reconfigure(
    engine: Engine,
    queues: Queues,
    settings: Scheduling,
    prepared: CheckedConfiguration | None = None,
    dry_run: bool = False,
) -> None:
    """Take a new configuration whole, or raise `ConfigError` and change nothing.

    Containers run on, and a queue that is left out drains. New capacities cost one pass over the queues.
    Applications are recounted only where a setting that orders or limits them has changed.

    Args:
        engine: The running engine.
        queues: The new queues.
        settings: The new scheduling settings.
        prepared: What `check_configuration` returned for these two, if the caller has run that in a thread.
        dry_run: Only make the checks.
    """
    # 1. Check everything.
    configured, mappings = prepared or check_configuration(queues, settings)
    if settings.accounting != engine.settings.accounting:
        raise ConfigError(
            f"accounting is {engine.settings.accounting!r}, and cannot change while the cluster runs",
            key=("scheduling", "accounting"),
        )
    update = TreeUpdate(engine.tree, configured)
    if dry_run:
        return

    # 2. Drop the reservations, and detach the applications that must be recounted. Slot pools keep more
    # state for each queue, such as the order of ties, so with those every application is recounted.
    recounts_all = (
        engine.tree.root in update.recounted
        or needs_recount(engine.settings, settings)
        or any(label in engine.partitions for label in SLOT_POOLS)
    )
    for partition in engine.partitions.values():
        for reservation in list(partition.reservations.all):
            partition.reservations.drop(reservation)
    detached = _applications_in(engine, set(engine.tree.root.walk()) if recounts_all else update.recounted)
    started = {each for each in detached if each.active and not each.waiting}
    for application in detached:
        engine.detach(application)

    # 3. Change the queues, and discard what was derived from the old ones.
    update.apply()
    mappings.use_tree(engine.tree)
    engine.settings, engine.mappings = settings, mappings
    if recounts_all:
        engine.reset_totals()
    else:
        for queue in update.removed:
            engine.drop_shares(queue)
        for partition in engine.partitions.values():
            partition.forget_maxima(update.changed)
            partition.start_afresh(update.recounted)
        engine.queues_changed(reorders=True)

    # 4. Attach the applications again. Those that have started go first, and stay active above any limit.
    for application in sorted(detached, key=lambda each: (each not in started, each.order)):
        engine.attach(application, application in started)
    engine.activate_applications()


def _applications_in(engine: Engine, queues: set[QueueNode]) -> list[SchedulerApp]:
    """Return the applications of these queues, with those that have ended but still have containers."""
    if not queues:
        return []
    holders = (allocation.ask.application for allocation in engine.allocations.values())
    return [each for each in dict.fromkeys((*engine.applications.values(), *holders)) if each.queue in queues]
