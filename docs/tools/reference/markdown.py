"""Writes tables, types and default values as Markdown that GitHub and the site show alike."""

import enum
import json
import os
import re
from collections import abc
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from aioyarn.clients.options import JobHandle

# Our classes that have appeared in a type so far. Each needs a section of its own.
MENTIONED_TYPES: set[str] = set()

_CODE_SPAN = re.compile(r"(`[^`]+`)")
_COLLECTIONS = {abc.Sequence: "list", abc.Mapping: "dict", abc.Iterable: "iterable"}
_STREAMS = (abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)


def paragraphs(*parts: str) -> str:
    """Join the parts that are not empty."""
    return "\n\n".join(part for part in parts if part)


def table(headings: abc.Sequence[str], rows: abc.Iterable[abc.Sequence[str]]) -> str:
    """Return a table without its empty columns, or "" if it has no rows."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) if lines else ""


def _cell(text: str) -> str:
    return " ".join(escaped(text).split()).replace("|", r"\|")


def escaped(text: str) -> str:
    """Keep `<`, `*` and `[` outside code spans from being read as markup."""
    parts = _CODE_SPAN.split(text)
    parts[::2] = [re.sub(r"[*\[\]]", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def literal(value: object) -> str:
    """Return a value as one would write it in Python."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return json.dumps(value) if isinstance(value, str) else repr(value)


def type_text(kind: Any) -> str:
    """Return a type in words, such as "list of `Container` or None". Tables cannot hold a `|` in code."""
    return " or ".join(_alternatives(kind))


def _alternatives(kind: Any) -> list[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return list(dict.fromkeys(text for each in arguments for text in _alternatives(each)))
    if origin is Literal:
        return [f"`{literal(each)}`" for each in arguments]
    if kind is JobHandle:
        return ["`Job`", "`Sweep`"]
    if origin is os.PathLike:
        return ["path"]
    if isinstance(kind, TypeVar) or isinstance(origin, ParamSpec):
        return ["any value"]
    if origin is abc.Callable:
        return ["function"]
    if origin in _STREAMS:
        return [f"async iterable of {_item(arguments[0])}"]
    if origin is not None:
        items = " to ".join(_item(each) for each in arguments if each is not ...)
        return [f"{_COLLECTIONS.get(origin, origin.__name__)} of {items}"]
    if kind in (None, NoneType):
        return ["None"]
    if isinstance(kind, str):  # A name that is imported only for type checkers.
        return [kind]
    name: str = kind.__name__
    if not kind.__module__.startswith("aioyarn."):
        return [name]
    MENTIONED_TYPES.add(name)
    return [f"`{name}`"]


def _item(kind: Any) -> str:
    text = type_text(kind)
    return f"({text})" if len(_alternatives(kind)) > 1 else text
