"""Merges a new configuration into the running tree of queues.

Queues are changed in place, so applications keep pointing at the right `QueueNode`, and the parts of the tree
that have not changed cost only a comparison.
"""

from functools import reduce
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from aioyarn.actors.scheduler.engine.queues.checks import ROOT_PATH, SettingsPath
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.actors.scheduler.engine.queues.tree import QueueTree
from aioyarn.protocols.errors import ConfigError
from aioyarn.protocols.queues import Queue, Scheduling

# Settings that no running total or order of applications depends on. A change to any other setting makes the
# engine recount the applications concerned, so to leave a new setting out of these lists is slow but safe.
_SCHEDULING_KEYS_WITHOUT_RECOUNT = {
    *("max_applications", "max_priority", "mappings", "mappings_override", "idle_queue_timeout"),
    *("preemption_wait", "preemption_interval", "preemption_percent", "preemption_margin", "hadoop_keys"),
}
_QUEUE_KEYS_WITHOUT_RECOUNT = {
    *("capacity", "weight", "max_capacity", "max_vcores", "max_memory", "max_gpus", "max_resources"),
    *("labels", "accessible_labels", "default_label", "priority", "max_allocation"),
    *("template", "max_children"),
    *("state", "submit_acl", "admin_acl", "max_pending", "max_applications"),
    *("default_priority", "max_priority", "default_lifetime", "max_lifetime"),
    *("sandbox", "default_memory", "default_timeout", "max_disk", "max_processes", "max_kill_grace"),
}
_recounted_keys = attrgetter(*sorted(set(Queue.__struct_fields__) - _QUEUE_KEYS_WITHOUT_RECOUNT))


class _QueueSnapshot(NamedTuple):
    """What an update may change in a queue."""

    settings: Queue
    dynamic: bool = False
    draining: bool = False


class TreeUpdate:
    """The difference between the running tree and a newly configured one.

    Creating it changes nothing, and raises `ConfigError` if the update is impossible. `apply` cannot fail.

    Attributes:
        changed: The queues whose own or inherited settings change, parents first, with their new state.
        recounted: The queues whose applications must be detached before `apply`, and attached again after.
        removed: The queues that are deleted.
    """

    def __init__(self, running: QueueTree, configured: QueueTree) -> None:
        self.changed: dict[QueueNode, _QueueSnapshot] = {}
        self.recounted: set[QueueNode] = set()
        self.removed: list[QueueNode] = []
        self._running, self._configured = running, configured
        # For each parent with a change among its children: all the children that it will have, in order.
        self._children: dict[QueueNode, list[QueueNode]] = {}
        self._compare(running.root, _QueueSnapshot(configured.root.settings), configured.root)

    def _compare(self, queue: QueueNode, new: _QueueSnapshot, configured: QueueNode | None) -> None:
        """Plan the changes to a queue that stays and to its subtree. `configured` is its new counterpart."""
        if queue.parent in self.changed or new != (queue.settings, queue.dynamic, queue.draining):
            self.changed[queue] = new
            if queue.parent in self.recounted or _recounted_keys(queue.settings) != _recounted_keys(
                new.settings
            ):
                self.recounted.add(queue)
        if queue.is_leaf:
            return
        listed = configured.children if configured else {}
        children = [self._listed_child(queue, each) for each in listed.values()]
        template = None if new.draining else new.settings.template
        leaf_template = template and replace(template, template=None)
        is_same_template = template == queue.settings.template
        for child in sorted(queue.children.values(), key=lambda each: each.number):
            if child.short_name in listed:
                continue
            # A dynamic parent needs a template of its own for its children.
            settings = leaf_template if child.is_leaf else template and template.template and template
            if settings and (child.occupants or (child.dynamic and is_same_template)):
                self._compare(child, _QueueSnapshot(settings, dynamic=True), None)
            elif child.occupants:
                self._compare(child, _QueueSnapshot(child.settings, draining=True), None)
            else:
                self.removed += child.walk()
                continue
            children.append(child)
        if children != list(queue.children.values()) or not self.changed.keys().isdisjoint(children):
            self._children[queue] = children

    def _listed_child(self, parent: QueueNode, configured: QueueNode) -> QueueNode:
        """Return the queue that will stand for a configured child: the running one, or else a new one."""
        child = parent.children.get(configured.short_name)
        if child is not None and child.is_leaf != configured.is_leaf:
            if child.occupants:
                raise ConfigError(
                    f"Queue {child.name} cannot become a {'leaf' if configured.is_leaf else 'parent'} while "
                    f"it has {child.occupants} applications: stop it, and let them end or move them",
                    key=reduce(SettingsPath.child, child.name.split("."), ROOT_PATH).key,
                )
            self.removed += child.walk()
            child = None
        if child is None:  # Its parent does not list it until `apply`.
            child = QueueNode(configured.name, configured.settings, parent, 0, configured.is_leaf)
        self._compare(child, _QueueSnapshot(configured.settings), configured)
        return child

    def apply(self) -> None:
        """Change the running tree. The caller must then discard what it has derived from the queues."""
        for queue, new in self.changed.items():
            queue.dynamic, queue.draining = new.dynamic, new.draining
            queue.set_settings(new.settings)
        for parent, children in self._children.items():
            parent.clear_children()
            for child in children:
                child.number = self._running.next_number()  # Ties go to the queue that is listed first.
                child.set_crowded_out(child.dynamic and not parent.has_capacity_for(child))
                parent.add_child(child)
        self._running.reindex(self._configured)


def needs_recount(old: Scheduling, new: Scheduling) -> bool:
    """Whether this change to the scheduling settings makes the engine recount every application."""
    keys = set(Scheduling.__struct_fields__) - _SCHEDULING_KEYS_WITHOUT_RECOUNT
    return any(getattr(old, key) != getattr(new, key) for key in keys)
