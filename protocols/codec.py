"""Turns messages into frames and back. A frame is four bytes of length, then `[kind, call, tag, body]`.

There are two ways through. `encode_value` and `decode_value` let msgspec go straight between a record and
msgpack, which is what nearly every message takes. `to_plain` and `pack`, and their inverses, go by way of
dicts and lists. They are slower, but they carry the lone surrogates with which Python spells a file name that
is not UTF-8, and which msgspec refuses. Tokens always go that way, and stored rows are written by it.
"""

import numbers
import os
from datetime import timedelta
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgpack
import msgspec

from aioyarn.protocols.errors import InvalidRequest, ProtocolError, YarnError, tag_of
from aioyarn.protocols.ids import Id
from aioyarn.protocols.wire import Message, wire_tag

MAX_FRAME_BYTES = 64 * 2**20
MAX_HELLO_BYTES = 8 * 2**10
MAX_ERROR_CHARACTERS = 2**16
_HEADER_BYTES = 4
_UNICODE_ERRORS = "surrogatepass"
_LEFT_TO_PACK = (bytes, bytearray, memoryview, timedelta)
# What msgpack and msgspec raise for a value that they cannot write, or for bytes that they cannot read.
_CODEC_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, BufferError, msgspec.MsgspecError)

T = TypeVar("T")


class FrameKind(IntEnum):
    MESSAGE = 0  # With call number 0 it expects no answer.
    RECEIPT = 1  # Says that a call was accepted, ahead of its answer.
    ANSWER = 2
    FAILURE = 3  # With call number 0 it fails the whole connection.
    WITHDRAWAL = 4  # The caller no longer wants the answer.


_KINDS = frozenset(FrameKind)
_TEXT_KINDS = frozenset((FrameKind.RECEIPT, FrameKind.FAILURE))


class Frame(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """One frame, with its body still encoded, so that a bad body fails its own call and not the link.

    `name` is the tag of the message or error. `call` pairs an answer with its request.
    """

    kind: int
    call: int
    name: str
    encoded_body: msgspec.Raw

    @property
    def body(self) -> Any:
        """The body as dicts and lists, or None if it is not valid."""
        try:
            return unpack(bytes(self.encoded_body))
        except _CODEC_ERRORS:
            return None


def _to_builtin(value: object) -> str | int | float:
    """Convert what neither library knows: ids and other kinds of `str`, paths, and numpy's numbers."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"a value of type {type(value).__name__} is not allowed")


def _to_seconds(value: object) -> float:
    """Convert a `timedelta`, which `to_plain` leaves as it is, to seconds for msgpack."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise OverflowError("it does not fit in 64 bits")  # msgpack hands over nothing else but a huge int.


def _to_id(kind: type[Id], text: str) -> Id:
    return _parse_id(kind, text) if type(text) is str else kind.parse(text)


@lru_cache(maxsize=1024)  # A container's id is decoded a dozen times in its short life.
def _parse_id(kind: type[Id], text: str) -> Id:
    return kind.parse(text)


# By way of dicts and lists.


def to_plain(value: object) -> Any:
    """Return the value as the dicts, lists and scalars that `pack` takes."""
    return msgspec.to_builtins(value, builtin_types=_LEFT_TO_PACK, enc_hook=_to_builtin)


def from_plain(plain: object, kind: Any) -> Any:
    """Build a `kind` from dicts and lists. Raises `msgspec.ValidationError`, which names the place."""
    try:
        return msgspec.convert(plain, kind, builtin_types=(bytes,), dec_hook=_to_id)
    except UnicodeEncodeError as error:  # msgspec looks up field names and enum values as UTF-8.
        raise msgspec.ValidationError(f"Invalid name {error.object[:100]!a}") from None
    except RecursionError:
        raise msgspec.ValidationError("It is nested too deeply") from None


def pack(plain: object) -> bytes:
    return msgpack.packb(plain, default=_to_seconds, unicode_errors=_UNICODE_ERRORS)


def unpack(data: bytes | bytearray) -> Any:
    # Keys of any type are let through, so that `from_plain` can say where the wrong one is.
    return msgpack.unpackb(data, unicode_errors=_UNICODE_ERRORS, strict_map_key=False)


def round_trip(value: object, kind: Any) -> Any:
    """Check a value that a user has passed, and return it as a `kind`. A `timedelta` becomes seconds.

    Raises `msgspec.ValidationError`.
    """
    try:
        plain = unpack(pack(to_plain(value)))
    except _CODEC_ERRORS as error:
        raise msgspec.ValidationError(str(error)) from None
    return from_plain(plain, kind)


# Straight between records and bytes.

_encode = msgspec.msgpack.Encoder(enc_hook=_to_builtin).encode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_to_id)


