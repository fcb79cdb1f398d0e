"""Derives a blocking class, its *twin*, from any of our classes that has async methods.

A twin's method runs the async one on a `LoopThread`. Twins among its arguments become their async objects,
and an object in its result that has async methods becomes a twin. So a new method or handle needs no line
here. `docs/tools/reference/sync_stub.py` follows the same rules to write the types.
"""

import concurrent.futures
import dataclasses
import inspect
import re
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Hashable, Iterator
from functools import cache, cached_property, partial, wraps
from typing import Any, cast, get_args, get_origin

from aioyarn.actors.runtime.loops import iterate_on, require_asyncio
from aioyarn.protocols.errors import ClusterClosed, InvalidState, YarnError
from aioyarn.sync.loop_thread import LoopThread
from aioyarn.sync.sources import read_in_thread

# What each async protocol is called in a twin.
BLOCKING_NAMES = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
    "__await__": "wait",
}
# How docstrings and error messages are reworded for a blocking caller.
_REWORDING = {
    r"async (with|for)\b": r"\1",
    r"\bawait (?=ready\(\) first)": "call ",
    r"\bawait (?=\w+[.(])": "",
    r"\bAwait its\b": "Call its",
    r"\bAwaiting it\b": "Its `wait()`",
    r"\bthe `await`": "`wait()`",
    r"\bentered or awaited\b": "entered, or by `wait()`",
    r"\bCancelling (the caller|this call)\b": r"Interrupting \1",
    r"\baioyarn\.Cluster\b": "aioyarn.sync.Cluster",
    r"inside the caller's event loop": "in a thread of this process",
    r"any thread's event loop": "any thread",
    r"Any task of any thread": "Any thread",
}
WAIT_DOCSTRING = "Do the same as `with` and an empty block."

_twins: dict[type, type] = {}
# The classes that `aioyarn.sync` exports. The twin of a subclass inherits from the twin of one of these.
exported: list[type] = []


class BlockingHandle:
    """The base of the twins. It holds the async object, and the thread on which that is used."""

    _async_object: Any
    _loop_thread: LoopThread

    def _resolve(self, member: str) -> tuple[Any, LoopThread]:
        """Return the async object and its thread, for the use of this member."""
        return self._async_object, self._loop_thread

    def __getattr__(self, name: str) -> Any:
        """Give the attributes that the async object has set on itself, such as a job's `id`."""
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _read(self, name)

    def __repr__(self) -> str:
        target = self._async_object
        return object.__repr__(self) if repr(target) == object.__repr__(target) else repr(target)


class BlockingRecord:
    """The base of a dataclass's twin, which is also its subclass, so that it is plain data all the same.

    The twin and the async object share one `__dict__`, so what a method caches there is kept.
    """

    __slots__ = ("_loop_thread",)

    _async_class: type

    def _resolve(self, member: str) -> tuple[Any, LoopThread]:
        target: Any = object.__new__(self._async_class)
        object.__setattr__(target, "__dict__", vars(self))
        return target, getattr(self, "_loop_thread", None) or LoopThread()  # A copy has no thread.

    def __reduce__(self) -> tuple[Any, ...]:
        return blocking, (self._resolve("")[0], None)


class _MustBeUsed(BlockingHandle):
    """The twin of an awaitable, which does nothing by itself. It warns as a forgotten coroutine does."""

    _was_used = False

    def _resolve(self, member: str) -> tuple[Any, LoopThread]:
        self._was_used = True
        return super()._resolve(member)

    def __del__(self) -> None:
        if not self._was_used:
            message = f"This {type(self).__name__} has done nothing: use it in `with`, or call its wait()"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def reworded(text: str) -> str:
    for pattern, replacement in _REWORDING.items():
        text = re.sub(pattern, replacement, text)
    return text


def is_async(member: object) -> bool:
    return inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)


def members_of(kind: type, below: type | None = None) -> dict[str, Any]:
    """Return a class's public methods and properties and its async protocols, less those of `below`."""
    members: dict[str, Any] = {}
    for base in kind.__mro__:
        if base.__module__.startswith("aioyarn.") and (below is None or base not in below.__mro__):
            for name, member in vars(base).items():
                is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
                if is_code and (not name.startswith("_") or name in BLOCKING_NAMES):
                    members.setdefault(name, member)
    return members


def needs_twin(kind: type) -> bool:
    if issubclass(kind, concurrent.futures.Executor):  # It blocks already, and libraries check for its class.
        return False
    return kind in _twins or _has_async_members(cast(Hashable, kind))


@cache
def _has_async_members(kind: Any) -> bool:
    members = members_of(kind).items()
    return issubclass(kind, tuple(exported)) or any(
        is_async(member) or name in BLOCKING_NAMES for name, member in members
    )


def exported_base(kind: type) -> type | None:
    return next((base for base in kind.__mro__[1:] if base in exported), None)


def twin_members(kind: type) -> dict[str, Any]:
    """Return the members that a twin defines. That of a dataclass inherits those that need no loop."""
    members = members_of(kind, below=exported_base(kind))
    if dataclasses.is_dataclass(kind):
        return {name: member for name, member in members.items() if is_async(member)}
    return members


def twin_of(kind: type, base: type | None = None) -> Any:
    """Return the blocking class for an async one. It is made on first use, on `base` if that is given."""
    if kind not in _twins:
        parent = exported_base(kind)
        if parent is not None:
            base = twin_of(parent)
        _twins.setdefault(kind, _make_twin(kind, base))
    return _twins[kind]


