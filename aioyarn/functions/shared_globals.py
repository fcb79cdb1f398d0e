"""Lets the calls of one worker share the globals that they set, as they do in the standard pool.

Each pickle of a function from `__main__` brings its own copy of the globals that the function uses. So what
an initializer has set would be missing from every call. Here those copies are found as they are unpickled.
Before a call they get what the worker has set so far, and afterwards what the call has set is noted.
"""

import io
import pickle
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Namespace = dict[str, Any]

_MAKE_FUNCTION = "_make_function"  # cloudpickle calls this with the code and the globals of each function.


class _GlobalsUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.namespaces: dict[int, Namespace] = {}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != _MAKE_FUNCTION or not module.startswith("cloudpickle"):
            return found
        namespaces = self.namespaces
        return lambda code, own, *rest: found(code, namespaces.setdefault(id(own), own), *rest)


def load(data: bytes) -> tuple[Any, list[Namespace]]:
    """Return what is pickled, and the globals of the functions that have come with their code."""
    if _MAKE_FUNCTION.encode() not in data:
        return pickle.loads(data), []
    unpickler = _GlobalsUnpickler(data)
    return unpickler.load(), list(unpickler.namespaces.values())


class SharedGlobals:
    def __init__(self) -> None:
        self._by_module: defaultdict[object, Namespace] = defaultdict(dict)
        self._before: list[tuple[Namespace, Namespace]] = []

    def apply_to(self, namespaces: Iterable[Namespace], keeps_all: bool = False) -> None:
        """Prepare for a call. With `keeps_all`, even globals that it only changes in place are shared."""
        for namespace in namespaces:
            namespace.update(self._by_module[namespace.get("__name__")])
            self._before.append((namespace, {} if keeps_all else dict(namespace)))

    def note_changes(self) -> None:
        while self._before:
            namespace, before = self._before.pop()
            changed = {
                name: value for name, value in namespace.items() if before.get(name, before) is not value
            }
            self._by_module[namespace.get("__name__")].update(changed)
