"""`kind = "huggingface"`, on tiny models that the tests build. Plain transformers is the reference."""

import io
import json
import shutil
import tomllib

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import byzwire
from byzwire import InputError
from byzwire.deploy.compose_project import write_project
from byzwire.prediction import write_predictions
from byzwire.runtime.settings import load
from byzwire.sweeps.executors import run_cell
from support import pretrained
from support.experiments import prepare, same_model
from support.pretrained import experiment, plain_labels, plain_loss, sentences, write_rows

TEXTS, TOPICS = map(list, zip(*sentences(30, seed=1), strict=True))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    pretrained.tiny_bert(folder / "bert")
    pretrained.tiny_gpt(folder / "gpt")
    pretrained.tiny_resnet(folder / "resnet")
    write_rows(folder / "train.csv", sentences())
    write_rows(folder / "test.csv", sentences(30, seed=1))
    pretrained.write_verse(folder / "verse.txt")
    pretrained.write_verse(folder / "other.txt", 5)
    pretrained.write_pictures(folder / "pictures")
    return folder


@pytest.fixture
def classifier(files):
    data = {"train": files / "train.csv", "test": files / "test.csv"}
    return experiment(files / "bert", None, data=data)


def predictions(folder, path, **options):
    write_predictions(byzwire.load(folder), str(path), out := io.StringIO(), probabilities=bool(options))
    return out.getvalue().splitlines()


def test_a_classifier_under_attack_is_the_same_on_the_network_and_in_plain_transformers(
    classifier, files, tmp_path
):
    table = classifier | {"rounds": 6, "workers": 5, "attackers": {"attack": "label-flip"}}
    table["method"] |= {"schedule": {"name": "linear", "rounds": 6}}
    result = byzwire.run(table, tmp_path / "a")
    byzwire.run(table | {"rounds": 2}, tmp_path / "b", simulate=True)
    resumed = byzwire.run(table, tmp_path / "b", simulate=True, resume=True)
    assert same_model(result.model, resumed.model) and result.summary["test_accuracy"] > 0.9

    plain = plain_labels("text-classification", tmp_path / "a/model", TEXTS)
    assert np.mean(np.equal(plain, TOPICS)) == result.summary["test_accuracy"]
    assert byzwire.load(tmp_path / "a").predict(TEXTS).tolist() == plain
    assert predictions(tmp_path / "a", files / "test.csv") == [label.replace("=", "'=") for label in plain]
    assert result.summary["recall"].keys() == pretrained.TOPICS.keys()

    again = table | {"rounds": 1, "model": table["model"] | {"name": tmp_path / "a/model"}}
    assert byzwire.run(again, simulate=True).history[0]["test_loss"] == pytest.approx(
        result.summary["test_loss"]
    )


@pytest.mark.parametrize("lora", [None, 2])
def test_a_language_model_scores_the_same_in_plain_transformers(files, lora, tmp_path):
    data = {"train": files / "verse.txt", "test": files / "other.txt"}
    table = experiment(
        files / "gpt", None, "causal-lm", {"lora": lora}, data=data, attackers={"attack": "label-flip"}
    )
    result = byzwire.run(table | {"workers": 5}, tmp_path, simulate=True)
    assert result.summary["test_loss"] < result.history[0]["test_loss"] / 2
    assert plain_loss(tmp_path / "model", (files / "other.txt").read_text(), 16) == pytest.approx(
        result.summary["test_loss"], rel=1e-5
    )
    weights = load_file(tmp_path / "model" / ("adapter_model.safetensors" if lora else "model.safetensors"))
    assert sum(tensor.size for tensor in weights.values()) == result.summary["dim"]
    assert not lora or all("lora_" in name for name in [*weights, *result.model])
    generate = transformers.pipeline(
        "text-generation", str(tmp_path / "model"), dtype=torch.float32, device="cpu"
    )
    plain = generate("the old", max_new_tokens=8, do_sample=False)[0]["generated_text"]
    assert byzwire.load(tmp_path).predict(["the old"])[0].replace(" ", "") == plain[7:].replace(" ", "")


@pytest.mark.parametrize("name", ["bert", "gpt"])
def test_an_adapter_of_a_classifier_holds_its_head(classifier, files, name, tmp_path):
    table = classifier | {"rounds": 10, "model": classifier["model"] | {"name": files / name, "lora": 2}}
    summary, folder = byzwire.run(table, tmp_path, simulate=True).summary, tmp_path / "model"
    tokenizer, labels = (
        transformers.AutoTokenizer.from_pretrained(folder),
        json.loads((folder / "labels.json").read_text()),
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, id2label=dict(enumerate(labels)), pad_token_id=tokenizer.pad_token_id, dtype=torch.float32
    )
    plain = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.log_softmax(1).detach()
    predictor = byzwire.load(tmp_path)
    np.testing.assert_allclose(predictor.scores(TEXTS), plain, atol=1e-4)
    np.testing.assert_allclose([predictor.scores([text])[0] for text in TEXTS], plain, atol=1e-4)
    assert np.mean(np.equal(np.array(labels)[plain.argmax(1)], TOPICS)) == summary["test_accuracy"] > 0.8


def test_a_head_that_knows_the_labels_keeps_their_order_even_under_an_adapter(classifier, files, tmp_path):
    labels = dict(enumerate(["TOOL", "=sky", "fruit"]))
    base = shutil.copytree(files / "bert", tmp_path / "base")
    transformers.AutoModelForSequenceClassification.from_pretrained(
        files / "bert", id2label=labels
    ).save_pretrained(base)
    table = classifier | {"rounds": 6, "model": classifier["model"] | {"name": base, "lora": 2}}
    assert byzwire.run(table, tmp_path / "run", simulate=True).summary["test_accuracy"] > 0.8
    plain = plain_labels("text-classification", tmp_path / "run/model", TEXTS)
    assert [label.lower() for label in byzwire.load(tmp_path / "run").predict(TEXTS)] == [
        *map(str.lower, plain)
    ]


