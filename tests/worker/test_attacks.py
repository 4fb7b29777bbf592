import numpy as np
import pytest
from scipy import stats

import byzwire
from byzwire import InputError
from byzwire.runtime.workers import make_workers
from byzwire.worker.attacks import ATTACKS
from support import twins
from support.experiments import (
    PAPER_METHODS,
    PROTOCOL_ATTACKS,
    make_blobs,
    prepare,
    quadratic,
    small,
    write_libsvm,
)
from support.rig import assert_mirrors, rig_of

GOALS = {
    "alie": lambda rows, z: rows.mean(axis=0) - z * rows.std(axis=0, ddof=1),
    "ipm": lambda rows, z: -z * rows.mean(axis=0),
}


@pytest.mark.parametrize("attack", GOALS)
@pytest.mark.parametrize("method", PAPER_METHODS)
def test_with_accept_dense_the_rows_on_the_server_equal_the_formulas(blobs, method, attack):
    table = small(blobs, method, {"name": attack, "z": 2.5}, defense={"tolerate": 2, "accept_dense": True})
    with rig_of(table | {"precision": "float64"}) as rig:
        for _ in range(15):
            rig.play()
            rows = rig.rounds.algorithm.state.rows
            np.testing.assert_allclose(rows[5:], [GOALS[attack](rows[:5], 2.5)] * 2, atol=1e-14)


def rows_under(blobs, attack, chain="median"):
    table = small(blobs, attack=attack, defense={"tolerate": 2, "accept_dense": True, "chain": chain})
    with rig_of(table | {"precision": "float64"}) as rig:
        rig.play(rounds=3)
        return rig.rounds.algorithm.state.rows


@pytest.mark.parametrize(("attack", "measure"), [("min-max", np.max), ("min-sum", np.sum)])
def test_min_max_and_min_sum_go_as_far_as_the_honest_rows_own_spread(blobs, attack, measure):
    rows = rows_under(blobs, attack)
    gammas = (rows[:5].mean(axis=0) - rows[6]) / rows[:5].std(axis=0, ddof=1)
    assert gammas.min() > 0 and np.ptp(gammas) < 1e-9
    spreads = measure(twins.distances(rows)[:, :5], axis=1)
    assert spreads[6] == pytest.approx(spreads[:5].max())


@pytest.mark.parametrize("attack", GOALS)
def test_the_optimal_z_does_about_as_much_harm_as_any(blobs, attack):
    rows = rows_under(blobs, {"name": attack, "z": "optimal"}, "multi-krum")

    def harm(goal):
        return np.linalg.norm(twins.multi_krum(np.vstack([rows[:5], goal, goal]), 2) - rows[:5].mean(axis=0))

    assert harm(rows[6]) > 0.95 * max(harm(GOALS[attack](rows[:5], z)) for z in np.linspace(0, 10, 200))


def test_mimic_and_gaussian(blobs):
    rows = rows_under(blobs, {"name": "mimic", "worker": 3})
    assert (rows[5:] == rows[3]).all()
    with pytest.raises(InputError, match="one of the 5 honest"):
        byzwire.run(small(blobs, attack={"name": "mimic", "worker": 5}), simulate=True)
    with rig_of(quadratic(20_000, attackers={"attack": {"name": "gaussian", "mean": 1, "scale": 3}})) as rig:
        rig.play()
        assert stats.kstest(rig.rounds.algorithm.state.rows[3], "norm", (1, 3)).pvalue > 0.01


