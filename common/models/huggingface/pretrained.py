"""A pretrained model made ready to fine-tune: a head for the data's classes, and any adapter."""

import json
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from byzwire.common.data.labels import key_of, text_of
from byzwire.common.data.section import Label
from byzwire.common.errors import InputError
from byzwire.common.models.external import sample_of
from byzwire.common.models.huggingface import hub
from byzwire.common.models.huggingface.inputs import Inputs

if TYPE_CHECKING:
    from byzwire.common.models.huggingface.settings import HuggingFace

LABELS = "labels.json"

_LORA_ALPHA = 32
_LORA_TASKS = {"classification": "SEQ_CLS", "causal-lm": "CAUSAL_LM"}


class Pretrained:
    """Call `build` with torch's generator seeded."""

    def __init__(self, settings: "HuggingFace", inputs: Inputs, classes: Sequence[Label]) -> None:
        self._settings, self._inputs, self._classes = settings, inputs, classes
        self.origin = ""  # Tells one pretrained model from another, wherever its files are.
        self.labels: list[str] = []  # The classes, in the order of the model's outputs.
        self.new_head: nn.Linear | None = None

    def build(self) -> nn.Module:
        settings, inputs, config = self._settings, self._inputs, self._inputs.config
        known = [str(label) for _, label in sorted(config.id2label.items())]
        self.labels = _in_place_of(known, [*map(text_of, self._classes)])
        if self._classes:
            config.id2label = dict(enumerate(self.labels))
            config.label2id = {label: place for place, label in config.id2label.items()}
            config.problem_type = "single_label_classification"
        dtype = torch.bfloat16 if settings.lora and settings.autocast else torch.float32
        with hub.quietly(settings.name):
            model, absent = hub.weights_in(inputs.folder, settings.name, inputs.kind, config, dtype)
            self.origin = _digest(model, absent, inputs.vocabulary())
            new = {name.rpartition(".")[0] for name in absent}
            if self._classes:
                new |= self._fit_head(model, new, [*map(key_of, known)] == [*map(key_of, self.labels)])
            else:
                _require_causal(model, settings.name)
            self._require_a_body(model, new)
            self.model = self._with_adapter(model, new) if settings.lora else model
        if self.new_head and settings.lora:  # The adapter trains a copy of it.
            self.new_head = [p for p in model.modules() if self._is_head(p) and p.weight.requires_grad][-1]
        self.model.train()
        for part in self.model.modules():
            if isinstance(part, _BatchNorm):
                part.eval()  # Its pretrained statistics stay, so that nobody can poison them.
            elif type(part) is nn.Embedding and not settings.lora:
                part.sparse = True  # A dense gradient of it would take longer than the rest of the step.
        module: nn.Module = self.model
        return module

    def _is_head(self, part: nn.Module) -> bool:
        return isinstance(part, nn.Linear) and part.out_features == len(self._classes)

    def _head_name(self, model: nn.Module) -> str:
        return str([name for name, part in model.named_modules() if self._is_head(part)][-1])

    def _fit_head(self, model: Any, new: set[str], knows_them: bool) -> set[str]:
        """Keep a head that knows the classes, or else start one. Returns the layers to save whole."""
        head = model.get_submodule(name := self._head_name(model))
        with torch.no_grad():
            if name not in new and knows_them:
                return {name}
            self.new_head = head
            for parameter in head.parameters():
                parameter.zero_()
            # A pooler was trained for another head, or never, and then hides what the body knows.
            poolers = {n: part for n, part in model.named_modules() if n.endswith("pooler.dense")}
            for pooler in poolers.values():
                nn.init.eye_(pooler.weight)
                nn.init.zeros_(pooler.bias)
        return {name, *poolers}

    def _require_a_body(self, model: Any, new: set[str]) -> None:
        prefix = f"{model.base_model_prefix}."
        if lost := sorted(name for name in new if name.startswith(prefix) and "pooler" not in name):
            raise InputError(
                f"model.name: the files of {self._settings.name} lack `{lost[0]}`, or have another shape"
            )

    def _with_adapter(self, model: Any, new: set[str]) -> Any:
        from peft import LoraConfig, get_peft_model
        from transformers.pytorch_utils import Conv1D

        settings, prefix = self._settings, f"{model.base_model_prefix}."
        whole = sorted({name if name.startswith(prefix) else name.partition(".")[0] for name in new})
        layers = {
            name: part
            for name, part in model.named_modules()
            if name.startswith(prefix) and name not in whole
        }
        linear = [name for name, part in layers.items() if isinstance(part, nn.Linear | Conv1D)]
        if not (settings.lora_targets or linear):
            raise InputError(
                f"model.lora: {settings.name} has no linear layers; remove it, or give lora_targets"
            )
        config = LoraConfig(
            task_type=_LORA_TASKS.get(settings.task),
            r=settings.lora or 0,
            lora_alpha=_LORA_ALPHA,
            target_modules=settings.lora_targets or linear,
            fan_in_fan_out=any(isinstance(part, Conv1D) for part in layers.values()),
            modules_to_save=whole or None,
        )
        model.name_or_path = model.config.name_or_path = settings.name
        return get_peft_model(model, config)

    def save(self, folder: Path) -> None:
        with hub.quietly(self._settings.name):
            options = {"save_embedding_layers": False} if self._settings.lora else {}
            self.model.save_pretrained(folder, **options)
            self._inputs.processor.save_pretrained(folder)
        (folder / "README.md").unlink(missing_ok=True)  # peft's form for a model card, not filled in.
        if (
            self._settings.lora and self._classes
        ):  # With a config.json, transformers would look for all weights.
            (folder / LABELS).write_text(json.dumps(self.labels, indent=2) + "\n", "utf-8")


def _in_place_of(known: list[str], labels: list[str]) -> list[str]:
    """A known label keeps its output, since transformers names an adapter's by the base model."""
    if len(known) != len(labels) or len({*map(key_of, known)}) < len(known):
        return labels
    by_key = {key_of(label): label for label in labels}
    kept = [by_key.pop(key_of(label), None) for label in known]
    rest = iter(by_key.values())
    return [next(rest) if label is None else label for label in kept]


def outputs_of(classes: Sequence[Label], labels: Sequence[str]) -> list[int]:
    """For each class, the place of its output among those `labels`."""
    places = {key_of(label): place for place, label in enumerate(labels)}
    return [places[key_of(label)] for label in classes]


def _digest(model: Any, absent: set[str], vocabulary: list[tuple[str, int]]) -> str:
    """Of a few values of each tensor of the body, rounded so that its type does not matter."""
    digest, prefix = sha256(json.dumps(vocabulary).encode()), f"{model.base_model_prefix}."
    for name, parameter in model.named_parameters():
        if name.startswith(prefix) and name not in absent:
            sample = torch.tensor(sample_of(parameter.detach().flatten())).bfloat16()
            digest.update(f"{name}{tuple(parameter.shape)}{sample.tolist()}".encode())
    return digest.hexdigest()[:16]


def _require_causal(model: Any, name: str) -> None:
    """transformers loads an encoder for this task too, which then reads the answer off its input."""
    with torch.no_grad():
        first, second = model(input_ids=torch.tensor([[5, 6], [5, 7]]), use_cache=False).logits[:, 0]
    if not torch.allclose(first, second, rtol=0, atol=1e-4 * float(first.abs().max())):
        raise InputError(f'model.task: {name} sees the later tokens of a text, so it is no "causal-lm"')
