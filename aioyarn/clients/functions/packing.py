"""Pickles a callable, and notes what a node needs to know about it."""

import dis
import io
import marshal
import operator
import os
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeGuard

import cloudpickle

from aioyarn.clients.functions import values
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.functions import (
    CALL_INPUT,
    FUNCTION_COMMAND,
    MAX_IMPORT_PATHS,
    MAX_IMPORTS,
    MAX_INLINE_CALL_BYTES,
    MAX_MODULE_NAME_CHARACTERS,
    MAX_PICKLE_BYTES,
    THIS_PYTHON,
    Function,
)
from aioyarn.protocols.job_files import InputFile
from aioyarn.protocols.sandbox import outermost

CACHED_FUNCTION: Any = type(lru_cache(int))
_MODULE_NAME = re.compile(r"\w+(\.\w+)*")
# The standard library's archive, and the placeholder of an editable install.
_NOT_OWN = re.compile(r"/(python\d+t?\.zip|__editable__[^/]*)\Z")
# After one of these, a function may no longer be sure to reach an import, or may have prepared for it.
_ENDS_OF_IMPORTS = "CALL", "JUMP", "POP_JUMP", "FOR_ITER", "STORE_SUBSCR", "STORE_ATTR", "RETURN_VALUE"


class Pickled(NamedTuple):
    """A pickle, the modules that unpickling and calling it are sure to import, and those that it may."""

    data: bytes
    imports: tuple[str, ...] = ()
    later_imports: tuple[str, ...] = ()


class PackedCall(NamedTuple):
    """What a job, or a task of a sweep, has in place of a command."""

    argv: list[str]
    function: Function
    inputs: tuple[InputFile, ...]


