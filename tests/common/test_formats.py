import gzip
import struct

import numpy as np
import pytest
from scipy import sparse

import byzwire
from byzwire import InputError
from byzwire.common.data import formats, table
from byzwire.common.data.features import is_sparse
from byzwire.common.data.labels import classes_of, encode
from byzwire.common.data.section import DataSection
from support.experiments import make_blobs, prepare, same_model, small, write_libsvm

pytestmark = pytest.mark.lowest

CLEAN = "width,mass,class\n0.5,1200,cat\n-2,3.25,dog\n1,0,cat\n"


def read(path, content, **keys):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return formats.read(str(path), DataSection(**keys), np.dtype(np.float32))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200,0"),
        CLEAN.replace("1200", '"1,200"').replace("-2", "\u22122"),
        CLEAN.upper(),
        CLEAN.replace("0,cat", "0,\uff43at."),
        CLEAN.replace("\n", ",checked\n").replace("checked", "remarks", 1),
        CLEAN.replace("0,cat", "0,CAT "),
        "Pets of 2024,,\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n",
        "Pets, weighed at home\n" + CLEAN,
        "# " + CLEAN,
        CLEAN.replace("\n", ",\n"),
        ",width,mass,class\n0,0.5,1200,cat\n1,-2,3.25,dog\n2,1,0,cat\n",
        "0.5,1200,cat\n-2,3.25,dog\n1,0,cat\n",
        '"pet","2023","2024"\n'.replace("pet", "label") + '"cat",.5,1.2E3\n"dog",-2,3.25\n"cat",TRUE,false\n',
        CLEAN.replace("1,0,", "width,mass,class\n1,0,"),
    ],
)
def test_tables_as_people_save_them_read_the_same(tmp_path, content):
    source = read(tmp_path / "data.CSV", content)
    assert source.rows.tolist() == [[0.5, 1200], [-2, 3.25], [1, 0]]
    assert encode(source, classes_of(source)).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("content", "keys", "cause"),
    [
        (CLEAN.replace("3.25", ""), {}, "line 3: column 'mass' is empty"),
        (CLEAN.replace("0.5", ""), {}, "line 2: column 'width' is empty"),
        (CLEAN.replace("3.25", "NaN"), {}, "line 3: column 'mass' is 'NaN'"),
        (CLEAN.replace("3.25", "1e39"), {}, "line 3: .* too large for float32"),
        (CLEAN.replace("3.25", "heavy"), {}, "line 3: .* not a number.* data.ignore"),
        (CLEAN.replace("dog", ""), {}, "line 3: the label is empty"),
        (CLEAN.replace("dog", "NA"), {}, "line 3: the label is empty, NaN"),
        (CLEAN.replace("dog", "cat"), {}, "every row is of class cat"),
        (CLEAN.replace("dog", "dog,1"), {}, "line 3: 4 cells instead of 3"),
        (CLEAN.replace(",dog", ""), {}, "line 3: 2 cells instead of 3"),
        (CLEAN, {"label": "mass", "ignore": ["class"]}, "regression data"),
        (CLEAN, {"label": "clas"}, "did you mean class"),
        (CLEAN.replace("mass", "width"), {}, "rename all but one"),
        ("a;label\n1,200;0\n3;1\n", {}, "line 2: .* reads two ways; set data.decimal"),
        ("a;label\n1.5;0\n3,5;1\n", {}, "line 3: .* decimal mark"),
        ("a,b\n1,0\n2,1\n", {}, 'data.label: say which column .* the last is "b"'),
        ("1,0\n2,1\n", {"label": "y"}, "has no header"),
        ("a,label\n", {}, "no rows"),
        (CLEAN.encode("utf-16"), {}, "save the file as UTF-8"),
        (CLEAN.replace("dog", "h\u00fcnd").encode("latin-1"), {}, "save the file as UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, content, keys, cause):
    with pytest.raises(InputError, match=cause):
        classes_of(read(tmp_path / "data.csv", content, **keys))


def test_single_letters_keep_their_case_and_a_label_y_is_no_header(tmp_path):
    source = read(tmp_path / "data.csv", "1,2,y\n3,4,Y\n5,6,y\n")
    assert len(source.rows) == 3 and classes_of(source) == ["Y", "y"]


def test_a_column_of_categories_becomes_indicators_that_other_files_share(tmp_path):
    source = read(tmp_path / "a.csv", "coat,age,class\nRed,1,a\nblack,2,b\nred,3,a\n,4,b\n")
    assert source.columns == ["age", "coat=black", "coat=red"]
    assert source.rows.tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 1], [4, 0, 0]]
    other = read(tmp_path / "b.csv", "age,class,coat\n5,a,RED\n6,a,white\n", columns=source.columns)
    assert other.rows.tolist() == [[5, 0, 1], [6, 0, 0]]
    section = DataSection(columns=source.columns, features=3)
    assert table.read(str(tmp_path / "b.csv"), section, labelled=False).labels.tolist() == ["a", "a"]
    with pytest.raises(InputError, match=r"30 different texts, such as '\$0'.* data.ignore"):
        read(tmp_path / "c.csv", "price,age,class\n" + "".join(f"${n},1,a\n" for n in range(30)))


def write_idx(path, array):
    path.write_bytes(
        gzip.compress(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())
    )
    return path


