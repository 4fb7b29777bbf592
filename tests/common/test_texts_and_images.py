"""Files of texts and folders of images, as people save them."""

import gzip
import json

import numpy as np
import pytest
from PIL import Image

from byzwire import InputError
from byzwire.common.data import images, texts
from byzwire.common.data.labels import classes_of
from byzwire.common.data.section import DataSection

ROWS = [
    ("Hello, you", "greeting"),
    ('He said "no"', "text"),
    ("one\ntwo; three", "greeting"),
    ("caf\u00e9", "text"),
]
CLEAN = (
    'text,label\n"Hello, you",greeting\n"He said ""no""",text\n"one\ntwo; three",greeting\ncaf\u00e9,text\n'
)
BODY = CLEAN.partition("\n")[2]
OBJECTS = [{"Text": text, "id": n, "label": label} for n, (text, label) in enumerate(ROWS)]


def read(tmp_path, name, content, labelled=True, **section):
    data = content.encode() if isinstance(content, str) else content
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return texts.read(str(tmp_path / name), DataSection(**section), labelled=labelled)


@pytest.mark.parametrize(
    ("name", "content", "section"),
    [
        ("a.csv", CLEAN, {}),
        ("a.CSV.gz", "\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("a.csv", "Text\n,\nExported today\n\n TEXT , Label\n" + BODY + ",\n\n", {}),
        ("a.csv", CLEAN + "text,label\n", {}),
        ("a.csv", "text,category\n" + BODY, {}),
        ("a.csv", "review,label\n" + BODY, {}),
        ("a.csv", "review,mood\n" + BODY, {"text": "Review"}),
        ("a.csv", "review,mood\n" + BODY, {"text": 0, "label": 1}),
        ("a.csv", BODY.replace(",text", ",Other"), {"text": 0, "label": -1}),
        (
            "a.csv",
            ';label;text\n0;greeting;Hello, you\n1;text;"He said ""no"""\n'
            '2;greeting;"one\ntwo; three"\n3;text;caf\u00e9',
            {},
        ),
        ("a.jsonl", "\n\n".join(map(json.dumps, OBJECTS)), {}),
        ("a.json", json.dumps(OBJECTS, indent=1), {}),
    ],
)
def test_every_form_gives_the_same_rows(tmp_path, name, content, section):
    source = read(tmp_path, name, content, **section)
    labels = [label.replace("Other", "text") for label in source.labels]
    assert list(zip(source.rows[:, 0], labels, strict=True)) == ROWS


def test_a_file_with_tabs_may_quote_nothing_and_hold_pairs_and_numbers(tmp_path):
    source = read(
        tmp_path, "a.tsv", 'a\tb\tlabel\n"So" she said\t5" nails\t1\n"open\tx\t0.0\n', text=["a", "b"]
    )
    assert source.rows.tolist() == [['"So" she said', '5" nails'], ['"open', "x"]]
    assert source.labels.tolist() == [1, 0]


def test_two_stray_quotes_do_not_join_the_rows_of_a_file_with_tabs(tmp_path):
    assert len(read(tmp_path, "a.tsv", 'text\tlabel\n"open\t0\nplain\t1\nnails of 5"\t0\n').rows) == 3
    assert len(read(tmp_path, "a.tsv", 'text\tlabel\n"two\nlines"\t0\nplain\t1\n').rows) == 2


def test_scores_are_no_classes(tmp_path):
    with pytest.raises(InputError, match="regression data"):
        classes_of(read(tmp_path, "a.csv", "text,label\na,0.125\nb,2.5\nc,4\n"))


def test_codes_stay_names_and_a_long_text_is_whole(tmp_path):
    source = read(tmp_path, "a.csv", f"text,label\n{'word ' * 99_999}end,1.10\nb,1.1\nc,7\n")
    assert source.labels.tolist() == ["1.10", "1.1", "7"] and source.rows[0, 0].endswith("end")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "a, b\n\nc\n"), ("a.csv", "text\na, b\nc\n"), ("a.csv", 'text\n"a, b"\nc')],
)
def test_texts_to_predict_need_no_labels(tmp_path, name, content):
    source = read(tmp_path, name, content, labelled=False)
    assert [text.replace(" ", "") for text in source.rows[:, 0]] == ["a,b", "c"] and source.labels is None


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,label\nHello, you,greeting\n", "line 2: 3 cells instead of 2"),
        ("a.csv", 'text,label\na,b\n"open,c\nd,e\n', "line 3: a quote is not closed"),
        ("a.csv", "review,mood\n" + BODY, "data.text: .* 'review', 'mood'"),
        ("a.csv", "id,text,mood\n1,a,b\n", "data.label: .* 'id', 'text', 'mood'"),
        ("a.csv", CLEAN.encode("latin-1"), "not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\n,a\n ,b\n", "empty in every row"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"', "line 2: not JSON"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', "line 1: a text or a label is one value"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 0}', "line 2: it has no text"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


def save(path, mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, (4, 2)).save(path, **options)
    return path


def test_a_folder_of_images_with_what_systems_leave_in_it(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    files = [
        save(tmp_path / "cat/a.JPG", exif=exif),
        save(tmp_path / "cat/old/b.png", "LA"),
        save(tmp_path / "dog/c.gif", "P"),
    ]
    for junk in ("cat/._a.JPG", "cat/Thumbs.db", ".DS_Store", "__MACOSX/cat/a.JPG", "notes.txt"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("x")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    source = images.read(str(tmp_path), DataSection())
    assert source.rows.tolist() == list(map(str, files)) and source.labels.tolist() == ["cat", "cat", "dog"]
    assert [np.shape(images.picture(file)) for file in source.rows] == [(4, 2, 3), (2, 4, 3), (2, 4, 3)]


@pytest.mark.parametrize(
    ("name", "mode", "cause"),
    [
        ("a.png", "RGB", "folder of its class"),
        ("train/cat/a.png", "RGB", "name .*train"),
        ("cat/a.png", "I;16", "8 bits"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, name, mode, cause):
    save(tmp_path / name, mode)
    with pytest.raises(InputError, match=cause):
        images.read(str(tmp_path), DataSection())