class _PickledCall:
    """Is unpickled as the value of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the module of everything that it pickles by name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: dict[object, None] = {}
        self.codes: list[CodeType] = []

    def reducer_override(self, obj: object) -> Any:
        if type(obj) is CodeType:  # cloudpickle would drop its file's name, which a traceback needs.
            self.codes.append(obj)
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, CACHED_FUNCTION) and obj.__module__ == "__main__":  # It would be pickled by name.
            settings = obj.cache_parameters()
            return operator.call, (
                _PickledCall(lru_cache, settings["maxsize"], settings["typed"]),
                obj.__wrapped__,
            )
        reduced = super().reducer_override(obj)
        if isinstance(obj, ModuleType):
            self.modules[obj.__name__] = None
        elif reduced is NotImplemented and isinstance(obj, type | FunctionType):
            self.modules[obj.__module__] = None
        elif isinstance(obj, type):
            values.sent_classes.add(obj)
        return reduced


def pickled(thing: object, what: str) -> Pickled:
    """Raises `InvalidRequest`, in which `what` names the thing."""
    pickler = _NotingPickler(file := io.BytesIO())
    try:
        pickler.dump(thing)
    except Exception as error:
        raise InvalidRequest(f"{what} cannot be pickled: {error}") from error
    if file.tell() > MAX_PICKLE_BYTES:
        raise InvalidRequest(f"{what} takes {file.tell()} bytes, over the limit of {MAX_PICKLE_BYTES}")
    code = getattr(_innermost(thing), "__code__", None)
    sure = (*pickler.modules, *(_first_imports(code) if isinstance(code, CodeType) else ()))
    later = (name for each in pickler.codes for name in _all_imports(each))
    return Pickled(
        file.getvalue(), tuple(filter(_is_module_name, sure)), tuple(filter(_is_module_name, later))
    )


_PLAIN = frozenset((type(None), bool, int, float, str))


def pickled_arguments(arguments: tuple[object, ...], keywords: dict[str, object]) -> Pickled:
    if not keywords and _PLAIN.issuperset(
        map(type, arguments)
    ):  # The standard pickler takes a tenth as long.
        return Pickled(pickle.dumps((arguments, keywords)))
    return pickled((arguments, keywords), "An argument")


def pack_call(call: Callable[..., object]) -> PackedCall:
    """Raises `InvalidRequest`."""
    name = name_of(call)
    return packed(name, pickled(call, f"The function {name}, or something that it uses or is given,"))


def packed(name: str, call: Pickled, is_worker: bool = False) -> PackedCall:
    is_short = len(call.data) <= MAX_INLINE_CALL_BYTES
    try:
        cwd = os.getcwd()
    except OSError:  # It has been deleted, so no relative entry of `sys.path` leads anywhere.
        cwd = "/"
    path = _own_folders(tuple(each for each in sys.path if isinstance(each, str)), cwd)
    imports = tuple(dict.fromkeys(call.imports))[:MAX_IMPORTS]
    packages = {name.partition(".")[0] for name in (*imports, *call.later_imports)}
    own = tuple(sorted(filter(_is_own, packages)))[:MAX_IMPORTS]
    function = Function(THIS_PYTHON, path, imports, call.data if is_short else b"", is_worker, own)
    return PackedCall(
        [FUNCTION_COMMAND, name], function, () if is_short else (InputFile(CALL_INPUT, call.data),)
    )


def _innermost(call: object) -> object:
    while isinstance(call, partial):
        call = call.func
    return call


def name_of(call: object) -> str:
    function = _innermost(call)
    named = function if isinstance(getattr(function, "__qualname__", None), str) else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"[:200]  # type: ignore[attr-defined]


def _is_module_name(name: object) -> TypeGuard[str]:
    if (
        not isinstance(name, str)
        or name in ("builtins", "marshal", "__main__")
        or name.startswith("cloudpickle")
    ):
        return False
    return len(name) <= MAX_MODULE_NAME_CHARACTERS and _MODULE_NAME.fullmatch(name) is not None


@lru_cache(maxsize=256)
def _first_imports(code: CodeType) -> tuple[str, ...]:
    """Return what a function imports before it does anything else. So even its first call pays only once."""

    def names() -> Iterator[str]:
        module, constants = "", []
        for each in dis.get_instructions(code):
            if each.opname.startswith(_ENDS_OF_IMPORTS):
                return
            if each.opname.startswith("LOAD_"):
                constants.append(each.argval)
            elif each.opname == "IMPORT_NAME":  # It follows its level, which is 0 unless it is relative.
                module = each.argval if constants[-2:-1] == [0] else ""
                yield module
            elif each.opname == "IMPORT_FROM" and module:
                yield f"{module}.{each.argval}"

    return tuple(names())


@lru_cache(maxsize=256)
def _all_imports(code: CodeType) -> tuple[str, ...]:
    """Return the modules that a function, or one nested in it, names in any import."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]
    if not {"__import__", "import_module"}.isdisjoint(code.co_names):
        names += (each for each in code.co_consts if isinstance(each, str))
    return (
        *names,
        *(name for each in code.co_consts if isinstance(each, CodeType) for name in _all_imports(each)),
    )


@cache
def _installed_folders() -> frozenset[str]:
    libraries = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib"))
    return frozenset((*libraries, *site.getsitepackages(), site.getusersitepackages()))


def _is_own(package: str) -> bool:
    """Whether a top-level module is the program's own, and neither Python's nor an installed one."""
    try:
        spec = None if package in sys.stdlib_module_names else find_spec(package)
    except (ImportError, ValueError):
        return False
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return bool(place and os.path.isabs(place) and not outermost(place, _installed_folders()))


@lru_cache(maxsize=4)
def _own_folders(search_path: tuple[str, ...], cwd: str) -> tuple[str, ...]:
    """Return where the caller's own modules are. The node has a standard library and packages of its own."""
    installed = _installed_folders()
    folders = dict.fromkeys(os.path.normpath(os.path.join(cwd, each)) for each in search_path)
    own = tuple(each for each in folders if not outermost(each, installed) and not _NOT_OWN.search(each))
    if len(own) > MAX_IMPORT_PATHS:
        raise InvalidRequest(f"sys.path has {len(own)} folders of your own, and may have {MAX_IMPORT_PATHS}")
    return own