def test_every_format_gives_the_same_model(tmp_path):
    features, labels = make_blobs(classes=3)
    features, labels = (100 * features + 100).astype(np.uint8), labels.astype(np.uint8)
    np.savez(tmp_path / "a.npz", X=features, y=np.array(["a", "b", "c"])[labels])
    np.savez_compressed(tmp_path / "b.npz", x_train=features.reshape(-1, 3, 4), y_train=labels[:, None])
    matrix = sparse.csr_array(features)
    np.savez(
        tmp_path / "c.npz",
        data=matrix.data,
        indices=matrix.indices,
        indptr=matrix.indptr,
        shape=matrix.shape,
        y=labels,
    )
    np.savetxt(tmp_path / "d.tsv.gz", np.c_[labels, features], delimiter="\t")
    write_idx(tmp_path / "e-labels-idx1-ubyte.gz", labels)
    write_idx(tmp_path / "e-images-idx3-ubyte.gz", features.reshape(-1, 3, 4))

    def model(name, **keys):
        return byzwire.run(
            small(None, data={"train": tmp_path / name, "center": 100.0, "scale": 50.0, **keys}),
            simulate=True,
        ).model

    expected = model(write_libsvm(tmp_path / "libsvm.csv", features, labels).name)
    for name in ("a.npz", "b.npz", "c.npz", "e-images-idx3-ubyte.gz"):
        assert same_model(model(name), expected), name
    assert same_model(model("d.tsv.gz", label=0), expected)
    images = prepare(small(tmp_path / "b.npz")).data
    assert images.layout.shape == (3, 4)
    np.testing.assert_allclose(
        images.train.features, (features - features.mean()) / features.std(), atol=1e-6
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [[1.0], [np.nan]], "y": [0, 1]}, "row 2: the value at index 0 is NaN"),
        ({"x": [[1], [2]], "y": [[0, 1], [1, 0]]}, r"labels of shape \(2, 2\)"),
        ({"x": [[1], [2]]}, "it has no labels"),
        ({"a": [[1], [2]]}, "it holds a; save the features as x"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "not plain arrays"),
        ({"data": [1], "indices": [9], "indptr": [0, 1], "shape": [1, 2], "y": [0]}, "not plain arrays"),
    ],
)
def test_arrays_that_cannot_be_used(tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        prepare(small(tmp_path / "data.npz"))


def test_a_damaged_idx_file_is_refused_at_once(tmp_path):
    for header, cause in [((9, 9), "damaged"), ((2**32 - 1, 2**32 - 1), "of memory")]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "images", struct.pack(">HBBII", 0, 8, 2, *header) + bytes(80))


def test_a_tables_columns_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN + "2,2,dog\n" * 6)
    (tmp_path / "b.tsv").write_text("Class\tnote\tMASS\twidth\nDOG\tfat\t7\t8\n")
    keys = {"test": tmp_path / "b.tsv", "standardize": False}
    test = prepare(small(None, data={"train": tmp_path / "a.csv", **keys})).data.test
    assert test.features.tolist() == [[8, 7]] and test.labels.tolist() == [1]
    private = {"classes": ["dog", "cat"], "columns": ["width", "mass"]}
    assert prepare(small(None, data=private), tmp_path / "b.tsv").data.train.features.tolist() == [[8, 7]]
    with pytest.raises(InputError, match=r'data.columns: declare them.* \["width", "mass"\]'):
        prepare(small(None, data={"classes": ["dog", "cat"], "features": 2}), tmp_path / "a.csv")


@pytest.mark.parametrize("width", [8, 20])
def test_a_test_file_may_be_narrower_or_wider(tmp_path, width):
    features, labels = make_blobs(density=0.2)
    train = write_libsvm(tmp_path / "train", features, labels)
    test = write_libsvm(tmp_path / "test", np.c_[features, features][:, :width], labels)
    for name, keys in [("a", {"test": test}), ("b", {})]:
        result = byzwire.run(small(None, data={"train": train, **keys}), tmp_path / name, simulate=True)
        scores = features[:, :width] @ result.model["weight"][: min(12, width)] + result.model["bias"]
        np.testing.assert_array_equal(byzwire.load(tmp_path / name).predict(test), scores > 0)
    assert is_sparse(prepare(small(train)).data.train.features)


@pytest.mark.parametrize("oddity", ["", "\n", '1;"2.5";"a\nb"\n', "a;b;label\n", ";;\n"])
def test_a_long_table_reads_the_same_wherever_it_stops_being_plain(tmp_path, monkeypatch, oddity):
    monkeypatch.setattr(table, "_BATCH_CELLS", 30)
    rows = [f"{n};{n / 4}; c{n % 3}\n" for n in range(150)]
    content = "a;b;label\n" + "".join(rows[:109]) + oddity + "".join(rows[109:])
    source = read(tmp_path / "a.csv", content)
    plain = source.labels != "a\nb"
    assert source.rows[plain].tolist() == [[n, n / 4] for n in range(150)]
    assert source.labels[plain].tolist() == [f"c{n % 3}" for n in range(150)]
    for bad, cause in [("nan", "is 'nan'"), ("1,5", "decimal mark"), ("1e39", "too large")]:
        with pytest.raises(InputError, match=f"line {142 + oddity.count(chr(10))}: .*{cause}"):
            read(tmp_path / "a.csv", content.replace(";35.0;", f";{bad};"))
