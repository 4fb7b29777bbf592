"""Each protocol attack against the phishing reference run, over gRPC. The figures are printed."""

import pytest

import byzwire
from support.experiments import PROTOCOL_ATTACKS, phishing


def seconds_of_rounds(summary):
    return summary["seconds"]["total"] - summary["seconds"]["startup"]


@pytest.fixture(scope="module")
def clean(public_data):
    return byzwire.run(phishing(public_data)).summary


@pytest.mark.parametrize("attack", PROTOCOL_ATTACKS)
def test_three_of_sixteen_do_no_harm(public_data, clean, attack):
    summary = byzwire.run(phishing(public_data, attack, round_timeout=1)).summary
    print(
        f"\n{attack}: loss {summary['loss']:.4f} against {clean['loss']:.4f}, "
        f"{summary['rejected_messages']} rejected, {summary['missed_replies']} missed, "
        f"{seconds_of_rounds(summary) - seconds_of_rounds(clean):+.1f} s"
    )
    assert summary["loss"] == pytest.approx(clean["loss"], abs=0.01)
    assert summary["missed_replies"] > 0 and summary["share_of_rounds"][:13] == [1] * 13


@pytest.mark.parametrize("seconds", ["just-in-time", 0.06])
def test_what_stallers_cost_with_a_grace_of_50_ms(public_data, clean, seconds):
    summary = byzwire.run(phishing(public_data, {"name": "stall", "seconds": seconds}, grace=0.05)).summary
    cost = (seconds_of_rounds(summary) - seconds_of_rounds(clean)) / summary["rounds"]
    print(
        f"\nstall {seconds}: {1000 * cost:.1f} ms a round, aggregated in {summary['share_of_rounds'][15]:.1%}"
    )
    assert summary["loss"] == pytest.approx(clean["loss"], abs=0.01)
