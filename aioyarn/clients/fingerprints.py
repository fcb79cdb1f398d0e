"""Says what the work under a key is, so that the resource manager can tell it from other work.

Only the client can say: the manager gets an environment with the inherited variables mixed in, and a
map/reduce job's splits in place of its inputs. The digests are stored, so they must never change.
"""

from hashlib import blake2b

from msgspec.structs import replace

from aioyarn.protocols import codec
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.job_files import InputFile
from aioyarn.protocols.jobs import DIGEST_BYTES, Fingerprint
from aioyarn.protocols.task_spec import TaskSpec


def digest(value: object) -> bytes:
    return blake2b(codec.pack(codec.to_plain(value)), digest_size=DIGEST_BYTES).digest()


def fingerprint(**parts: object) -> Fingerprint:
    """Return the digest of each part of the work, by the name of its option.

    A part that is empty or false is left out. So a new option that is not used matches older work.
    """
    return {name: digest(value) for name, value in parts.items() if value}


def digest_of_call(call: object) -> bytes:
    from aioyarn.clients.functions.identity import call_digest

    return call_digest(call)


def without_call(inputs: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
    """Leave out a function's pickle, which may differ for the same work. `digest_of_call` stands for it."""
    return tuple(each for each in inputs if each.name != CALL_INPUT)


class TaskNames:
    """Names each command of a keyed sweep by its words, its own options, and how many equals came before it.

    Attributes:
        by_index: The names so far, in the order of the commands.
    """

    def __init__(self) -> None:
        self.by_index: list[bytes] = []
        self._copies: dict[bytes, int] = {}

    def add(self, argv: list[str], own: TaskSpec | None = None) -> None:
        first = digest(argv if own is None else [argv, _in_order(own)])
        earlier = self._copies.get(first, 0)
        self._copies[first] = earlier + 1
        self.by_index.append(digest([first, earlier]) if earlier else first)


def _in_order(own: TaskSpec) -> TaskSpec:
    env, resources = dict(sorted(own.env.items())), dict(sorted(own.resources.items()))
    return replace(own, env=env, resources=resources, function=None, inputs=without_call(own.inputs))
