"""`help()` has something to say about every public class, method and function, and each of its arguments."""

import enum
import inspect
import re
from functools import cached_property

import aioyarn
import aioyarn.testing
from aioyarn.clients.transitions import Transitions
from aioyarn.protocols.jobs import Attempt, TaskCounts

# Users get these from the cluster and never make one, so their constructors are not public.
HANDLES = (aioyarn.Executor, aioyarn.Job, aioyarn.JobEvents, aioyarn.Service, aioyarn.Sweep, Transitions)
# Public objects lead to these, though they are not exported.
UNEXPORTED = (Transitions, Attempt, TaskCounts)
# `**unknown` only catches a misspelt keyword, to suggest the right one.
NOT_ARGUMENTS = ("self", "cls", "unknown")


def is_ours(kind):
    return kind.__module__.startswith("aioyarn.")


def faults_in(name, docstring, arguments):
    if not docstring:
        return [f"{name} has no docstring"]
    missing = [
        each
        for each in arguments
        if each not in NOT_ARGUMENTS and not each.startswith("_") and not re.search(rf"\b{each}\b", docstring)
    ]
    return [f"{name} does not mention {', '.join(missing)}"] if missing else []


def faults_of_function(function):
    return faults_in(function.__qualname__, function.__doc__, inspect.signature(function).parameters)


def faults_of_class(kind):
    if issubclass(kind, enum.Enum) or kind in HANDLES:
        arguments = ()
    elif inspect.isfunction(kind.__init__) and is_ours(kind.__init__):
        arguments = inspect.signature(kind.__init__).parameters
    else:
        arguments = getattr(kind, "__struct_fields__", ())
    # The class's own docstring: one that it inherits describes something else.
    faults = faults_in(kind.__name__, vars(kind).get("__doc__"), arguments)
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if not name.startswith("_") and is_ours(owner):
            member = getattr(kind, name, None)
            if isinstance(member, property | cached_property):
                faults += faults_in(f"{owner.__name__}.{name}", inspect.getdoc(member), ())
            elif inspect.isroutine(member):
                parameters = inspect.signature(member).parameters
                faults += faults_in(f"{owner.__name__}.{name}", inspect.getdoc(member), parameters)
    return faults


def test_every_public_name_has_a_docstring_that_mentions_each_argument():
    public = [getattr(module, name) for module in (aioyarn, aioyarn.testing) for name in module.__all__]
    faults = {
        fault
        for each in (*public, *UNEXPORTED)
        for fault in (faults_of_class if inspect.isclass(each) else faults_of_function)(each)
    }
    assert not faults, "\n".join(sorted(faults))


def test_the_check_finds_what_is_missing():
    class Sample(aioyarn.YarnClient):
        __module__ = "aioyarn.sample"

        def silent(self):
            pass

        def partial(self, told, untold):
            """Use what it is told."""

    assert {
        "Sample has no docstring",
        "Sample.partial does not mention untold",
        "Sample.silent has no docstring",
    } <= set(faults_of_class(Sample))
