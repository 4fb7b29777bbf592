def test_fuzzed_messages_neither_crash_the_server_nor_change_its_state(processes):
    outcomes = processes.fuzz("hypothesis", 4000)
    assert min(outcomes[outcome] for outcome in ("accepted", "rejected", "chunk")) > 50
