"""Works out what a queue says about each of its jobs: their sandbox, their defaults and their limits."""

from aioyarn.protocols.limits import QueueLimits, QueuePolicy
from aioyarn.protocols.queues import Queue
from aioyarn.protocols.resources import parse_memory


def inherited_policy(settings: Queue, parent: QueuePolicy) -> QueuePolicy:
    """Return the parent's policy, with whatever this queue's checked settings change."""
    by_label = (share for share in settings.labels.values() if isinstance(share, Queue))
    own_maximum = parse_memory(settings.max_memory) if settings.max_memory else None
    limits = QueueLimits(
        parse_memory(settings.max_disk) if settings.max_disk else parent.limits.max_disk,
        settings.max_processes or parent.limits.max_processes,
        parent.limits.is_memory_capped or any(each.max_memory for each in (settings, *by_label)),
        min(filter(None, (parent.limits.max_memory, own_maximum)), default=None),
    )
    policy = QueuePolicy(
        parent.limits if limits == parent.limits else limits,
        parent.sandbox if settings.sandbox is None else settings.sandbox,
        parse_memory(settings.default_memory) if settings.default_memory else parent.default_memory,
        settings.default_timeout or parent.default_timeout,
        parent.max_kill_grace if settings.max_kill_grace is None else settings.max_kill_grace,
    )
    # The default policy is left out of every message, but only if it is that very object.
    return parent if policy == parent else policy