def encode_value(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return pack(to_plain(value))


def decode_value(data: bytes | msgspec.Raw, kind: Any) -> Any:
    """Decode msgpack as a `kind`. Raises `msgspec.ValidationError`, which names the field at fault."""
    try:
        return _decoder(kind).decode(data)
    except _CODEC_ERRORS:
        pass  # The data may be valid but hold a lone surrogate, which the slower path below accepts.
    try:
        plain = unpack(bytes(data))
    except _CODEC_ERRORS as error:
        raise msgspec.ValidationError(f"It is not valid msgpack ({type(error).__name__})") from None
    return from_plain(plain, kind)


def copy_through_msgpack(record: T) -> T:
    """Return the record as the other end of a link gets it: equal, and sharing nothing mutable."""
    copy: T = decode_value(encode_value(record), type(record))
    return copy


# Frames.


def encode(kind: FrameKind, call: int, name: str, body: object) -> bytes:
    """Return a whole frame. Raises `InvalidRequest` if the body cannot be encoded, or is too large."""
    try:
        payload = encode_value((kind, call, name, body))
    except _CODEC_ERRORS as error:
        raise InvalidRequest(f"{name or 'The answer'} cannot be sent: {error}") from None
    if len(payload) > MAX_FRAME_BYTES:
        raise InvalidRequest(
            f"{name or 'The answer'} is {len(payload)} bytes, over the frame limit of {MAX_FRAME_BYTES}"
        )
    return len(payload).to_bytes(_HEADER_BYTES) + payload


def encode_message(message: Message, call: int = 0) -> bytes:
    return encode(FrameKind.MESSAGE, call, wire_tag.of(type(message)), message)


def encode_failure(error: YarnError, call: int = 0) -> bytes:
    # An error may quote the request, and one too large to send would leave its caller waiting.
    return encode(FrameKind.FAILURE, call, tag_of(error), str(error)[:MAX_ERROR_CHARACTERS])


def decode_message(frame: Frame) -> Message:
    """Return the message in a frame.

    Raises `ProtocolError` for an unknown tag, and `InvalidRequest` for a body that does not fit the tag.
    """
    kind = wire_tag.find(frame.name)
    if kind is None:
        raise ProtocolError(f"Unknown message {frame.name[:100]!r}")
    try:
        message: Message = decode_value(frame.encoded_body, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{frame.name}: {error}") from None
    return message


class FrameReader:
    """Cuts a byte stream into frames. An oversized frame is refused on its header alone."""

    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.limit = limit
        self._buffer = bytearray()

    @property
    def buffered_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Frame | None:
        """Return the next frame, or None if it has not all arrived. Raises `ProtocolError`."""
        buffer = self._buffer
        if len(buffer) < _HEADER_BYTES:
            return None
        size = int.from_bytes(buffer[:_HEADER_BYTES])
        if size > self.limit:
            raise ProtocolError(f"Oversized frame: {size} bytes announced, and the limit is {self.limit}")
        end = _HEADER_BYTES + size
        if len(buffer) < end:
            return None
        payload = buffer[_HEADER_BYTES:end]
        del buffer[:end]
        try:
            frame = _decode_frame(payload)
        except msgspec.ValidationError:
            frame = None
        except _CODEC_ERRORS as error:
            raise ProtocolError(f"Garbage frame: not msgpack ({type(error).__name__})") from None
        if frame is None or frame.kind not in _KINDS or frame.call < 0:
            raise ProtocolError("Garbage frame: expected [kind, call, name, body]")
        if frame.kind in _TEXT_KINDS and type(frame.body) is not str:
            raise ProtocolError("Garbage frame: the body of a receipt or a failure is text")
        return frame

    def finish(self) -> None:
        """Call at the end of the stream. Raises `ProtocolError` if that came in the middle of a frame."""
        if self._buffer:
            raise ProtocolError(f"Truncated frame: the stream ended {len(self._buffer)} bytes into it")