def _make_twin(kind: type, base: type | None) -> type:
    namespace: dict[str, Any] = {
        "__module__": "aioyarn.sync",
        "__doc__": reworded(kind.__doc__ or ""),
        "_async_class": kind,
    }
    for name, member in twin_members(kind).items():
        if inspect.isfunction(member):
            namespace[BLOCKING_NAMES.get(name, name)] = _blocking_method(kind, name, member)
        else:
            namespace[name] = property(partial(_read, name=name), doc=reworded(member.__doc__ or ""))
    if dataclasses.is_dataclass(kind):
        return type(kind.__name__, (base or BlockingRecord, kind), namespace)
    default = _MustBeUsed if hasattr(kind, "__await__") else BlockingHandle
    return type(kind.__name__, (base or default,), namespace)


def _read(twin: BlockingHandle, name: str) -> Any:
    target, thread = twin._resolve(name)
    try:
        return blocking(getattr(target, name), thread)
    except YarnError as error:
        _adapt(error, thread)
        raise


def _blocking_method(kind: type, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(method)
    positional = list(signature.parameters)[1:]

    @wraps(method)
    def call(self: BlockingHandle, /, *args: Any, **keywords: Any) -> Any:
        target, thread = self._resolve(name)
        given = [*map(_async_argument, positional, args), *args[len(positional) :]]
        named = {key: _async_argument(key, value) for key, value in keywords.items()}

        async def work() -> Any:
            # A method that is not async runs on the loop too, since it may look for the running one.
            if name == "__await__":
                return await target
            value = getattr(target, name)(*given, **named)
            return await value if inspect.iscoroutine(value) else value

        value = _call(thread, work)
        if name == "call":  # The value is the function's own.
            return value
        return self if value is target else blocking(value, thread)

    def next_item(self: BlockingHandle) -> Any:
        try:
            return call(self)
        except StopAsyncIteration:
            raise StopIteration from None

    twin: Any = wraps(method)(next_item) if name == "__anext__" else call
    twin.__name__ = BLOCKING_NAMES.get(name, name)
    twin.__module__, twin.__qualname__ = "aioyarn.sync", f"{kind.__name__}.{twin.__name__}"
    twin.__doc__ = WAIT_DOCSTRING if name == "__await__" else method.__doc__ and reworded(method.__doc__)
    returned = None if name == "__await__" else _blocking_type(signature.return_annotation)
    twin.__signature__ = signature.replace(return_annotation=returned)
    del twin.__wrapped__  # Frameworks follow it, and would take the method for a coroutine function.
    return twin  # type: ignore[no-any-return]


def _blocking_type(annotation: Any) -> Any:
    """Return what `help()` shows as a twin's result."""
    if get_origin(annotation) in (AsyncGenerator, AsyncIterator):
        return Iterator[get_args(annotation)[0]]  # type: ignore[misc]
    return _twins.get(annotation, annotation) if inspect.isclass(annotation) else annotation


def _call(thread: LoopThread, work: Callable[[], Any]) -> Any:
    try:
        return thread.call(work)
    except YarnError as error:
        _adapt(error, thread)
        raise


def _adapt(error: YarnError, thread: LoopThread) -> None:
    """Make an error's attributes blocking, as `JobFailed.result`, and have its advice suit the caller."""
    vars(error).update({name: blocking(value, thread) for name, value in vars(error).items()})
    if type(error) in (InvalidState, ClusterClosed) and len(error.args) == 1:
        error.args = (reworded(str(error)),)


def _async_argument(name: str, value: Any) -> Any:
    if name == "commands":
        return read_in_thread(value)
    if name == "after" and isinstance(value, Iterator):  # It may make blocking calls, so it is read here.
        value = list(value)
    if type(value) in (list, tuple, set) and any(isinstance(each, _TWIN) for each in value):
        return [_async_argument("", each) for each in value]
    return value._resolve("")[0] if isinstance(value, _TWIN) else value


_TWIN = (BlockingHandle, BlockingRecord)


def blocking(value: Any, thread: LoopThread | None) -> Any:
    """Return a value that an async method has given, with blocking methods in place of its async ones."""
    kind: type = type(value)
    if kind is list and value and blocking(value[0], thread) is not value[0]:
        return [blocking(each, thread) for each in value]
    if thread is not None and inspect.isasyncgen(value):
        return _iterate(value, thread)
    if not kind.__module__.startswith("aioyarn.") or isinstance(value, _TWIN) or not needs_twin(kind):
        return value
    twin = object.__new__(twin_of(kind))
    if isinstance(twin, BlockingRecord):
        object.__setattr__(twin, "__dict__", vars(value))
        object.__setattr__(twin, "_loop_thread", thread)
    else:
        twin._async_object, twin._loop_thread = value, thread
    return twin


def _iterate(source: AsyncGenerator[Any, Any], thread: LoopThread) -> Generator[Any, None, None]:
    """Yield the items of an async generator. If this one is dropped or closed, asyncio closes that one."""

    async def begin() -> Any:
        loop = require_asyncio()
        return loop, iterate_on(loop, source)

    async def take() -> Any:
        # A loop that ends closes its generators, and a log that was cut short would then seem whole.
        if require_asyncio() is not loop:
            raise ClusterClosed("The cluster or the client has stopped")
        return await anext(items)

    loop, items = _call(thread, begin)
    while True:
        try:
            item = _call(thread, take)
        except StopAsyncIteration:
            return
        yield blocking(item, thread)