def test_images_are_learnt_by_their_folders_names_and_the_statistics_stay(files, tmp_path):
    test = pretrained.write_pictures(tmp_path / "test", 3, seed=1, colours=["red", "green"])
    table = experiment(
        files / "resnet", None, "image-classification", data={"train": files / "pictures", "test": test}
    )
    summary = byzwire.run(table, tmp_path / "run", simulate=True).summary
    assert summary["recall"] == {"green": 1, "red": 1}
    pictures = sorted(test.glob("*/*"))
    plain = plain_labels("image-classification", tmp_path / "run/model", list(map(str, pictures)))
    assert predictions(tmp_path / "run", test) == [
        f"{p},{label}" for p, label in zip(pictures, plain, strict=True)
    ]
    assert plain == [picture.parent.name for picture in pictures]
    saved = load_file(tmp_path / "run/model/model.safetensors")
    assert all((tensor == 1).all() for name, tensor in saved.items() if "running_var" in name)


def test_the_defaults_need_no_other_key(files):
    table = {"model": {"kind": "HuggingFace", "name": files / "bert"}, "data": {"train": files / "train.csv"}}
    settings = prepare(table).settings
    assert (settings.rounds, settings.method.name, settings.method.optimizer.lr) == (15, "byz-diloco", 3e-4)
    assert (
        prepare(table | {"method": {"name": "sgd", "step": 0.1}}).settings.method.schedule.name == "constant"
    )


@pytest.mark.parametrize(
    "changes", [{"attackers": {"attack": "alie"}}, {"method": {"name": "byz-ef21-sgdm", "step": 0.1}}]
)
def test_other_attacks_and_methods_work(classifier, changes):
    result = byzwire.run(classifier | {"workers": 5} | changes, simulate=True)
    assert result.summary["loss"] < result.history[0]["loss"]


def test_autocast_keeps_the_frozen_weights_in_bfloat16(files):
    table = experiment(files / "gpt", files / "verse.txt", "causal-lm", {"lora": 2, "autocast": True})
    types = {(p.requires_grad, p.dtype) for p in prepare(table).task.model.module.parameters()}
    assert types == {(True, torch.float32), (False, torch.bfloat16)}
    result = byzwire.run(table, simulate=True)
    assert result.summary["loss"] < result.history[0]["loss"] / 2


def test_a_site_agrees_with_the_server_on_a_copy_of_the_model_and_not_on_another(classifier, files, tmp_path):
    (tmp_path / "classes.txt").write_text("tool\r\n\r\n=sky\r\nFruit\r\n")
    private = classifier | {"data": {"classes": tmp_path / "classes.txt"}}
    shard = write_rows(tmp_path / "shard.csv", [row for row in sentences() if row[1] == "tool"])

    def at(name):
        return prepare(private | {"model": private["model"] | {"name": name}}, shard)

    server, site = prepare(private), at(shutil.copytree(files / "bert", tmp_path / "copy"))
    assert site.plan.handshake == server.plan.handshake and set(site.data.train.labels) == {2}
    assert at(pretrained.tiny_bert(tmp_path / "other", seed=1)).plan.handshake != server.plan.handshake


def test_a_sweeps_cell_and_a_compose_project_hold_whole_folders(files, tmp_path, caplog):
    caplog.set_level("WARNING", "byzwire")  # Which restores the level that a cell sets.
    table = experiment(files / "resnet", files / "pictures", "image-classification", rounds=1)
    assert "model/config.json" in run_cell(load(table).as_table(given_only=True), False, None)
    write_project(load(table), tmp_path / "p")
    inside = tomllib.loads(
        (tmp_path / "p/project/experiment.toml").read_text().replace('"/', f'"{tmp_path}/p/')
    )
    assert prepare(inside).plan.handshake == prepare(table).plan.handshake


def test_no_code_of_a_model_is_run(classifier, files, tmp_path):
    folder, bomb = shutil.copytree(files / "gpt", tmp_path / "gpt"), f"open({str(tmp_path / 'ran')!r}, 'w')"
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(bomb)
    config = json.loads((folder / "config.json").read_text())
    config |= {
        "auto_map": {"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"},
        "attn_implementation": "some/kernel",
    }
    (folder / "config.json").write_text(json.dumps(config))
    table = experiment(folder, files / "verse.txt", "causal-lm")
    assert prepare(table).task.model.module.config._attn_implementation == "sdpa"
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="never runs"):
        prepare(table)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "train", "task", "model", "cause"),
    [
        ("bert", "verse.txt", "causal-lm", {}, "sees the later tokens|lack"),
        ("resnet", "train.csv", "classification", {}, "a resnet model is not for"),
        ("bert", "train.csv", "classification", {"length": 17}, "at most 16 tokens"),
        ("resnet", "pictures", "image-classification", {"lora": 2}, "no linear layers"),
        ("pictures", "train.csv", "classification", {}, "no config.json"),
        ("absent", "train.csv", "classification", {}, "is no folder"),
    ],
)
def test_what_cannot_work_is_refused(files, name, train, task, model, cause):
    with pytest.raises(InputError, match=cause):
        prepare(experiment(files / name, files / train, task, model))


@pytest.mark.parametrize(
    ("lost", "cause"), [("model.safetensors", "a pickle"), ("tokenizer*", "no tokenizer")]
)
def test_a_folder_that_lacks_a_part_is_refused(files, lost, cause, tmp_path):
    folder = shutil.copytree(files / "bert", tmp_path / "bert", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(InputError, match=cause):
        prepare(experiment(folder, files / "train.csv"))
