import bz2
import gzip
import lzma

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from byzwire import InputError
from byzwire.common.data import formats, libsvm
from byzwire.common.data.section import DataSection
from support.experiments import write_blobs

pytestmark = pytest.mark.lowest

CLEAN = "1 1:0.5 3:-2\n-1\n-1 2:0.001\n"
FLOAT32 = np.dtype(np.float32)


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return formats.read(str(path), DataSection(), FLOAT32)


def assert_clean(source):
    assert source.labels.tolist() == [1, -1, -1]
    assert source.rows.toarray().tolist() == [[0, 0.5, 0, -2], [0] * 4, [0, 0, 0.001, 0]]
    assert source.rows.indices.tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n \t\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", "; "),
        '"1","1:0.5","3:-2"\n,,\n"-1",,\n"-1","2:0.001",\n',
        "Survey of 2024\n\nlabel features\n" + CLEAN,
        "# about\n1 1:0.5 3:-2 # 4:4\n-1\n-1 2:0.001\n",
        b"# caf\xe9\n" + CLEAN.encode(),
        "+1.0 3:-2. 1:.5\n-1\n-1E0 2:1E-3\n",
        "1 qid:7 1:0.5 3:-2\n-1 qid:7\n-1 QID:8 2:0.001\n",
    ],
)
def test_files_as_people_save_them_read_the_same(tmp_path, content):
    assert_clean(read(tmp_path / "data", content))


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".BZ2", bz2), (".xz", lzma)])
def test_compressed_files(tmp_path, suffix, library):
    packed = library.compress(CLEAN.encode())
    assert_clean(read(tmp_path / f"data{suffix}", packed))
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path / f"data{suffix}", packed[:-9])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("spam 1:2", "label 'spam'"),
        ("nan 1:2", "label 'nan'"),
        ("1e999 1:2", "label is too large"),
        ("1:2 2:3", "label '1:2'"),
        ("1 1:nan", "'1:nan'"),
        ("1 1:inf", "'1:inf'"),
        ("1 1:1e39", "too large for float32"),
        ("1 1:", "'1:'"),
        ("1 -1:3", "'-1:3'"),
        ("1 1.5:3", "'1.5:3'"),
        ("1 2:1 2:3", "index 2 appears twice"),
        ("1 2000000000:1", "above the limit"),
        ("1 " + "9" * 400 + ":1", "above the limit"),
        ("1,0 2:2.5", "one label per row"),
        ("1 2:2,5", "decimals with a point"),
        ("1,0.5,0.25", "LIBSVM format"),
        ("some words", "LIBSVM format"),
    ],
)
def test_a_fault_names_the_file_the_line_and_the_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=r"data, line 6: ") as error:
        read(tmp_path / "data", f"# comment\n\n{CLEAN}{line}\n{CLEAN}")
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("# nothing\n\n", "no rows"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a,b,label\n1,2,0\n", "line 2: no index:value pairs"),
        ("spam 1:2\n" + CLEAN, "line 1: the label"),
        ("1 0.5 0.25\n" + CLEAN, "line 1: no index:value pairs"),
        ("1 a:b\n" + CLEAN, "line 1: 'a:b'"),
    ],
)
def test_a_damaged_first_row_is_never_taken_for_a_title(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "data", content)


def test_a_batch_of_rows_with_no_features(tmp_path):
    source = read(tmp_path / "data", "1\n" * 3000 + "0 2:5\n")
    assert source.rows.indptr[-2:].tolist() == [0, 1] and source.rows.data.tolist() == [5]


def assert_like_scikit_learn(path):
    source = libsvm.read(str(path))
    matrix, labels = load_svmlight_file(path, zero_based=True)
    np.testing.assert_array_equal(source.labels, labels)
    np.testing.assert_array_equal(source.rows.toarray(), matrix.toarray())


def test_it_agrees_with_scikit_learn(tmp_path):
    assert_like_scikit_learn(write_blobs(tmp_path / "data", rows=5000, density=0.1))


@pytest.mark.parametrize("name", ["phishing", "w8a", "a9a", "heart_scale", "svmguide1", "dna.scale"])
def test_it_agrees_with_scikit_learn_on_public_data(public_data, name):
    assert_like_scikit_learn(public_data / name)
