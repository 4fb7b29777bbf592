import sys
from ast import literal_eval
from pathlib import Path


def test_fuzzed_messages_neither_crash_the_server_nor_change_its_state(processes, tmp_path):
    env = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    output = processes.start(
        "-m", "support.fuzzing", "hypothesis", 4000, command=sys.executable, env=env
    ).succeed()
    outcomes = literal_eval(output.splitlines()[-1])
    assert min(outcomes[outcome] for outcome in ("accepted", "rejected", "chunk")) > 50
