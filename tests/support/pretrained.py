"""Tiny models like the hub's, data that they can learn, and their scores in plain transformers."""

import csv
import json

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TOPICS = {
    "Fruit": ["apple", "pear", "plum"],
    "tool": ["saw", "axe", "drill"],
    "=sky": ["sun", "moon", "star"],
}
FILLERS = ["the", "a", "my", "old", "new", ","]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[END]", *FILLERS, *(word for words in TOPICS.values() for word in words)]
COLOURS = {"red": 0, "green": 1, "blue": 2}


def _tokenizer(folder, **special):
    core = Tokenizer(models.WordLevel({word: place for place, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    if "cls_token" in special:
        core.post_processor = processors.TemplateProcessing("[CLS] $A", "[CLS] $A $B", [("[CLS]", 2)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]", **special).save_pretrained(
        folder
    )
    return folder


def tiny_bert(folder, seed=0):
    torch.manual_seed(seed)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=16, initializer_range=0.2, **shape
    )
    transformers.BertModel(config).save_pretrained(folder)
    return _tokenizer(folder, pad_token="[PAD]", cls_token="[CLS]")


def tiny_gpt(folder):
    torch.manual_seed(0)
    ids = {"bos_token_id": 3, "eos_token_id": 3, "initializer_range": 0.2}
    config = transformers.GPT2Config(
        vocab_size=len(WORDS), n_positions=16, n_embd=32, n_layer=1, n_head=2, **ids
    )
    transformers.GPT2LMHeadModel(config).to(torch.bfloat16).save_pretrained(folder)
    return _tokenizer(folder, eos_token="[END]", padding_side="left")


def tiny_resnet(folder):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic", num_labels=3
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def sentences(count=90, seed=0):
    rng, topics = np.random.default_rng(seed), list(TOPICS) * count
    return [
        (
            " ".join([*rng.choice(FILLERS, rng.integers(3)), *rng.choice(TOPICS[topic], rng.integers(2, 5))]),
            topic,
        )
        for topic in topics[:count]
    ]


def write_rows(path, rows, header=("text", "label")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_verse(path, lines=60):
    path.write_text("the old sun , my new apple , a saw\n" * lines)
    return path


def write_pictures(folder, each=12, seed=0, colours=COLOURS):
    rng = np.random.default_rng(seed)
    for name in colours:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(0, 100, (10 + number, 20, 3), np.uint8)
            pixels[..., COLOURS[name]] += 150
            Image.fromarray(pixels).save(folder / name / f"{number}.{'png' if number % 2 else 'JPG'}")
    return folder


def experiment(name, train, task="classification", model=None, **changes):
    return {
        "rounds": 4,
        "workers": 4,
        "model": {"kind": "huggingface", "name": name, "task": task, **(model or {})},
        "data": {"train": train},
        "method": {"local_steps": 5, "batch": 6, "optimizer": {"lr": 0.01}},
    } | changes


def plain_loss(folder, text, length):
    """That of a language model on the text's whole rows."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"])
    with torch.no_grad():
        return float(
            np.mean(
                [model(row[None], labels=row[None]).loss for row in ids.split(length) if len(row) == length]
            )
        )


def plain_labels(task, folder, rows):
    return [
        found["label"] if isinstance(found, dict) else found[0]["label"]
        for found in transformers.pipeline(task, str(folder), device="cpu")(rows)
    ]
