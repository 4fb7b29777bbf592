def test_a_million_fuzzed_messages(processes):
    outcomes = processes.fuzz("atheris", 10**6, patience=3500)
    print(f"\n{outcomes}")
    assert sum(outcomes.values()) == 10**6


def test_a_million_fuzzed_low_bit_messages_and_handshakes(processes):
    outcomes = processes.fuzz(10**6, patience=3500, module="fuzzing_sites")
    print(f"\n{outcomes}")
    assert sum(outcomes.values()) == 10**6
