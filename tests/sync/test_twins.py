"""Every public async method has a blocking twin, which `help()`, an editor and mypy can see."""

import ast
import inspect
import pydoc
import subprocess
import sys

import aioyarn as ay
from aioyarn.sync import twins
from docs.tools.reference import sync_stub
from tests.support import ROOT

PROTOCOLS = {"__aenter__": "__enter__", "__aexit__": "__exit__", "__anext__": "__next__", "__await__": "wait"}
# These have no blocking form, since a master and its clients are written as asyncio programs.
ASYNC_ONLY = {"AMRMClient", "NMClient"}
ALREADY_BLOCKING = {"Executor"}


def is_async(member):
    return inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)


def async_names(kind):
    public = (name for name in dir(kind) if not name.startswith("_") or name in PROTOCOLS)
    return [name for name in public if name in PROTOCOLS or is_async(getattr(kind, name))]


def reachable_classes():
    writer = sync_stub._StubWriter()
    for kind in writer.classes:
        writer.class_(kind)
    return writer.classes


def test_every_public_coroutine_has_a_blocking_twin_and_a_type():
    stub = {node.name: node for node in ast.parse(sync_stub.render_stub()).body if hasattr(node, "name")}
    exported = [getattr(ay, name) for name in ay.__all__ if name not in ASYNC_ONLY | ALREADY_BLOCKING]
    kinds = {
        kind for kind in (*exported, *reachable_classes()) if inspect.isclass(kind) and async_names(kind)
    }
    assert {"Cluster", "Job", "Sweep", "Transitions", "UpgradeHandle"} <= {kind.__name__ for kind in kinds}
    for kind in kinds:
        twin = twins.twin_of(kind)
        typed = {
            node.name
            for base in kind.__mro__
            if base.__name__ in stub
            for node in stub[base.__name__].body
            if isinstance(node, ast.FunctionDef)
        }
        for name in async_names(kind):
            blocking = PROTOCOLS.get(name, name)
            assert not is_async(inspect.unwrap(getattr(twin, blocking))), f"{kind.__name__}.{name}"
            assert blocking in typed, f"{kind.__name__}.{name}"


def test_help_shows_blocking_signatures_and_docstrings():
    text = pydoc.render_doc(ay.sync, renderer=pydoc.plaintext)
    assert "Submit a job and wait for it. Interrupting the caller cancels the job" in text
    assert "state_dir: A folder in which" in text
    assert "-> collections.abc.Iterator[bytes]" in text and "-> aioyarn.sync.Job" in text
    assert not [word for word in ("async def", "async with", "async for", "await ") if word in text]
    assert "state_dir" in inspect.signature(ay.sync.Cluster).parameters


def test_importing_aioyarn_does_not_load_it():
    program = (
        "import sys, aioyarn as ay; from aioyarn import *; ay.Cluster()\n"
        "assert 'aioyarn.sync' not in sys.modules; ay.sync.Cluster()\n"
        "import threading; assert threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
