import sys
from ast import literal_eval
from pathlib import Path


def test_a_million_fuzzed_messages(processes, tmp_path):
    env = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    fuzzer = processes.start("-m", "support.fuzzing", "atheris", 10**6, command=sys.executable, env=env)
    outcomes = literal_eval([line for line in fuzzer.succeed(1100).splitlines() if line.startswith("{")][-1])
    print(f"\n{outcomes}")
    assert sum(outcomes.values()) == 10**6
