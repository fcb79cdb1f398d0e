"""Checks the settings of queues and of the scheduler. Each error names its queue and carries its key."""

from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from aioyarn.actors.scheduler.engine.queues.capacities import QueueCapacities
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, QueueNode
from aioyarn.protocols import codec
from aioyarn.protocols.errors import ConfigError, InvalidRequest
from aioyarn.protocols.queues import EVERYONE, MAX_DEPTH, Queue, Scheduling
from aioyarn.protocols.resources import MAX_AMOUNT, Resource, parse_memory
from aioyarn.protocols.settings import checked

_MAX_CAPACITY_SUM = Fraction("1.0005")  # Hadoop's tolerance, which accepts three queues of 100 / 3 percent.
_LEAF_ORDERINGS = ("fifo", "fair", "fair-by-size")
_LEAF_KEYS = (
    "min_user_percent",
    "user_limit_factor",
    "user_weights",
    "max_pending",
    "max_applications",
    "max_master_percent",
    "default_priority",
    "max_priority",
    "default_label",
    "priorities",
    "init_per_user",
)
_LABEL_KEYS = ("capacity", "weight", "max_capacity", "max_vcores", "max_memory", "max_gpus", "max_resources")
_UNSET = Queue()


class SettingsPath(NamedTuple):
    """Where a group of settings is in the configuration: a queue, a template, a label or `scheduling`.

    Attributes:
        name: What error messages call it, such as `Queue paid.acme`.
        key: Its path for `ConfigError.key`, such as `("queues", "paid", "children", "acme")`.
    """

    name: str
    key: tuple[str, ...]

    def child(self, short_name: str) -> "SettingsPath":
        if self == ROOT_PATH:
            return SettingsPath(f"Queue {short_name}", ("queues", f"{short_name}"))
        return SettingsPath(f"{self.name}.{short_name}", (*self.key, "children", f"{short_name}"))

    def template(self) -> "SettingsPath":
        return SettingsPath(f"{self.name}.*", (*self.key, "template"))

    def label(self, label: str) -> "SettingsPath":
        return SettingsPath(f"{self.name}, label {label}", (*self.key, "labels", label))

    def error(self, text: str, *field: str) -> ConfigError:
        """Build the error for this group of settings, or for one `field` of it."""
        return ConfigError(f"{self.name}: {text}", key=(*self.key, *field))


ROOT_PATH = SettingsPath("Queue root", ("queues", "root"))
SCHEDULING_PATH = SettingsPath("scheduling", ("scheduling",))


class SettingsChecker:
    """Does `own_settings` for the queues of one tree, and only once for leaves that are written alike."""

    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._checked: dict[bytes, Queue] = {}

    def own_settings(self, value: object, where: SettingsPath) -> Queue:
        if (key := _leaf_key(value)) is None:
            return own_settings(value, where, self._lenient)
        if key not in self._checked:
            self._checked[key] = own_settings(value, where, self._lenient)
        return self._checked[key]


def _leaf_key(value: object) -> bytes | None:
    """Return a plain leaf's encoding, or None for anything else. Unlike `==`, it tells 1 from True."""
    if isinstance(value, Queue) and (value.children, value.labels, value.template) == ({}, {}, None):
        with suppress(TypeError, ValueError, OverflowError, RecursionError):
            return codec.encode_value(value)
    return None


def own_settings(value: object, where: SettingsPath, lenient: bool, depth: int = 0) -> Queue:
    """Check one queue's settings, and return a copy of them without its children.

    The caller checks each child separately, so that an error names the child. `lenient` allows what Hadoop
    allows: a maximum of 0, or one below the capacity. `depth` counts the nested templates so far.
    """
    if value is None or isinstance(value, Mapping):  # A dict would be decoded as an empty `Resource`.
        raise where.error(f"expected a percent or a Queue, not {'None' if value is None else 'a dict'}")
    if not isinstance(value, Queue):
        value = Queue(capacity=value)  # type: ignore[arg-type]
    for key in ("children", "labels"):
        if not isinstance(getattr(value, key), Mapping):
            raise where.error(f"expected a dict of name to percent or Queue as its {key}", key)
    if value.template is not None and not isinstance(value.template, Queue):
        raise where.error("its template must be a Queue", "template")
    if depth > MAX_DEPTH:
        raise where.error(f"templates may be at most {MAX_DEPTH} levels deep")

    flat = replace(value, children={}, template=None, labels=dict.fromkeys(value.labels, 0))
    try:
        queue = checked(flat, where.name)
    except ConfigError as error:
        raise ConfigError(str(error), key=(*where.key, *error.key)) from None
    _check_capacities(queue, where, lenient)
    for key in ("default_memory", "max_disk"):
        _check_size(getattr(queue, key), where, key)
    labels = {}
    for label, share in value.labels.items():
        labels[label] = own_settings(share, where.label(label), lenient, depth + 1)
        for key in Queue.__struct_fields__:
            if key not in _LABEL_KEYS and getattr(share, key, None) not in (None, getattr(_UNSET, key)):
                raise where.label(label).error(
                    f"{key} cannot be set for one label. Set it on the queue itself", key
                )
    template = None
    if value.template is not None:
        if value.template.children:
            raise where.error("a template has no children, but may have a template of its own", "template")
        template = own_settings(value.template, where.template(), lenient, depth + 1)
    return replace(queue, labels=labels, template=template) if labels or template else queue


