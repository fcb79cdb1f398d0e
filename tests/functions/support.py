"""Modules of a user's own, and ways to hold a function up."""

import importlib
import os
import sys
import textwrap
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support import eventually, launcher_of


class OwnModules:
    """Writes modules to a folder on `sys.path`. Each notes in a file who imports it."""

    def __init__(self, folder):
        self.folder = folder
        self.names = []

    def write(self, source, name=None):
        name = name or f"own_{uuid.uuid4().hex[:8]}"
        mark = f"{self.folder / name}.by."
        note = f"import os\nos.close(os.open({mark!r} + str(os.getpid()), os.O_CREAT))\n"
        (self.folder / f"{name}.py").write_text(note + textwrap.dedent(source))
        for stale in self.folder.glob(f"__pycache__/{name}.*"):  # Python goes by whole seconds and the size.
            stale.unlink()
        importlib.invalidate_caches()
        self.names.append(name)
        return name

    def importers(self, name):
        return {int(path.suffix[1:]) for path in self.folder.glob(f"{name}.by.*")}

    @staticmethod
    def evaluate(name, expression):
        """A function that imports the module as `it`, where that is not sure beforehand, and evaluates."""
        scope = {"os": os}
        exec(f"def function():\n    os.getpid()\n    import {name} as it\n    return {expression}", scope)
        return scope["function"]


@pytest.fixture(name="modules")
def modules_fixture(tmp_path, monkeypatch):
    (folder := tmp_path / "modules").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield (modules := OwnModules(folder))
    for name in modules.names:
        sys.modules.pop(name, None)


class Latch:
    """`wait` is a function for a job: it says that it has come, and blocks until the test lets it go."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir()

        def wait(value=None):
            import time

            open(f"{folder}/came.{os.getpid()}", "w").close()
            while not os.path.exists(f"{folder}/open"):
                time.sleep(0.005)
            return value

        self.wait = wait

    def pids(self):
        return {int(path.suffix[1:]) for path in self._folder.glob("came.*")}

    async def reached(self, times=1):
        await eventually(lambda: len(self.pids()) >= times)
        return self.pids()

    def open(self):
        (self._folder / "open").touch()


@pytest.fixture(name="latch")
def latch_fixture(tmp_path):
    return Latch(str(tmp_path / "latch"))


def fork_servers():
    """The launcher's children that run no container. Call it while no function runs."""
    return [each for each in launcher_of().children() if each.status() != psutil.STATUS_ZOMBIE]
