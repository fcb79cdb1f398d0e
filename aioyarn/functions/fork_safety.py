"""Tells whether an import has left the process fit to be forked, and repairs what it can in a child.

A child has only the thread that forked. GNU OpenMP then hangs if it had begun its pool, and CUDA refuses to
work if it had been initialized. Neither happens by a plain import of NumPy, scikit-learn or PyTorch, but a
module may compute as it is imported. Both leave threads behind, which is how they are found. Children would
also share each open file, connection and shared mapping, and draw the same random numbers.
"""

import atexit
import builtins
import contextlib
import ctypes
import io
import os
import random
import sys
import weakref
from collections.abc import Callable, Collection
from importlib import import_module
from types import ModuleType
from typing import Any, Self

# jemalloc, which comes with PyArrow, has handlers for a fork, and a child does well without this thread.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_HARMLESS_FILES = {"/dev/null", "/dev/urandom"}
# The names of `openblas_set_num_threads`, which the wheels of NumPy and SciPy give a prefix and a suffix.
_BLAS_NAMES = [
    f"{prefix}openblas_%s_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")
]

_unseeded: dict[int, random.Random] = {}  # The generators that libraries have seeded from the system.
_blas_libraries: list[str] = []  # The paths of those that have had threads.


class _Noting:
    """Calls `note` before the function. Like a built-in, it is not bound by a class that keeps it."""

    def __init__(self, function: Callable[..., Any], note: Callable[..., object]) -> None:
        self._function, self._note = function, note

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._note(*arguments, **keywords)
        return self._function(*arguments, **keywords)


class ImportWatch:
    """Watches the imports in its `with` block.

    Any module is unsafe if it leaves a thread, a descriptor or a shared mapping. Libraries are written to be
    imported once, but a program's own module is also unsafe if it does what should differ from call to call:
    it seeds or draws random numbers, changes directory, or reads one of the `per_call` variables.

    Attributes:
        is_safe: After the block, whether the process may still be forked.
        files_read: The files that a program's own modules have opened.
    """

    def __init__(self, is_installed: Callable[[str], bool], per_call: Collection[str]) -> None:
        self.is_safe = True
        self.files_read: set[str] = set()
        self._is_installed = is_installed
        self._per_call = per_call
        self._in_own_module = False
        self._state: object = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._descriptors, self._mappings = open_descriptors(), _shared_mappings()
        for module, name in ((os, "urandom"), (random, "_urandom")):
            self._replace(module, name, _Noting(getattr(module, name), self._note_unsafe))
        for module in (builtins, io):
            self._replace(module, "open", _Noting(module.open, self._note_open))
        seed, read_variable = random.Random.seed, type(os.environ).__getitem__

        def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._note_unsafe()
                _unseeded[id(generator)] = generator
            else:
                _unseeded.pop(id(generator), None)
            seed(generator, a, version)

        def noting_read(environment: Any, name: str) -> Any:
            if name in self._per_call:
                self._note_unsafe()
            return read_variable(environment, name)

        self._replace(random.Random, "seed", noting_seed)
        self._replace(type(os.environ), "__getitem__", noting_read)
        # Every import ends in this function of importlib, which runs the module's code.
        bootstrap: Any = sys.modules["_frozen_importlib"]
        load = bootstrap._load_unlocked
        self._replace(bootstrap, "_load_unlocked", lambda spec: self._load(load, spec))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        opened = {
            path for number, path in open_descriptors().items() if self._descriptors.get(number) != path
        }
        if opened - _HARMLESS_FILES or _shared_mappings() - self._mappings or _has_threads():
            self.is_safe = False

    def _replace(self, owner: object, name: str, replacement: object) -> None:
        original = getattr(owner, name)
        setattr(owner, name, replacement)

        def restore() -> None:
            if getattr(owner, name) is replacement:  # Otherwise a module has put in its own.
                setattr(owner, name, original)

        self._undo.callback(restore)

    def _load(self, load: Callable[[Any], ModuleType], spec: Any) -> ModuleType:
        was_own = self._in_own_module
        self._switch_to(spec.origin is not None and not self._is_installed(spec.origin))
        try:
            return load(spec)
        finally:
            self._switch_to(was_own)

    def _switch_to(self, is_own: bool) -> None:
        """Compare the state from when a program's own code began to run with that when it pauses or ends."""
        if is_own != self._in_own_module:
            self._in_own_module = False
            state = _state()
            self.is_safe &= is_own or state == self._state
            self._in_own_module, self._state = is_own, state

    def _note_unsafe(self, *_: object) -> None:
        self.is_safe &= not self._in_own_module

    def _note_open(self, file: object = None, *_: object, **__: object) -> None:
        if self._in_own_module and isinstance(file, str | bytes | os.PathLike):
            self.files_read.add(os.path.abspath(os.fsdecode(file)))


def _state() -> object:
    """Return the directory, and the state of the global random generators."""
    state: list[object] = [os.getcwd(), random.getstate()]
    if _is_loaded("numpy"):
        _, keys, *rest = import_module("numpy.random").get_state()
        state.append((keys.tobytes(), rest))
    if _is_loaded("torch"):
        state.append(sys.modules["torch"].get_rng_state().tolist())
    return state


def _is_loaded(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def open_descriptors() -> dict[int, str]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # That of the listing itself is closed by now.
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def _mappings() -> list[list[str]]:
    with io.FileIO("/proc/self/maps") as file:
        return [line.split(maxsplit=5) for line in os.fsdecode(file.readall()).splitlines()]


def _shared_mappings() -> set[str]:
    return {each[0] for each in _mappings() if each[1].startswith("rw") and each[1].endswith("s")}


def _has_threads() -> bool:
    if not _other_threads():
        return False
    # OpenBLAS starts a pool as it is loaded, and ends that before each fork. So see what a fork leaves.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    _blas_libraries[:] = {each[-1] for each in _mappings() if "openblas" in os.path.basename(each[-1])}
    return _other_threads()


def _other_threads() -> bool:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), io.FileIO(f"/proc/self/task/{thread}/comm") as name:
            if int(thread) != os.getpid() and os.fsdecode(name.readall()).strip() not in _HARMLESS_THREADS:
                return True
    return False


def refresh_after_fork() -> None:
    """Give a new child what a new interpreter would have. Python has reseeded `random` itself."""
    for generator in _unseeded.values():
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    # A child runs the handlers that imports have left for the exit, but must not delete what others still
    # use.
    for removal in (getattr(sys.modules.get("shutil"), "rmtree", os.rmdir), os.rmdir, os.remove, os.unlink):
        atexit.unregister(removal)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    for path in _blas_libraries:
        _start_blas_pool(ctypes.CDLL(path))


def _start_blas_pool(library: ctypes.CDLL) -> None:
    """OpenBLAS 0.3.30 deadlocks if an LU factorization is the first to need its threads after a fork."""
    for name in _BLAS_NAMES:
        with contextlib.suppress(AttributeError):
            library[name % "set"](library[name % "get"]())
