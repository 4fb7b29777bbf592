"""transformers' Trainer as a site, beside a server that needs no code."""

import numpy as np
import pytest
import torch
import transformers

import byzwire
from byzwire.integrations import background
from byzwire.runtime.job import Job
from byzwire.runtime.serving import Host
from byzwire.runtime.settings import load
from support import pretrained
from support.processes import PATIENCE, free_address, model_in


def train(folder, address, labels, steps):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "bert")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder / "bert", id2label=dict(enumerate(labels))
    )
    rows = [{**tokenizer(text), "label": labels.index(topic)} for text, topic in pretrained.sentences()]
    options = {"learning_rate": 0.01, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments(
        folder / "own", max_steps=steps, gradient_accumulation_steps=2, **options
    )
    callback = byzwire.TrainerCallback(address, id=0, insecure=True)
    trainer = transformers.Trainer(
        model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[callback]
    )
    return model, trainer.train().global_step


@pytest.mark.parametrize(("steps", "taken"), [(100, 20), (12, 12)])
def test_a_trainer_joins_and_ends_with_the_saved_model(steps, taken, tmp_path):
    labels = sorted(pretrained.TOPICS, key=str.lower)
    data = {
        "classes": labels,
        "test": pretrained.write_rows(tmp_path / "test.csv", pretrained.sentences(30, 1)),
    }
    table = pretrained.experiment(pretrained.tiny_bert(tmp_path / "bert"), None, workers=1, data=data)
    server = background.start(
        Host(Job(load(table), tmp_path / "run"), address := free_address(), None, None).run()
    )
    with pytest.raises(byzwire.InputError, match=r"id2label=\{0: '=sky', 1: 'Fruit'"):
        train(tmp_path, address, labels[::-1], steps)
    model, count = train(tmp_path, address, labels, steps)
    summary = server.result(PATIENCE)
    assert (count, summary["status"]) == (taken, "finished") and summary["test_accuracy"] > 0.8
    assert 0 < summary["reported"][0]["loss"] < 2
    for name, saved in model_in(tmp_path / "run").items():
        np.testing.assert_array_equal(model.state_dict()[name], torch.tensor(saved))
