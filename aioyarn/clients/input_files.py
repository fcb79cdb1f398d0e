"""Checks the `files` and `outputs` options. Nothing here reads a file: `input_sender.py` does."""

import os
from collections.abc import Iterable, Mapping

from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.job_files import (
    MAX_OUTPUT_PATTERNS,
    InputFile,
    JobOutput,
    check_input_names,
    plain_name,
)
from aioyarn.protocols.values import brief_repr

FileSource = str | os.PathLike[str] | bytes | JobOutput
FileName = str | os.PathLike[str]


def name_in_folder(name: object, what: str) -> str:
    """Return a caller's name for a file in a job's folder, in its plain form. Raises `InvalidRequest`."""
    return plain_name(os.fspath(name) if isinstance(name, os.PathLike) else name, what)


def parse_inputs(option: str, files: object) -> tuple[InputFile, ...]:
    """Return the inputs that a value of `files` names, in the order of their names."""
    if files is None:
        return ()
    if not isinstance(files, Mapping):
        raise InvalidRequest(
            f"{option} must be a dict from each name to a path or bytes, not {type(files).__name__}"
        )
    inputs = [_input(name_in_folder(name, f"{option}: the name"), each) for name, each in files.items()]
    check_input_names(inputs)
    return tuple(sorted(inputs, key=lambda each: each.name))


def _input(name: str, source: object) -> InputFile:
    if name.partition("/")[0] == CALL_INPUT:
        raise InvalidRequest(f"files: the name {CALL_INPUT!r} is kept for a function's arguments")
    if isinstance(source, bytes | bytearray | memoryview):
        return InputFile(name, bytes(source))
    if isinstance(source, JobOutput):
        return InputFile(name, is_bundle=True, output=source)
    try:
        if not isinstance(source, str | os.PathLike) or not (path := os.fsdecode(source)) or "\0" in path:
            raise ValueError(f"expected a path, bytes or job.output(name), not {brief_repr(source)}")
        return InputFile(name, path=path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    except (OSError, TypeError, ValueError) as error:
        raise InvalidRequest(f"files[{name!r}]: {error}") from None


def parse_patterns(option: str, patterns: object) -> tuple[str, ...] | None:
    if patterns is None:
        return None
    if isinstance(patterns, str | bytes | Mapping) or not isinstance(patterns, Iterable):
        raise InvalidRequest(f'{option} must be a list such as ["*.png"], not {brief_repr(patterns)}')
    plain = sorted({name_in_folder(each, f"{option}: the pattern") for each in patterns})
    if len(plain) > MAX_OUTPUT_PATTERNS:
        raise InvalidRequest(f"{option} has {len(plain)} patterns, and may have {MAX_OUTPUT_PATTERNS}")
    return tuple(plain)