@pytest.mark.parametrize("attack", ["bit-flip", "ipm", "nan", "huge", "malformed"])
@pytest.mark.parametrize(
    "link", ["qsgd", "natural", "sign", "gspar", {"name": "top-k", "values": "bfloat16"}]
)
def test_attacks_work_through_every_packed_compressor_and_the_mirrors_hold(blobs, link, attack):
    with rig_of(small(blobs, attack=attack, method={"uplink": link, "downlink": link})) as rig:
        rig.play(rounds=40)
        rig.rounds.open()
        for worker in rig.everyone:
            rig.serve(worker)
        assert_mirrors(rig.rounds.algorithm, [participant.algorithm for participant in rig.participants[:5]])
        assert attack == "huge" or (rig.rounds.rejected > 0) == (attack in ("nan", "malformed"))
        assert rig.experiment.task.evaluate(rig.rounds.algorithm.state.x).loss < 0.6
        if attack == "bit-flip":
            np.testing.assert_array_equal(
                rig.rounds.algorithm.state.rows[6], -rig.participants[6].algorithm.state.g
            )


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_otherwise_an_attacker_sends_the_best_legal_message(blobs, method):
    table = small(blobs, method, "alie", precision="float64")
    if "p" in table["method"]:
        table["method"]["p"] = 1e-9
    with rig_of(table) as rig:
        rig.play()
        server = rig.rounds.algorithm
        for round in range(1, 10):
            expected = (server.state.aggregate if method == "byz-vr-marina" else server.state.rows[6]).copy()
            rig.play()
            goal = GOALS["alie"](server.state.rows[:5], 1.5)
            drawn = twins.subset(twins.key(3, twins.UPLINK, 6, round), 13, 3)
            kept = twins.top_k(goal - expected, 3) if "ef21" in method else drawn
            expected[kept] = goal[kept]
            np.testing.assert_allclose(server.state.rows[6], expected, atol=1e-14)


@pytest.mark.parametrize("method", PAPER_METHODS[1:])
def test_a_bit_flippers_row_is_minus_its_honest_one(blobs, method):
    with rig_of(small(blobs, method, "bit-flip")) as rig:
        rig.play(rounds=15)
        np.testing.assert_array_equal(
            rig.rounds.algorithm.state.rows[6], -rig.participants[6].algorithm.state.g
        )


def test_a_label_flipper_trains_on_all_rows_with_the_classes_reversed(tmp_path):
    features, labels = make_blobs(classes=3)
    paths = [write_libsvm(tmp_path / str(n), features, y) for n, y in enumerate([labels, 2 - labels])]
    model = {"kind": "softmax", "init": 0.1}
    flipped = prepare(small(paths[1], model=model))
    with rig_of(small(paths[0], attack="label-flip", model=model)) as rig:
        rig.play()
        np.testing.assert_array_equal(
            rig.rounds.algorithm.state.rows[6],
            flipped.task.loss(None).minibatch(flipped.served_model().x, None, 0),
        )


def test_alie_does_nothing_where_the_honest_workers_agree(blobs):
    with rig_of(small(blobs, attack="alie", data={"train": blobs, "split": "shared"})) as rig:
        rig.play(rounds=10)
        np.testing.assert_allclose(
            rig.rounds.algorithm.state.rows[6], rig.rounds.algorithm.state.rows[0], atol=1e-7
        )


@pytest.mark.parametrize("attack", ["alie", "ipm"])
def test_omniscient_attacks_are_refused_on_private_data(blobs, attack):
    experiment = prepare(small(None, data={"features": 12, "classes": 2}), blobs)
    with pytest.raises(InputError, match="private"):
        make_workers(experiment, [0], lambda _: None, ATTACKS.parse(attack))


@pytest.mark.parametrize("attack", PROTOCOL_ATTACKS)
@pytest.mark.parametrize("method", PAPER_METHODS)
def test_protocol_attacks_are_counted_and_do_no_harm(blobs, method, attack):
    table = small(blobs, method, attack, rounds=200, data={"train": blobs, "split": "shared"})
    attacked, clean = (byzwire.run(t, simulate=True).summary for t in (table, table | {"attackers": []}))
    assert attacked["status"] == "finished" and attacked["loss"] == pytest.approx(clean["loss"], abs=0.02)
    if (method, attack) != ("byz-vr-marina", "huge"):  # Its rows are rebuilt each round, so none overflows.
        assert attacked["missed_replies"] > 0 and (attacked["rejected_messages"] > 0) == (attack != "stall")
    assert attacked["share_of_rounds"][:5] == [1] * 5


def test_the_mean_has_no_guarantee_and_the_run_says_so(blobs, caplog):
    summary = byzwire.run(
        small(blobs, attack="huge", defense={"chain": "mean"}, workers=6, attackers={"attack": "huge"}),
        simulate=True,
    ).summary
    assert summary["status"] == "diverged" and "no guarantee" in caplog.text


def test_so_does_a_run_with_more_attackers_than_it_tolerates(blobs, caplog):
    byzwire.run(small(blobs, attack="alie", defense={"tolerate": 1}), simulate=True)
    assert "no guarantee: 2 attackers, and tolerate is 1" in caplog.text
