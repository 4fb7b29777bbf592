import numpy as np
import pytest

from byzwire.common.storage.checkpoints import CheckpointStore


def arrays(value):
    return {"x": np.full(3, value, np.float32), "rows": np.full((2, 3), value, np.float64)}


@pytest.fixture
def store(tmp_path):
    store = CheckpointStore(tmp_path)
    for round in (5, 10, 15, 20):
        store.save(round, round + 1, arrays(round), {"note": round})
    return store


def test_the_last_three_are_kept_and_load_whole(store):
    found = list(store.intact())
    assert [(c.round, c.stamp, c.facts["note"]) for c in found] == [(20, 21, 20), (15, 16, 15), (10, 11, 10)]
    target = arrays(0)
    assert found[1].fits(target) and not found[1].fits({"x": target["x"]})
    found[1].load_into(target)
    assert all((array == 15).all() for array in target.values())


def test_saving_an_earlier_round_drops_the_abandoned_ones(store):
    store.save(12, 1, arrays(12), {})
    assert [checkpoint.round for checkpoint in store.intact()] == [12, 10]


def test_no_damage_goes_unseen(store):
    path = store.paths()[0]
    whole = path.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for content in (b"", whole[:-1], whole[:50], whole + b"\0", *flipped):
        path.write_bytes(content)
        assert next(store.intact()).round == 15
