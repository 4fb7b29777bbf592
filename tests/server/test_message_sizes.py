import math

import numpy as np
import pytest

from byzwire.common.wire import frames
from byzwire.proto.byzwire_pb2 import Down, Up
from support.experiments import quadratic
from support.rig import rig_of

SIZES = [(2, 1), (68, 1), (68, 6), (68, 34), (650, 32), (10**4, 2000), (10**6, 10**4), (10**6, 5 * 10**5)]


def replies(name, dim, k):
    table = quadratic(dim, name, k, workers=1, defense={})
    if "p" in table["method"]:
        table["method"]["p"] = 1e-9
    with rig_of(table) as rig:
        rig.play(rounds=2)
        rig.rounds.open()
        frames = rig.held_back(0)
    return sum(map(len, frames)), len(frames)


@pytest.mark.parametrize(("dim", "k"), SIZES)
def test_a_rand_k_message_is_its_values_and_a_header(dim, k):
    size, chunks = replies("byz-dasha-page", dim, k)
    assert 4 * k < size <= 4 * k + 24 * chunks


@pytest.mark.parametrize(("dim", "k"), SIZES)
def test_a_top_k_message_adds_little_more_than_the_entropy_of_its_indices(dim, k):
    size, chunks = replies("byz-ef21", dim, k)
    entropy = (math.lgamma(dim + 1) - math.lgamma(k + 1) - math.lgamma(dim - k + 1)) / math.log(2)
    assert 4 * k < size <= 4 * k + 24 * chunks + 1.15 * entropy / 8


@pytest.mark.parametrize("extra", [1, 127, 128, 20_000, frames.CHUNK_BYTES + 5])
def test_chunks_are_the_bytes_that_protobuf_writes_and_any_encoding_of_them_is_read(extra):
    data, up = np.random.default_rng(0).bytes(frames.CHUNK_BYTES + extra), Up()
    head, *rest = frames.split(up, up.reply, data)
    chunks = [Down.FromString(frame).chunk for frame in rest]
    assert rest == [Up(chunk=chunk).SerializeToString() for chunk in chunks]
    for unknown_field in (b"", b"\x78\x01"):
        assembly = frames.Assembly(Up.FromString(head).reply, len(data))
        assert [assembly.add(unknown_field + frame) for frame in rest][-1] == data
