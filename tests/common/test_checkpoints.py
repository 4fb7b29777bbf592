import numpy as np
import pytest

from byzwire.common.components import State
from byzwire.common.storage.checkpoints import CheckpointStore

pytestmark = pytest.mark.lowest


def arrays(value):
    return {"": State(x=np.full(3, value, np.float32), rows=np.full((2, 3), value, np.float64))}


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
    assert found[1].fits(target) and not found[1].fits({"": State(x=np.zeros(4, np.float32))})
    found[1].load_into(target)
    assert all((array == 15).all() for array in vars(target[""]).values())


def test_whatever_a_state_holds_comes_back_as_it_was_and_all_else_goes(tmp_path):
    saved, loaded = State(), State()
    saved.count, saved.rate, saved.on, saved.best, saved.step = 3, 0.1, True, np.inf, np.float32(0.1)
    saved.turned, saved.cube = np.arange(6.0).reshape(2, 3).T, np.ones((2, 1, 2), np.int8)
    saved.empty, saved.mask = np.zeros((0, 3)), np.array([True, False])
    loaded.later = 1
    loaded.turned = loaded.cube = np.zeros((3, 2))
    CheckpointStore(tmp_path).save(1, 1, {"rule.": saved}, {})
    next(CheckpointStore(tmp_path).intact()).load_into({"rule.": loaded})
    assert {k: repr(v) for k, v in vars(loaded).items()} == {k: repr(v) for k, v in vars(saved).items()}


@pytest.mark.parametrize("value", [[1], {"a": 1}, "text", np.array([None]), np.array(["a"])])
def test_a_state_refuses_what_a_checkpoint_could_not_hold(value):
    with pytest.raises(TypeError, match=r"state\.history must be"):
        State().history = value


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
