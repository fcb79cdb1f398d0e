"""Decides which modules a fork server imports, imports them, and notices when their files change."""

import os
import site
import sys
import sysconfig
import time
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any

from aioyarn.functions import fork_safety

MAX_LEARNED_MODULES = 20_000
# After this many packages have proved unsafe, the server imports no more. Each costs it a new start.
MAX_EXCLUDED_PACKAGES = 20

_Version = tuple[int, int, int] | None


class MustRenew(Exception):
    """The process holds a module that must not be passed on to any call."""


class Preloader:
    """One server's list of modules.

    A module of the program's own may change anything as it is imported, so it must reach no call that would
    not have imported it. Besides installed modules, a server therefore loads only the `own_packages` that all
    of its calls refer to, and the modules that they name in `preload`. `settings` has those two, the modules
    that are `shipped` in the jobs' files, and the variables that are `per_call`.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._named: list[str] = settings["preload"]
        self._shipped, self._own_packages = set(settings["shipped"]), set(settings["own_packages"])
        self._per_call = set(settings["per_call"])
        self._wanted = dict.fromkeys(settings.get("wanted", self._named))
        self._untried = list(self._wanted)
        self._excluded = set(settings.get("excluded", ()))
        libraries = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib"))
        folders = (*libraries, *site.getsitepackages(), site.getusersitepackages())
        self._installed = tuple(f"{folder}/" for folder in folders)
        self._versions: dict[str, _Version] = {}
        self._noted = set(sys.modules)

    def saved(self) -> dict[str, list[str]]:
        """Return what the next server must have in its settings."""
        return {"wanted": list(self._wanted), "excluded": sorted(self._excluded)}

    @staticmethod
    def describe(name: str) -> tuple[str, str | None] | None:
        """Return a loaded module's name and its package's file, or None if no import would find it."""
        spec, package = _spec_of(name), _spec_of(name.partition(".")[0])
        if spec is None or package is None or spec.name != name or not spec.has_location:
            return None
        return name, package.origin

    def learn(self, modules: Iterable[tuple[str, str | None]]) -> None:
        """Want what a call has imported, unless it has found that somewhere else than this server would."""
        origins: dict[str, str | None] = {}
        for name, origin in modules:
            if (package := name.partition(".")[0]) not in origins:
                origins[package] = _origin_of(package)
            if origins[package] == origin:
                self.want([name])

    def want(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._wanted and len(self._wanted) < MAX_LEARNED_MODULES:
                self._wanted[name] = None
                self._untried.append(name)

    def import_wanted(self) -> None:
        """Import what is wanted and not loaded yet. Raises `MustRenew`."""
        names, self._untried = self._untried, []
        if names:
            invalidate_caches()
        for name in names:
            if name not in sys.modules and self._may_import(name):
                self._import(name)

    def _may_import(self, name: str) -> bool:
        package = name.partition(".")[0]
        if package in self._excluded or package in self._shipped or package == "__main__":
            return False
        if len(self._excluded) >= MAX_EXCLUDED_PACKAGES or (origin := _origin_of(package)) == "":
            return False
        is_installed = origin is not None and self._is_installed(origin)
        return is_installed or package in self._own_packages or name in self._named

    def _is_installed(self, path: str) -> bool:
        return path.startswith(self._installed) or not os.path.isabs(
            path
        )  # The latter is built in or frozen.

    def _import(self, name: str) -> None:
        began = time.time_ns()
        with fork_safety.ImportWatch(self._is_installed, self._per_call) as watch:
            try:
                # As in `from package import thing`, which is a module only if the package has no such
                # attribute.
                package, _, thing = name.rpartition(".")
                if not package or thing not in vars(import_module(package)):
                    import_module(name)
            except BaseException as error:
                # Any other error may have left a package half imported. The call will meet it too, and report
                # it.
                watch.is_safe &= isinstance(error, ModuleNotFoundError) and error.name == name
        new = sys.modules.keys() - self._noted
        self._noted = set(sys.modules)
        if not watch.is_safe or not self._shipped.isdisjoint(new):
            self._excluded.add(name.partition(".")[0])
            raise MustRenew
        origins = (getattr(_spec_of(each), "origin", None) for each in new)
        for path in (*origins, *watch.files_read):
            if isinstance(path, str) and os.path.isabs(path):
                version = _version_of(path)
                # A file that was written during the import may have been read before that.
                is_doubtful = version is not None and began < version[-1] <= time.time_ns()
                if is_doubtful:
                    self._excluded.add(name.partition(".")[0])
                    raise MustRenew
                self._versions[path] = version

    def check_files(self) -> None:
        """Raise `MustRenew` if a file that an import has read is no longer the same."""
        if any(_version_of(path) != version for path, version in self._versions.items()):
            self._excluded.clear()  # The new code may be safe.
            raise MustRenew


def _spec_of(name: str) -> ModuleSpec | None:
    """Return a loaded module's spec. Asking a lazy module for it in the usual way would run its code."""
    try:
        spec = object.__getattribute__(sys.modules.get(name), "__dict__").get("__spec__")
    except AttributeError:
        return None
    return spec if isinstance(spec, ModuleSpec) else None


def _origin_of(package: str) -> str | None:
    """Return a package's file, without importing it. It is None if it has none, and "" if it is missing."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return ""
    return "" if spec is None else spec.origin


def _version_of(path: str) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
