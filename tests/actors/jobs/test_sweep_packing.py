"""The compact maps of a keyed sweep behave as dicts do."""

import random
import tracemalloc

from aioyarn.actors.jobs import sweep_packing
from aioyarn.actors.jobs.sweep_packing import MAX_BLOCK_BYTES, RESULTS_PER_BLOCK, NumbersByName, PackedResults
from aioyarn.actors.jobs.sweep_results import SweepResults
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobOutcome
from aioyarn.protocols.states import Reason


def test_results_can_be_added_replaced_and_removed_in_any_order():
    choose, packed, plain = random.Random(1), PackedResults(), {}
    for _ in range(5000):
        number = choose.randrange(4 * RESULTS_PER_BLOCK)
        assert (number in packed) == (number in plain)
        if number in plain:
            assert packed[number] == plain[number]
        if number in plain and choose.random() < 0.02:
            assert packed.pop(number) == plain.pop(number)
        else:
            packed[number] = plain[number] = choose.randbytes(8) * choose.choice([1] * 99 + [MAX_BLOCK_BYTES])
    assert {number: packed[number] for number in packed} == plain


def test_a_name_is_not_found_in_the_bytes_of_others(monkeypatch):
    monkeypatch.setattr(sweep_packing, "_BUCKETS", 1)
    choose, numbers, plain = random.Random(1), NumbersByName(), {}
    names = [bytes(zeros) + b"\1" * (16 - zeros) for zeros in range(17)]
    for _ in range(2000):
        name = choose.choice(names)
        assert numbers.get(name) == plain.get(name)
        if choose.random() < 0.4:
            numbers.discard(name)
            plain.pop(name, None)
        else:
            plain[name] = choose.choice([0, 1, 2**63])
            numbers.put(name, plain[name])


def test_a_keyed_sweep_holds_far_less_than_the_size_of_its_results():
    results, job, count = SweepResults(keeps_all=True), ApplicationId.of(1, 1), 4096
    tracemalloc.start()
    try:
        for number in range(count):
            name = number.to_bytes(16)
            results.register(number, name)
            results.add(number, JobOutcome(job, Reason.EXITED, (), diagnostics=f"{number} " * 100), name)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < results.size / 4
    assert results[results.find(0, (77).to_bytes(16))].diagnostics == "77 " * 100
