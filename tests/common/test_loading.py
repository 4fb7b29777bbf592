from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

import byzwire
from byzwire import InputError
from byzwire.common.data.features import is_sparse
from byzwire.common.data.splits import SPLITS
from support.experiments import make_blobs, prepare, same_model, small, write_blobs, write_libsvm

pytestmark = pytest.mark.lowest

DECLARED = {"features": 12, "classes": [0, 1]}


def data_of(path, **keys):
    return prepare(small(path, data={"train": path, **keys})).data


@pytest.mark.parametrize("split", ["iid", "contiguous"])
def test_shards_and_the_held_out_rows_partition_the_file(blobs, split):
    data = data_of(blobs, split=split, holdout=0.25)
    rows = np.concatenate([shard.rows for shard in data.shards])
    assert data.test.rows.size == 60 and {shard.rows.size for shard in data.shards} == {25, 26}
    assert sorted([*rows, *data.test.rows]) == list(range(240))
    assert (np.diff(rows) > 0).all() == (split == "contiguous")


def test_the_rows_are_split_among_the_honest_workers_only(blobs):
    assert [shard.rows.size for shard in prepare(small(blobs, attack="alie")).data.shards] == [48] * 5
    assert [shard.rows.size for shard in data_of(blobs, split="shared").shards] == [240] * 7


def test_unscaled_features_are_standardised_by_the_training_rows_alone(blobs, tmp_path):
    features, labels = make_blobs()
    features = 100 * features + 50
    features[:, 3] = 0.1
    data = data_of(write_libsvm(tmp_path / "data", features, labels), holdout=0.5)
    expected = StandardScaler().fit(features[data.train.rows]).transform(features)
    np.testing.assert_allclose(data.train.features, expected, atol=1e-6)
    assert data_of(blobs).scaling is None


def test_sparse_data_stays_sparse_and_its_scaling_is_saved(tmp_path):
    features, labels = make_blobs(density=0.2)
    path = write_libsvm(tmp_path / "data", 100 * features, labels)
    scaled = data_of(path).train.features
    assert is_sparse(scaled)
    np.testing.assert_allclose(np.square(scaled.toarray()).mean(axis=0), 1, rtol=1e-5)
    result = byzwire.run(small(path), simulate=True)
    scores = (100 * features - result.model["center"]) / result.model["scale"] @ result.model["weight"]
    assert ((scores + result.model["bias"] > 0) == labels).mean() == result.summary["train_accuracy"]


def test_the_base_of_the_indices_and_the_spelling_of_the_labels_change_nothing(blobs, tmp_path):
    features, labels = make_blobs()
    other = write_libsvm(tmp_path / "data", features, 7 * labels - 3, first=0)
    assert same_model(*(byzwire.run(small(path), simulate=True).model for path in (blobs, other)))


def test_a_test_file_that_lacks_the_first_and_last_columns_is_not_shifted(tmp_path):
    features, labels = make_blobs()
    train = write_libsvm(tmp_path / "train", features, labels, first=0)
    features[:, [0, -1]] = 0
    data = data_of(train, test=write_libsvm(tmp_path / "test", features, labels, first=0))
    np.testing.assert_array_equal(data.test.features, features.astype(np.float32))


@pytest.mark.parametrize(
    ("content", "keys", "cause"),
    [
        ("0.5 1:1\n1 1:2\n2 1:3\n" * 3, {}, "line 1: .* regression data"),
        ("1 1:1\n" * 9, {}, "the file has 1"),
        ("0 1:1\n1 1:1\n", {}, "workers: 7 honest workers cannot split the 2 rows"),
        ("0\n1\n" * 9, {}, "no row has a feature"),
        ("0 1:1\n1 1:1\n" * 9, {"holdout": 0.001}, "data.holdout"),
        ("0 1:1\n1 5:1\n" * 9, {"features": 4}, "line 2: index 5 is beyond data.features = 4"),
        ("0 1:1\n2 1:1\n" * 9, {"classes": [0, 1]}, "line 2: the label 2 is not among the classes 0, 1"),
    ],
)
def test_data_that_cannot_work_is_refused(tmp_path, content, keys, cause):
    (tmp_path / "data").write_text(content)
    with pytest.raises(InputError, match=cause):
        data_of(tmp_path / "data", **keys)


def test_the_default_model_suits_the_number_of_classes(blobs, tmp_path):
    three = write_blobs(tmp_path / "data", classes=3)
    assert [prepare(small(path)).settings.model.kind for path in (blobs, three)] == ["logistic", "softmax"]
    with pytest.raises(InputError, match=r'model.kind: .* use "softmax"'):
        prepare(small(three, model="logistic"))


def test_by_label_gives_each_worker_as_few_classes_as_can_be(tmp_path):
    data = data_of(write_blobs(tmp_path / "data", classes=4), split="by-label")
    held = [data.train.labels[shard.rows] for shard in data.shards]
    assert all(before.max() <= after.min() for before, after in pairwise(held))
    assert sorted(np.concatenate([shard.rows for shard in data.shards])) == list(range(240))


@pytest.mark.parametrize("alpha", [1e-6, 0.1, 1, 100])
def test_dirichlet_shares_have_the_variance_of_their_distribution(alpha):
    labels = np.arange(300_000) % 300
    parts = SPLITS.parse({"name": "dirichlet", "alpha": alpha})(labels, 8, 5)
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.arange(labels.size))
    shares = np.array([np.bincount(labels[part], minlength=300) for part in parts]) / 1000
    assert shares.var() == pytest.approx(stats.dirichlet([alpha] * 8).var()[0], rel=0.12)
    assert min(map(len, SPLITS.parse({"name": "dirichlet", "alpha": alpha})(labels[:40] % 2, 16, 5))) == 2


def test_private_data_names_every_declaration_that_is_missing(blobs):
    with pytest.raises(InputError) as error:
        prepare({"data": {"standardize": True}, "method": "byz-dasha-page"}, blobs)
    for key in ("data.features", "data.classes", "data.rows", "data.scale", "method.step"):
        assert key in str(error.value)


def test_a_private_shard_may_lack_a_class_and_the_last_feature(tmp_path):
    (tmp_path / "shard").write_text("1 2:4\n")
    table = small(None, data=DECLARED | {"center": 1.0, "scale": 2.0})
    server, worker = prepare(table), prepare(table, tmp_path / "shard")
    assert server.plan.handshake == worker.plan.handshake and server.task.dim == 13
    assert worker.data.train.labels.tolist() == [1]
    assert worker.data.train.features.tolist() == [[-0.5, 1.5] + [-0.5] * 10]


def test_a_private_shard_that_counts_from_zero_is_not_guessed_at(tmp_path):
    path = write_libsvm(tmp_path / "shard", *make_blobs(), first=0)
    with pytest.raises(InputError, match=r"line 1: index 0.*data\.zero_based"):
        prepare(small(None, data=DECLARED), path)


def test_a_worker_with_its_own_data_reads_no_other_file(tmp_path):
    table = small(None, data=DECLARED | {"train": "absent", "test": "absent"})
    assert prepare(table, write_blobs(tmp_path / "shard")).data.train.rows.size == 240
