"""Makes the folder that a tenant's container gets for itself."""

import contextlib
import os

from aioyarn.protocols.sandbox import OWN_FOLDERS

# A Unix socket's path has at most 107 bytes, and Python's multiprocessing adds 32 to TMPDIR.
_MAX_TMPDIR_BYTES = 70


class OwnFolders:
    def __init__(self) -> None:
        self._short_link = ""

    def make(self, folder: str, env: dict[str, str], is_nested: bool) -> dict[str, str]:
        """Make the folder, unless this is a relaunch. Return `env`, with a shorter TMPDIR if it needs one.

        One that `is_nested` lies in its application's folder.
        """
        with contextlib.suppress(FileExistsError):
            (_make_nested if is_nested else os.mkdir)(folder, 0o700)
            for name in OWN_FOLDERS:
                os.mkdir(f"{folder}/{name}")
        parent, temporary = os.path.dirname(folder), env.get("TMPDIR", "")
        if is_nested:
            parent = os.path.dirname(parent)
        if len(os.fsencode(temporary)) > _MAX_TMPDIR_BYTES and temporary.startswith(f"{parent}/"):
            with contextlib.suppress(OSError):
                return env | {"TMPDIR": self._link_to(parent) + temporary.removeprefix(parent)}
        return env

    def _link_to(self, parent: str) -> str:
        """Return a short path for the parent of all own folders. A cleaner of /tmp may have removed it."""
        with contextlib.suppress(OSError):
            if os.lstat(self._short_link).st_uid == os.geteuid() and os.readlink(self._short_link) == parent:
                return self._short_link
        link = f"/tmp/aioyarn-{os.urandom(6).hex()}"
        os.symlink(parent, link)
        self._short_link = link
        return link

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._short_link)


def _make_nested(folder: str, mode: int) -> None:
    """Make a folder and its parent. The node may remove the empty parent meanwhile, so try until it works."""
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.dirname(folder), mode)
        with contextlib.suppress(FileNotFoundError):
            return os.mkdir(folder, mode)


def remove_if_empty(folder: str) -> bool:
    """Remove an own folder in which its job has left nothing. That spares the host a call to a thread."""
    try:
        for name in OWN_FOLDERS:
            os.rmdir(f"{folder}/{name}")
        os.rmdir(folder)
    except OSError:
        return False
    return True
