"""The resident memory of a real server, over a long run and under workers that try to exhaust it."""

import time

import pytest

from support.abuse import (
    endure,
    flood_as_a_stranger,
    flood_connections,
    flood_messages,
    flood_one_connection,
    megabytes,
    never_read,
)
from support.experiments import quadratic, write_toml
from support.processes import rounds_done, until


def test_memory_is_flat_over_fifty_thousand_rounds(processes, tmp_path):
    table = quadratic(300, k=30, workers=16, rounds=10**6, defense={"tolerate": 3})
    run, sizes = processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", "out"), []
    for rounds in range(5000, 50_001, 5000):
        until(lambda rounds=rounds: time.sleep(0.2) or rounds_done(tmp_path / "out") >= rounds)
        sizes.append(round(megabytes(run), 1))
    print(f"\nMB at every 5,000 rounds: {sizes}")
    assert max(sizes) - sizes[0] < 3


@pytest.mark.parametrize(
    ("dim", "room"), [(300_000, 150), (4_500_000, 400)]
)  # The second has the widest window.
@pytest.mark.parametrize(
    "abuse", [flood_messages, flood_connections, flood_as_a_stranger, flood_one_connection, never_read]
)
def test_memory_is_bounded_under_abuse(processes, abuse, dim, room):
    before, sizes, rounds = endure(processes, abuse, 20, dim)
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    print(
        f"\n{abuse.__name__}, d = {dim:,}: {before:.0f} MB, then {early:.0f} and {late:.0f}; {rounds} rounds"
    )
    assert late < before + room and rounds > 3 * 10**7 / dim