def _check_capacities(queue: Queue, where: SettingsPath, lenient: bool) -> None:
    if queue.capacity is not None and queue.weight is not None:
        raise where.error("give capacity or weight, not both", "capacity")
    try:
        capacities = QueueCapacities.of(queue)
    except InvalidRequest as error:
        raise where.error(str(error), "max_memory") from None
    try:
        Resource(resources=queue.max_resources)
    except InvalidRequest as error:
        raise where.error(str(error), "max_resources") from None
    if capacities.max_amounts.get("memory", 1) < 1:
        raise where.error("max_memory must be at least 1 MiB", "max_memory")
    _check_amounts(capacities.amounts, where, "capacity")
    _check_amounts(queue.max_allocation, where, "max_allocation")
    if capacities.amounts is not None:
        for name, amount in capacities.amounts.amounts().items():
            if amount > (most := capacities.max_amounts.get(name, amount)):
                raise where.error(
                    f"capacity of {amount} {name} is greater than its max value {most}", "capacity"
                )
    if not lenient:
        if not capacities.max_part:
            raise where.error(
                "max_capacity must be above 0. To take no work, set state='STOPPED'", "max_capacity"
            )
        if capacities.part > capacities.max_part:
            raise where.error(
                f"capacity {queue.capacity:g} is above max_capacity {queue.max_capacity:g}", "capacity"
            )


def _check_size(size: int | str | None, where: SettingsPath, key: str) -> None:
    try:
        is_valid = size is None or 1 <= parse_memory(size) <= MAX_AMOUNT
    except InvalidRequest as error:
        raise where.error(f"{key}: {error}", key) from None
    if not is_valid:
        raise where.error(f"{key} must be from 1 to {MAX_AMOUNT} MiB", key)


def _check_amounts(resource: Resource | None, where: SettingsPath, field: str) -> None:
    if resource is not None and not all(0 <= n <= MAX_AMOUNT for n in resource.amounts().values()):
        raise where.error(f"{field}: each amount in {resource} must be from 0 to {MAX_AMOUNT}", field)


def check_position(queue: QueueNode, where: SettingsPath) -> None:
    """Check that a queue's settings suit its kind, leaf or parent, and agree with its ancestors'."""
    settings, parent = queue.settings, queue.parent
    if not queue.is_leaf:
        for key in _LEAF_KEYS:
            if getattr(settings, key) != getattr(_UNSET, key):
                raise where.error(f"{key} belongs on a queue with no children, or in a template", key)
    if settings.ordering and (settings.ordering in _LEAF_ORDERINGS) != queue.is_leaf:
        whose = "a parent's children" if queue.is_leaf else "a leaf's applications"
        raise where.error(f"ordering {settings.ordering!r} is for {whose}", "ordering")
    if settings.default_lifetime and queue.lifetime(None) != settings.default_lifetime:
        raise where.error(
            f"default lifetime {settings.default_lifetime:g} can't exceed maximum lifetime "
            f"{queue.lifetime(None):g}",
            "default_lifetime",
        )
    if not queue.may_use(settings.default_label or NO_LABEL):
        raise where.error(
            f"default_label {settings.default_label} is not in its accessible_labels", "default_label"
        )
    if parent is None:
        return
    if settings.state == "RUNNING" and parent.stopped:
        raise ConfigError(
            f"The parent queue:{parent.title} cannot be STOPPED as the child queue:{queue.title} "
            "is in RUNNING state",
            key=(*where.key, "state"),
        )
    for label in settings.accessible_labels or ():
        if not parent.may_use(label):
            raise where.error(
                f"its accessible_labels are not a subset of parent queue: the parent may not use {label}",
                "accessible_labels",
            )
    if settings.max_allocation is not None and (outer := parent.max_allocation) is not None:
        limits = outer.amounts()
        if any(n > (limits.get(name) or n) for name, n in settings.max_allocation.amounts().items()):
            raise where.error(
                f"max_allocation {settings.max_allocation} exceeds its parent's {outer}", "max_allocation"
            )


def check_sums(parent: QueueNode, where: SettingsPath) -> None:
    """Check that the children are not guaranteed more than their parent has, under any label."""
    labels = {label for child in parent.children.values() for label in child.settings.labels}
    for label in (NO_LABEL, *sorted(labels)):
        children, whole = parent.child_capacities(label), parent.capacities(label).amounts
        suffix = f" for label={label}" if label not in (NO_LABEL, EVERYONE) else ""
        key = where.label(label).key if label else where.key
        if children.parts > _MAX_CAPACITY_SUM:
            raise ConfigError(
                f"Illegal capacity sum of {float(children.parts * 100):g} for children of queue "
                f"{parent.title}{suffix}",
                key=key,
            )
        if whole is not None:
            for name, amount in whole.amounts().items():
                wanted = sum(own.amounts().get(name, 0) * times for own, times in children.amounts.items())
                if 0 < amount < wanted:
                    raise ConfigError(
                        f"Queue {parent.title}{suffix}: its capacity of {amount} {name} is less than to its "
                        f"children, who are promised {wanted}",
                        key=(*key, "capacity"),
                    )


def check_scheduling(settings: Scheduling) -> None:
    """Check the smallest and the largest container that the cluster allows."""
    smallest, largest, where = settings.min_allocation, settings.max_allocation, SCHEDULING_PATH
    _check_amounts(smallest, where, "min_allocation")
    _check_amounts(largest, where, "max_allocation")
    if smallest.memory < 1 or smallest.resources:
        raise where.error("min_allocation takes only memory, at least 1 MiB, and vcores", "min_allocation")
    if largest is not None and not smallest.fits_in(largest):
        raise where.error(f"min_allocation {smallest} is above max_allocation {largest}", "min_allocation")
