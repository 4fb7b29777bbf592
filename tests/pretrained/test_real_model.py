"""A real pretrained model from the hub, with the default settings but for the run's length."""

import json
from itertools import product

import byzwire
from byzwire.deploy.compose_project import write_project
from byzwire.runtime.settings import load
from support.experiments import write_toml
from support.pretrained import plain_labels, write_rows
from support.processes import summary_in

NAME = "sentence-transformers/all-MiniLM-L6-v2"
FRAMES = ["I saw a {}.", "Where is the {}?", "That {} is old.", "Tell me about a {}."]
THINGS = {
    "animal": ["dog", "cat", "horse", "cow", "goat", "rabbit", "wolf"],
    "vehicle": ["car", "bus", "lorry", "train", "van", "tram", "motorcycle"],
    "instrument": ["piano", "violin", "flute", "guitar", "trumpet", "cello", "clarinet"],
}


def rows(part):
    return [
        (frame.format(thing), kind)
        for kind, things in THINGS.items()
        for frame, thing in product(FRAMES, things[part])
    ]


def test_minilm_learns_under_attack_and_knows_words_that_it_was_not_taught(processes, tmp_path):
    test = rows(slice(5, None))
    table = {
        "rounds": 3,
        "workers": 5,
        "attackers": {"attack": "gaussian"},
        "method": {"local_steps": 4},
        "model": {"kind": "huggingface", "name": NAME},
        "data": {
            "train": write_rows(tmp_path / "a.csv", rows(slice(5))),
            "test": write_rows(tmp_path / "b.csv", test),
        },
    }
    processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", "run").succeed(600)
    texts, kinds = map(list, zip(*test, strict=True))
    plain = plain_labels("text-classification", tmp_path / "run/model", texts)
    right = sum(one == other for one, other in zip(plain, kinds, strict=True))
    assert right / len(test) == summary_in(tmp_path / "run")["test_accuracy"] > 0.9
    assert byzwire.load(tmp_path / "run").predict(texts).tolist() == plain

    # A compose project's copy of the model serves with no network.
    write_project(load(table), tmp_path / "p")
    offline = {"HF_HUB_CACHE": str(tmp_path / "p/project/hub"), "HF_HUB_OFFLINE": "1"}
    adapter = "--set=model.lora=2", "--set=rounds=1", "--set=method.local_steps=1"
    processes.start("run", "x.toml", "--simulate", "--out", "b", *adapter, env=offline).succeed(600)
    assert (
        json.loads((tmp_path / "b/model/adapter_config.json").read_text())["base_model_name_or_path"] == NAME
    )
