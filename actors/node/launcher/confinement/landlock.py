"""Landlock, the kernel's allow-list of files and ports. The numbers are those of linux/landlock.h.

A ruleset names the rights that it *handles*, and then denies each wherever no rule allows it. A rule holds
for a file or for everything beneath a folder, and there is no rule that denies.
"""

import os
import struct
from collections.abc import Iterable
from functools import cache
from typing import Self

from aioyarn.actors.node.launcher.confinement import kernel

EXECUTE = 1 << 0
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
MAKE_CHAR = 1 << 6
MAKE_BLOCK = 1 << 11
REFER = 1 << 13
TRUNCATE = 1 << 14
IOCTL_DEV = 1 << 15
RESOLVE_UNIX = 1 << 16
EVERYTHING = (1 << 17) - 1
READ = EXECUTE | READ_FILE | READ_DIR
WRITE = EVERYTHING & ~(MAKE_CHAR | MAKE_BLOCK)
_OF_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX

BIND_TCP = 1 << 0
CONNECT_TCP = 1 << 1
SCOPE_ABSTRACT_SOCKETS = 1 << 0
SCOPE_SIGNALS = 1 << 1

# The first version of the interface (ABI) that has each feature. ABIs 7, 8 and 11 add no right. ABI 10 adds
# rights for UDP, which we do without: the filter lets no job make a UDP socket unless it has the network.
ABI_REFER = 2  # Linux 5.19. Before, no confined process could move or link a file to another folder.
ABI_TRUNCATE = 3  # Linux 6.2
ABI_TCP = 4  # Linux 6.7
ABI_IOCTL_DEV = 5  # Linux 6.10
ABI_SCOPES = 6  # Linux 6.12
ABI_RESOLVE_UNIX = 9  # Linux 7.1
_LATER_RIGHTS = {
    REFER: ABI_REFER,
    TRUNCATE: ABI_TRUNCATE,
    IOCTL_DEV: ABI_IOCTL_DEV,
    RESOLVE_UNIX: ABI_RESOLVE_UNIX,
}

_ASK_FOR_VERSION = 1
_RULE_PORT = 2
_PATH_RULE = struct.Struct("=Qi")


def abi_version() -> int:
    """Return the kernel's ABI. Raises `OSError`: ENOSYS if it has no Landlock, EOPNOTSUPP if that is off."""
    return kernel.syscall("landlock_create_ruleset", None, 0, _ASK_FOR_VERSION)


@cache
def _file_rights(abi: int) -> int:
    return EVERYTHING & ~sum(right for right, since in _LATER_RIGHTS.items() if abi < since)


class Ruleset:
    """A ruleset that handles these `files` and `tcp` rights and `scopes`, as far as the `abi` has them."""

    def __init__(self, abi: int, files: int, tcp: int = 0, scopes: int = 0) -> None:
        self._files = files & _file_rights(abi)
        self._tcp = tcp if abi >= ABI_TCP else 0
        # An older kernel takes the longer structure, as long as the fields that it does not know are zero.
        handled = struct.pack("QQQ", self._files, self._tcp, scopes if abi >= ABI_SCOPES else 0)
        self.descriptor = kernel.syscall("landlock_create_ruleset", handled, len(handled), 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.descriptor)

    def rule(self, descriptor: int, rights: int, is_folder: bool) -> list[bytes]:
        """Return the rule, if one is needed, that allows `rights` on an open file or beneath an open folder.

        It suits any ruleset that handles the same rights, for as long as the descriptor is open.
        """
        rights &= self._files & (EVERYTHING if is_folder else _OF_FILES)
        return [_PATH_RULE.pack(rights, descriptor)] if rights else []

    def add(self, rules: Iterable[bytes]) -> None:
        kernel.add_path_rules(self.descriptor, rules)

    def allow_binding(self, port: int) -> None:
        if self._tcp & BIND_TCP:
            kernel.syscall(
                "landlock_add_rule", self.descriptor, _RULE_PORT, struct.pack("QQ", BIND_TCP, port), 0
            )

    def restrict_this_thread(self) -> None:
        """Confine the calling thread and its future children, for good."""
        kernel.syscall("landlock_restrict_self", self.descriptor, 0)
