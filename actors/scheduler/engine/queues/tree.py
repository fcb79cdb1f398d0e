"""The tree of queues: the configured ones, those created from a template, and those that are draining."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from itertools import count, islice

from msgspec.structs import replace

from aioyarn.actors.scheduler.engine.queues.checks import (
    ROOT_PATH,
    SettingsChecker,
    SettingsPath,
    check_position,
    check_sums,
)
from aioyarn.actors.scheduler.engine.queues.names import DOT, NAME_RULE, QUEUE_NAME, escaped, fitted
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, QueueNode
from aioyarn.protocols.errors import ConfigError, QueueFull, Rejected
from aioyarn.protocols.queues import EVERYONE, MAX_DEPTH, MAX_QUEUES, Queue, Queues, root_of
from aioyarn.protocols.resources import Resource


class QueueTree:
    """Builds the tree from a configuration, finds queues by name, and adds and removes dynamic ones.

    Attributes:
        on_change: Called when a queue has come or gone, with whether the other queues must be reordered.
        on_remove: Called with each queue that `remove` deletes.
        idle: The dynamic queues that are empty, longest idle first, each with the time since when.
        labels: The node labels that any queue's settings name.
        preempts: Whether any queue is preemptible.
        names_groups: Whether any ACL names a group, so that users' groups must be looked up.
    """

    def __init__(self, queues: Queues, lenient: bool = False) -> None:
        """Check and build the queues, or raise `ConfigError`. See `own_settings` for `lenient`."""
        self.on_change: Callable[[bool], None] = lambda reorders: None
        self.on_remove: Callable[[QueueNode], None] = lambda queue: None
        self.idle: dict[QueueNode, float] = {}
        self.labels: set[str] = set()
        # The paths of queues that a template would have made, and that are listed since they were changed.
        self.kept_from_templates: Set[str] = frozenset()
        self.preempts = self.names_groups = False
        self._order_needs_guarantees = False
        self._checker = SettingsChecker(lenient)
        self._numbers = count()
        self._by_path: dict[str, QueueNode] = {}
        self._by_short_name: dict[str, dict[QueueNode, None]] = {}
        if not isinstance(queues, Queue | Mapping):
            raise ConfigError("Queue root: expected a dict of name to percent or Queue", key=("queues",))
        top = root_of(queues)
        if not top.children and top.template is None:
            raise ConfigError("Queue configuration missing child queue names for root", key=("queues",))
        self.root = self._configure("", top, None, ROOT_PATH)
        for field in ("capacity", "weight"):
            if getattr(self.root.settings, field) is not None:
                raise ROOT_PATH.error("it has the whole cluster, and takes no capacity or weight", field)

    def _configure(
        self, name: str, value: Queue | float, parent: QueueNode | None, where: SettingsPath
    ) -> QueueNode:
        """Check and add a configured queue with its subtree."""
        settings = self._checker.own_settings(value, where)
        children = value.children if isinstance(value, Queue) else {}
        queue = QueueNode(name, settings, parent, next(self._numbers), not children and not settings.template)
        check_position(queue, where)
        self._note_features(queue)
        self._add(queue)
        if children and (len(queue.path) > MAX_DEPTH or len(self._by_path) + len(children) > MAX_QUEUES):
            raise where.error(f"at most {MAX_QUEUES} queues, {MAX_DEPTH} levels deep, are allowed")
        for short_name, child in children.items():
            path = _path(queue, short_name)
            if not isinstance(short_name, str) or not QUEUE_NAME.fullmatch(short_name) or path == "root":
                raise ConfigError(
                    f"Invalid queue name {path!r}: {NAME_RULE}. "
                    "The root is implied, and queues nest through Queue(children=...)",
                    key=where.child(short_name).key,
                )
            self._configure(path, child, queue, where.child(short_name))
        if children:
            check_sums(queue, where)
        # Check each template now, on an example queue that is not added to the tree.
        example = queue
        while (template := example.settings.template) is not None:
            example = QueueNode(_path(example, "*"), template, example, 0, leaf=True)
            where = where.template()
            check_position(example, where)
            self._note_features(example)
        return queue

    def _note_features(self, queue: QueueNode) -> None:
        """Record the labels and features that a queue uses, so that unused ones cost nothing."""
        own = queue.settings
        self.preempts |= queue.preemptible
        self.labels.update(own.labels, own.accessible_labels or (), [own.default_label or NO_LABEL])
        self.labels.discard(EVERYONE)
        entries = (*(own.submit_acl or ()), *(own.admin_acl or ()), *own.max_priority)
        self.names_groups |= any(":" in entry for entry in entries)
        self._order_needs_guarantees |= queue.by_priority or any(
            isinstance(share, Queue) and isinstance(share.capacity, Resource)
            for share in (own, *own.labels.values())
        )

    def _add(self, queue: QueueNode) -> None:
        if queue.parent is not None:
            queue.parent.add_child(queue)
            self._index(queue)

    def _index(self, queue: QueueNode) -> None:
        self._by_path[queue.name] = queue
        self._by_short_name.setdefault(queue.short_name, {})[queue] = None

    # Looking up.

    def __len__(self) -> int:
        """Return how many queues there are below the root."""
        return len(self._by_path)

    def find(self, name: str) -> list[QueueNode]:
        """Return the queue with this path, with or without `root.`, or else up to 10 with this short name."""
        exact = self.root if name == "root" else self._by_path.get(name.removeprefix("root."))
        found = [exact] if exact else list(islice(self._by_short_name.get(name, ()), 10))
        # When a queue is moved to another parent, the old one that drains must not make its name ambiguous.
        return [queue for queue in found if not queue.draining] or found

    def leaf(self, name: str, now: float = 0) -> QueueNode:
        """Return the leaf with this name, created from a template if need be. Raises `Rejected`."""
        found = self.find(name)
        if not found:
            return self._create_from_template(name, now)
        if len(found) > 1:
            paths = ", ".join(queue.name for queue in found)
            raise Rejected(f"Submitted to ambiguous queue: {name}. Give its path: {paths}")
        if not found[0].is_leaf:
            raise Rejected(f"Submitted to non-leaf queue : {name}. {_list_open_queues(found[0])}")
        return found[0]

    @contextmanager
    def tentative_leaf(self, name: str, now: float) -> Iterator[QueueNode]:
        """Yield `leaf(name)`. If the block raises `Rejected`, remove any queues created for it."""
        before = next(self._numbers)
        leaf = self.leaf(name, now)
        try:
            yield leaf
        except Rejected:
            if made := [queue for queue in leaf.path if queue.number > before]:
                self.remove(made[-1])
            raise

    def _template_parent(self, name: str) -> tuple[QueueNode, list[str]] | None:
        """If templates could create this queue, return its nearest ancestor and the names below."""
        names = name.removeprefix("root.").split(".")
        parent = self.root
        if names[0] not in parent.children and len(names) > 1 and len(found := self.find(names[0])) == 1:
            parent, names = found[0], names[1:]
        while len(names) > 1 and names[0] in parent.children:
            parent, names = parent.children[names[0]], names[1:]
        if parent.is_leaf or parent.draining or names[0] in parent.children:
            return None
        template: Queue | None = parent.settings
        for _ in names:
            template = template and template.template
        return (parent, names) if template and _path(parent, names[0]) != "root" else None

    def takes_work(self, name: str) -> bool:
        """Whether the name is that of one leaf, which exists or can be made from a template."""
        found = self.find(name)
        if found:
            return len(found) == 1 and found[0].is_leaf
        found_parent = self._template_parent(name)
        return found_parent is not None and all(map(QUEUE_NAME.fullmatch, found_parent[1]))

    def spelling_advice(self, name: str) -> str:
        """Return a hint for an error message, if `name` seems to end in an unescaped user name."""
        parts = name.split(".", MAX_DEPTH)
        for depth in reversed(range(len(parts))):
            typed = ".".join(parts[depth:])
            meant = ".".join([*parts[:depth], fitted(escaped(typed.replace(DOT, ".")))])
            if meant != name and self.takes_work(meant):
                cause = f"A dot starts another level of queues, so one in a name is written {DOT}. "
                return f" {cause if '.' in typed else ''}For a queue named {typed}, write {meant}."
        return ""

    # Queues that come and go.

    def _create_from_template(self, name: str, now: float) -> QueueNode:
        """Create a dynamic leaf, and any dynamic parents that it needs. Raises `Rejected`."""
        found_parent = self._template_parent(name)
        if found_parent is None:
            advice = f"{self.spelling_advice(name)} {_list_open_queues(self.root)}"
            raise Rejected(f"Submitted to unknown queue: {name}.{advice}")
        parent, names = found_parent
        if not all(map(QUEUE_NAME.fullmatch, names)):
            raise Rejected(f"Cannot make a queue named {name!r}: {NAME_RULE}.{self.spelling_advice(name)}")
        for depth, short_name in enumerate(names, 1):
            self._evict_if_full(parent)
            parent = self._add_dynamic_child(parent, short_name, leaf=depth == len(names))
            self.idle[parent] = now
        return parent

    def _evict_if_full(self, parent: QueueNode) -> None:
        """At a parent's `max_children`, remove its longest idle child, or raise `QueueFull`."""
        if len(self._by_path) >= MAX_QUEUES:
            raise QueueFull(f"Cannot make a queue in {parent.title}: there are {MAX_QUEUES} queues already")
        if parent.dynamic_children >= parent.settings.max_children:
            unused = next((queue for queue in self.idle if queue.parent is parent), None)
            if unused is None:
                raise QueueFull(
                    f"Cannot make a queue in {parent.title}: all {parent.dynamic_children} "
                    "that its max_children allows are in use"
                )
            self.remove(unused)

    def _add_dynamic_child(self, parent: QueueNode, short_name: str, leaf: bool) -> QueueNode:
        template = parent.settings.template
        assert template is not None
        settings = replace(template, template=None) if leaf else template
        queue = QueueNode(_path(parent, short_name), settings, parent, next(self._numbers), leaf)
        queue.dynamic = True
        queue.crowded_out = not parent.has_capacity_for(queue)
        self._add(queue)
        reorders = self._order_needs_guarantees or not parent.divides_by_weight_alone
        self._changed(parent, reorders and not queue.crowded_out)
        return queue

    def remove(self, queue: QueueNode) -> None:
        """Delete an empty queue and its subtree. A crowded-out sibling may get the percentage that it had."""
        parent = queue.parent
        assert parent is not None and not queue.occupants
        for gone in queue.walk():
            self.on_remove(gone)
            self.idle.pop(gone, None)
            del self._by_path[gone.name], self._by_short_name[gone.short_name][gone]
            if not self._by_short_name[gone.short_name]:
                del self._by_short_name[gone.short_name]
        parent.remove_child(queue)
        next_child = next(iter(parent.crowded_out_children), None)
        if next_child is not None and parent.has_capacity_for(next_child):
            parent.remove_child(next_child)
            next_child.set_crowded_out(False)
            parent.add_child(next_child)
            self.on_change(True)
        # The siblings' guarantees grow, so some of them may now be underserved.
        self._changed(parent, not queue.crowded_out)

    def _changed(self, parent: QueueNode, reorders: bool) -> None:
        """Call `on_change` after a child has come or gone.

        To reorder costs a pass over all pending queues, so that is put off until 1% of the children have
        changed.
        """
        parent.children_changed += reorders
        sharing = parent.dynamic_children - len(parent.crowded_out_children)
        is_due = reorders and parent.children_changed * 100 >= sharing
        if is_due:
            parent.children_changed = 0
        self.on_change(is_due)

    def occupy(self, leaf: QueueNode) -> None:
        """Count one more application in a leaf, which keeps it and its ancestors from being removed."""
        for queue in leaf.path:
            queue.occupants += 1
            if queue.dynamic:
                self.idle.pop(queue, None)

    def vacate(self, leaf: QueueNode, now: float) -> None:
        """Undo `occupy`. A queue that this empties is removed if draining, or becomes idle if dynamic."""
        for queue in leaf.path:
            queue.occupants -= 1
            if not queue.occupants:
                if queue.draining:
                    self.remove(queue)
                elif queue.dynamic:
                    self.idle[queue] = now

    def next_number(self) -> int:
        """Return a `QueueNode.number` that is higher than any so far."""
        return next(self._numbers)

    def reindex(self, configured: "QueueTree") -> None:
        """Rebuild the lookup tables, after a `TreeUpdate` has changed the queues to match `configured`."""
        self.labels, self.preempts = configured.labels, configured.preempts
        self.names_groups = configured.names_groups
        self._order_needs_guarantees = configured._order_needs_guarantees
        self._by_path, self._by_short_name = {}, {}
        for queue in islice(self.root.walk(), 1, None):
            self._index(queue)
            if queue.draining:
                self._note_features(queue)
        self.idle = {
            queue: since
            for queue, since in self.idle.items()
            if queue.dynamic and self._by_path.get(queue.name) is queue
        }

    def leaf_for_recovery(self, name: str, now: float) -> QueueNode:
        """Return a leaf for an application that was in queue `name` before a restart.

        The configuration may have changed since. If there is no such leaf any more, a draining one is
        created.
        """
        if name not in self._by_path:
            with suppress(Rejected):
                self._create_from_template(f"root.{name}", now)
        queue = self.root
        for short_name in name.split("."):
            if queue.is_leaf:  # This ancestor has become a leaf, so the application goes here.
                break
            path = _path(queue, short_name)
            queue = self._by_path.get(path) or self._add_draining(path, queue, leaf=path == name)
        while not queue.is_leaf:  # The queue has become a parent: use a draining child of the same name.
            path = _path(queue, queue.short_name)
            queue = self._by_path.get(path) or self._add_draining(path, queue, leaf=True)
        return queue

    def _add_draining(self, path: str, parent: QueueNode, leaf: bool) -> QueueNode:
        queue = QueueNode(path, Queue(), parent, next(self._numbers), leaf)
        queue.draining = True
        self._add(queue)
        self._note_features(queue)
        return queue


def _path(parent: QueueNode, short_name: str) -> str:
    return f"{parent.name}.{short_name}" if parent.name else f"{short_name}"


def _list_open_queues(parent: QueueNode, limit: int = 10) -> str:
    """Return a sentence that lists the queues under `parent` to which work may be submitted."""
    open_to_work = (q for q in parent.walk() if (q.is_leaf or q.settings.template) and not q.draining)
    names = (queue.name if queue.is_leaf else _path(queue, "<any name>") for queue in open_to_work)
    shown = ", ".join(islice(names, limit))
    return f"Queues that take work: {shown}{', ...' if next(names, None) else ''}"
