"""Says what work a call is, so that the same call under a key finds the first job, in any process.

A pickle will not do. It holds paths and line numbers, a random id for each class of `__main__`, and each set
in an order that changes from process to process. So the call is pickled again without those, and that is
hashed. As for a command, the code of an installed or importable function is no part of the work, and its name
is.
"""

import dis
import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.jobs import DIGEST_BYTES

_PROTOCOL = 5  # The digests are stored, so a later Python's default must not change them.


def call_digest(call: object) -> bytes:
    """Raises `InvalidRequest`."""
    try:
        return _digest(call)
    except Exception as error:
        raise InvalidRequest(f"This call cannot have a key, since it cannot be compared: {error}") from error


def _digest(thing: object) -> bytes:
    (pickler := _Hasher()).dump(thing)
    return pickler.hash.digest()


class _Sink:
    def __init__(self, digest: Any) -> None:
        self.write = digest.update


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.hash = hashlib.blake2b(digest_size=DIGEST_BYTES)
        super().__init__(_Sink(self.hash), _PROTOCOL)
        self._equals: dict[str | bytes, str | bytes] = {}
        self._functions: dict[FunctionType, int] = {}

    def persistent_id(self, thing: Any) -> object:
        """Return what stands for a thing, or None to pickle it as it is."""
        kind = type(thing)
        if kind is str or kind is bytes:  # A pickle would tell one object twice from two equal ones.
            return self._equals.setdefault(thing, thing)
        if kind is tuple and thing:
            return ["tuple", *thing]
        if kind is set or kind is frozenset:
            return [kind.__name__, *sorted(map(_digest, thing))]
        if isinstance(thing, ModuleType):
            return ["module", thing.__name__]
        if isinstance(thing, type):
            return ["class", thing.__module__, thing.__qualname__]
        if kind is CodeType:
            return ["code", thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames]
        return self._describe(thing) if kind is FunctionType else None

    def _describe(self, function: FunctionType) -> list[object]:
        name = ["function", function.__module__, function.__qualname__]
        module = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
        if getattr(module, function.__qualname__, None) is function:
            return [*name]
        if function in self._functions:
            return [*name, self._functions[function]]
        self._functions[function] = len(self._functions)
        used = {
            each: function.__globals__[each]
            for each in _globals_read(function.__code__)
            if each in function.__globals__
        }
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return [*name, function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]


def _globals_read(code: CodeType) -> list[str]:
    names = [
        each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    return names + [
        name for each in code.co_consts if isinstance(each, CodeType) for name in _globals_read(each)
    ]
