"""A node's folders, and what an earlier node manager has left in them."""

import contextlib
import os
from collections.abc import Collection, Sequence

from msgspec import Struct

from aioyarn.actors.node.container.checkpoint import ContainerCheckpoint
from aioyarn.actors.node.container.spawn import folder_name
from aioyarn.actors.node.folders import remove_tree
from aioyarn.actors.node.local_disk import find_logs, log_folder
from aioyarn.protocols.details import FoundLogs
from aioyarn.protocols.messages.launcher import FORK_SERVER_PREFIX


class NodeDirs(Struct, frozen=True):
    """`folder` is the launcher's, which all nodes of a process share. It `is_durable` in a state directory.

    `containers` and `logs` are what an earlier node manager has left.
    """

    folder: str
    log_folder: str
    cache_folder: str
    is_durable: bool = False
    containers: Sequence[ContainerCheckpoint] = ()
    logs: Sequence[FoundLogs] = ()


def temporary(folder: str, node: str) -> NodeDirs:
    """Return the folders of a node that has no state directory."""
    return NodeDirs(folder, f"{folder}/{log_folder(node, False)}", f"{folder}/cache/{node}")


def durable(
    folder: str, node: str, start: int, containers: Sequence[ContainerCheckpoint], is_managers_own: bool
) -> NodeDirs:
    """Return the folders of a node in a state directory. This blocks.

    Each start gets a new cache, because recovered containers still have links into the old one. The logs of
    the manager's own node are for the manager to find.
    """
    logs = f"{folder}/{log_folder(node, True)}"
    found = () if is_managers_own else find_logs(logs, {each.launch.container for each in containers})
    return NodeDirs(folder, logs, f"{folder}/cache/{start}/{node}", True, containers, found)


def delete_unused(folder: str, containers: Collection[ContainerCheckpoint]) -> None:
    """Delete the working directories and caches that none of these containers uses. This blocks."""
    machines = [checkpoint.machine for checkpoint in containers]
    versions = [version for each in machines for version in (each.version, each.rollback_point) if version]
    targets = (
        os.path.relpath(target, f"{folder}/cache") for each in versions for target in each.links.values()
    )
    in_use = {"work": set[str](), "cache": {target.partition("/")[0] for target in targets}}
    for checkpoint in containers:
        outer, _, inner = folder_name(checkpoint.launch).partition("/")
        in_use["work"].add(outer)
        if inner:
            in_use.setdefault(f"work/{outer}", set()).add(inner)
    if any(each.launch.job and each.launch.job.function for each in containers):
        with contextlib.suppress(FileNotFoundError):  # The launcher removes a fork server's folder itself.
            in_use["work"].update(
                each for each in os.listdir(f"{folder}/work") if each.startswith(FORK_SERVER_PREFIX)
            )
    for part, names in in_use.items():
        with contextlib.suppress(FileNotFoundError):
            for name in sorted(set(os.listdir(f"{folder}/{part}")) - names):
                remove_tree(f"{folder}/{part}/{name}")
