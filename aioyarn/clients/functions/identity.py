"""Says what work a call is, so that the same call under a key finds the first job, in any process.

A pickle will not do. It holds paths and line numbers, a random id for each class of `__main__`, and each set
in an order that changes from process to process. So the call is pickled again without those, and that is
hashed. As for a command, the code of an installed or importable function is no part of the work, and its name
is.
"""

import dis
import hashlib
import re
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from aioyarn.clients.functions.packing import CACHED_FUNCTION
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.jobs import DIGEST_BYTES

_BOOKKEEPING = re.compile(r"_.*_|_abc_impl")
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
        self._described: dict[int, tuple[int, object]] = {}  # By id: its number, and the thing itself.

    def persistent_id(self, thing: Any) -> object:
        """Return what stands for a thing, or None to pickle it as it is."""
        kind = type(thing)
        if kind is str or kind is bytes:  # A pickle would tell one object twice from two equal ones.
            return self._equals.setdefault(thing, thing)
        if kind is tuple and thing:
            return ["tuple", *thing]
        if kind is set or kind is frozenset:
            return [kind.__name__, *sorted(map(_digest, thing))]
        if kind is CodeType:
            return ["code", thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames]
        if kind is CACHED_FUNCTION:
            return ["cached", thing.__wrapped__]
        if kind is not FunctionType and not isinstance(thing, type | ModuleType):
            return None
        name: list[object] = [
            kind.__name__,
            getattr(thing, "__module__", ""),
            getattr(thing, "__qualname__", thing.__name__),
        ]
        if id(thing) in self._described:
            return [*name, self._described[id(thing)][0]]
        if not self._is_sent_with_code(thing):
            return name
        self._described[id(thing)] = len(self._described), thing
        return [*name, *(_parts_of_function(thing) if kind is FunctionType else _attributes_of(thing))]

    def _is_sent_with_code(self, thing: Any) -> bool:
        if isinstance(thing, ModuleType):
            by_value = cloudpickle.list_registry_pickle_by_value()
            return any(f"{thing.__name__}.".startswith(f"{each}.") for each in by_value)
        reduced = self.reducer_override(thing)
        return reduced is not NotImplemented and len(reduced) > 2  # It then has a state to set.


def _parts_of_function(function: FunctionType) -> list[object]:
    names, namespace = _globals_read(function.__code__), function.__globals__
    used = {name: namespace[name] for name in names if name in namespace}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]


def _attributes_of(owner: type | ModuleType) -> list[object]:
    """Return what its author has written. What Python and libraries add for themselves may hold addresses."""

    def is_written(name: str, value: object) -> bool:
        return isinstance(value, FunctionType) or not _BOOKKEEPING.fullmatch(name)

    written = sorted(item for item in vars(owner).items() if is_written(*item))
    return [getattr(owner, "__bases__", ()), written]


def _globals_read(code: CodeType) -> list[str]:
    names = [
        each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    return names + [
        name for each in code.co_consts if isinstance(each, CodeType) for name in _globals_read(each)
    ]
