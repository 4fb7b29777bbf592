"""byz-diloco with byzwire's own workers, against plain PyTorch."""

import numpy as np
import pytest
import torch

import byzwire
from byzwire.common.numerics import Purpose, Streams
from support.experiments import prepare, same_model, small
from support.rig import Peer, rig_of

DENSE = {"name": "byz-diloco", "uplink": "identity", "downlink": "identity", "local_steps": 4, "batch": 8}
INNER = {
    "adamw": (
        {"lr": 0.05, "weight_decay": 0.1, "clip": 0.3},
        lambda x: torch.optim.AdamW([x], weight_decay=0.1),
    ),
    "sgd": ({"lr": 0.3, "momentum": 0.8, "clip": 0.3}, lambda x: torch.optim.SGD([x], momentum=0.8)),
}


@pytest.mark.parametrize("name", INNER)
def test_with_identity_links_and_the_mean_it_is_diloco(blobs, name):
    options, make = INNER[name]
    schedule = {"name": "linear", "final": 0.0}
    method = DENSE | {
        "step": 0.7,
        "momentum": 0.9,
        "optimizer": {"name": name} | options,
        "schedule": schedule,
    }
    table = small(blobs, rounds=6, workers=3, precision="float64", method=method, defense={"chain": ["mean"]})
    experiment = prepare(table)
    shared, *points = (torch.zeros(experiment.task.dim, dtype=torch.float64) for _ in range(4))
    outer, inner = torch.optim.SGD([shared], 0.7, momentum=0.9, nesterov=True), [make(x) for x in points]
    for round in range(6):
        for worker, (x, optimizer) in enumerate(zip(points, inner, strict=True)):
            x.copy_(shared)
            key = experiment.plan.streams.key(Purpose.MINIBATCH, worker, round)
            for step in range(4):
                own = Streams(key.to_bytes(8, "little", signed=True)).key(Purpose.MINIBATCH, 0, step)
                x.grad = torch.from_numpy(experiment.task.loss(worker).minibatch(x.numpy(), 8, own))
                x.grad *= min(1, 0.3 / x.grad.norm())
                optimizer.param_groups[0]["lr"] = options["lr"] * (1 - (4 * round + step) / 24)
                optimizer.step()
        shared.grad = shared - torch.stack(points).mean(0)
        outer.step()
    expected = experiment.task.tensors(shared.numpy())
    for tensor, values in byzwire.run(table, simulate=True).model.items():
        np.testing.assert_allclose(values, expected[tensor], atol=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {"attackers": {"count": 2, "attack": "alie"}},
        {
            "method": {"name": "byz-diloco", "uplink": "qsgd", "downlink": "top-k"},
            "defense": {"chain": "centered-clipping"},
        },
    ],
)
@pytest.mark.slow
def test_it_passes_the_checks_of_a_method(blobs, changes):
    assert (
        len(
            byzwire.check(
                small(blobs, method={"name": "byz-diloco", "uplink": "low-bit", "downlink": "low-bit"})
                | changes
            )
        )
        == 4
    )


def quadratic(**changes):
    model, method = {"kind": "quadratic", "dim": 4096}, {"name": "byz-diloco", "local_steps": 2}
    return {"workers": 5, "rounds": 8, "model": model, "method": method} | changes


def test_no_message_is_dense_and_the_server_keeps_no_table():
    summary = byzwire.run(quadratic(), simulate=True).summary
    assert all(5 * 7 * 1088 < count < 5 * 9 * 1120 for count in summary["bytes"]["message"].values())
    with rig_of(quadratic(workers=16)) as rig:
        rig.play(rounds=2)
        held = [value for state in rig.rounds.states().values() for value in vars(state).values()]
        assert sum(np.asarray(value).nbytes for value in held) < 12.5 * 4096
        assert not isinstance(rig.rounds.algorithm.rows, np.ndarray)


@pytest.mark.parametrize(("missed", "frames"), [(0, 1), (3, 5), (20, 1)])
def test_a_worker_in_a_new_session_goes_on_from_its_point(missed, frames):
    with rig_of(quadratic()) as rig:
        rig.play(rounds=2)
        (peer := Peer(rig, 0)).forget()
        rig.play(range(1, 5), rounds=missed)
        peer.connect(), peer.exchange()
        rig.rounds.open()
        assert len(peer.pipe.queued[0]) == frames
        assert rig.rounds.members[0].asked.snapshot == (missed == 20)
        peer.exchange()
        assert 0 in rig.rounds.fresh
        np.testing.assert_array_equal(peer.participant.algorithm.state.x, rig.rounds.algorithm.state.x)


def test_local_steps_that_blow_up_are_reported_and_not_sent():
    method = {"name": "byz-diloco", "optimizer": {"name": "sgd", "lr": 1e9, "clip": 0}}
    with pytest.raises(
        byzwire.RunError, match=r"NaN or Inf, which was not sent; lower method\.optimizer\.lr"
    ):
        byzwire.run(quadratic(method=method), simulate=True)


def test_byz_ef21_sgdm_compresses_its_downlink_but_not_when_it_resumes_a_run_that_did_not(blobs, tmp_path):
    table = small(blobs, rounds=6, method={"name": "byz-ef21-sgdm"})
    assert prepare(table).settings.method.downlink.name == "low-bit"
    dense = table | {"method": table["method"] | {"downlink": "identity"}}
    byzwire.run(dense | {"rounds": 3}, tmp_path, simulate=True)
    resumed = byzwire.run(table, tmp_path, simulate=True, resume=True)
    assert same_model(resumed.model, byzwire.run(dense, simulate=True).model)
