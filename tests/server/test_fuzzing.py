import pytest

from support.fuzzing_sites import fuzz


@pytest.mark.slow
def test_fuzzed_messages_neither_crash_the_server_nor_change_its_state(processes):
    outcomes = processes.fuzz("hypothesis", 4000)
    assert min(outcomes[outcome] for outcome in ("accepted", "rejected", "chunk")) > 50


def test_nor_do_fuzzed_low_bit_messages_and_handshakes_and_huge_scales_are_harmless(caplog):
    caplog.set_level("ERROR", "byzwire")
    outcomes = fuzz(8000)
    assert min(outcomes[outcome] for outcome in ("accepted", "rejected", "hello refused")) > 1000
    assert outcomes["hello accepted"]
