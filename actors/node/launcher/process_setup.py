"""Prepares the launcher's own process: its signals, its folder and its imports."""

import contextlib
import fcntl
import os
import signal
from importlib import import_module

from aioyarn.actors.node import folders
from aioyarn.actors.node.launcher import confinement, functions
from aioyarn.actors.node.launcher.state_folder import FINISH_SIGNAL


def catch_signals() -> int:
    """Set up signal handling, and return the pipe from which each signal's number can be read.

    Whatever the host had blocked or ignored is undone, since containers would inherit that. The launcher
    survives the signals that are sent to all processes at once, so that it can clean up after the host. It
    catches them instead of ignoring them, because `exec` resets only the signals that are caught.
    """
    survived = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM, signal.SIGXFSZ}
    for number in signal.valid_signals():
        if number in survived or number == FINISH_SIGNAL:
            signal.signal(number, lambda *_: None)
        elif signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return read_end


def make_folders(folder: str) -> None:
    folders.make_folders(folder)
    with contextlib.suppress(OSError):
        # systemd-tmpfiles would delete an idle cluster's empty folders, but spares a tree that is locked.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)


def import_everything() -> None:
    """Load all the code that the launcher may need later. A redeploy replaces or deletes the files."""
    import pkgutil

    ours = (pkgutil.iter_modules(each.__path__, f"{each.__name__}.") for each in (confinement, functions))
    for module in (*(each.name for package in ours for each in package), "tempfile", "psutil"):
        with contextlib.suppress(Exception):  # The job that needs it will report why it cannot be had.
            import_module(module)
