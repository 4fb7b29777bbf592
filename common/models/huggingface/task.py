"""Fine-tuning a pretrained model on its data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from byzwire.common.components import blaming
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features
from byzwire.common.errors import InputError
from byzwire.common.models.base import Task
from byzwire.common.models.external import description_of, sample_of
from byzwire.common.models.huggingface.inputs import Inputs
from byzwire.common.models.huggingface.pretrained import Pretrained, outputs_of
from byzwire.common.models.pytorch.device import Device
from byzwire.common.models.pytorch.module import TorchModule
from byzwire.common.models.pytorch.task import Forward, Group, TorchTask
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, DType, Floats, Indices, subset
from byzwire.common.storage.results import PRETRAINED

if TYPE_CHECKING:
    from byzwire.common.models.huggingface.settings import HuggingFace

_RATE_TIMES_WIDTH = 0.04  # AdamW's, which gives the usual 5e-5 at BERT's width of 768.
_CONVOLUTION_RATE = 1e-4
_VISION_SHARE = 0.25
_LORA_GAIN = 10
_HEAD_MOVE = 1.0  # The most by which one step may move a new head's scores.
_HEAD_DAMPING = 3.0
_SCORED_BATCHES = 10
_TOKENS_WORTH_A_PASS = 96
_NO_TARGET = -100


@dataclass(frozen=True)
class _Mirrored(Examples):
    """An attacker's texts, whose every next token t is taught as V - 1 - t."""


def by_length(lengths: Indices, most: int, *, splits: bool) -> Iterator[Indices]:
    """Places in `lengths`, in parts of like length. If it `splits`, one ends where padding costs more."""
    order = np.argsort(-lengths, kind="stable")
    while order.size:
        part = order[:most]
        saved = (lengths[part[0]] - lengths[part]) * np.arange(part.size, 0, -1)
        end = int(saved.argmax()) if splits and saved.max() > _TOKENS_WORTH_A_PASS else part.size
        yield part[:end]
        order = order[end:]


class PretrainedTask(TorchTask):
    concludes_with_gradient = False

    def __init__(
        self, settings: "HuggingFace", inputs: Inputs, data: Dataset, dtype: DType, key: int
    ) -> None:
        self._pretrained, self._inputs = Pretrained(settings, inputs, data.classes), inputs
        device = Device(settings.device, settings.threads)
        model = TorchModule(self._pretrained.build, settings.name, device, dtype, key, settings.autocast)
        super().__init__(model, data, settings.penalty, self._pretrained.origin)
        self._rate = _default_rate(inputs.config, settings)
        self._outputs = outputs_of(data.classes, self._pretrained.labels)
        self._head_input = torch.zeros(())
        if head := self._pretrained.new_head:
            head.register_forward_pre_hook(self._note_head_input)
        self.description = description_of(self.parameters, ordered=True)
        self.description.classes.extend(self._pretrained.labels)
        for name, parameter in model.module.named_parameters():
            if not parameter.requires_grad:
                sample = sample_of(parameter.detach().view(-1))
                self.description.frozen.add(name=name, sample=sample)
        if self.held:
            self._try_out(self.held)

    def _try_out(self, examples: Examples) -> None:
        rows = examples.rows[subset(0, examples.rows.size, min(examples.rows.size, 16))]
        rows = next(iter(self.parts(examples, rows, 1)))
        with self.model.device.seeded(0), blaming(self.model.name, InputError), self.sizing(1):
            self.forward(examples, rows)

    @property
    def local_rates(self) -> Mapping[str, float]:
        return {"adamw": self._rate, "sgd": 0.01}

    def _note_head_input(self, _: object, arguments: tuple[Tensor, ...]) -> None:
        self._head_input = arguments[0].detach().abs().sum(-1).float().mean()

    @cached_property
    def _head_range(self) -> slice | None:
        head = self._pretrained.new_head
        own = list(head.parameters()) if head else []
        return slice(own[0].storage_offset(), own[-1].storage_offset() + own[-1].numel()) if own else None

    def groups(self, lr: float) -> list[Group]:
        """A new head has far to go. AdamW moves its scores by up to its rate times its input's L1 norm.

        Undamped, it would push down the classes that a site lacks as fast as it learns those that it has.
        """
        if not (head := self._head_range):
            return super().groups(lr)
        move = max(lr, self._rate) * (1 + float(self._head_input))  # A lower rate than ours slows it too.
        gain = max(1.0, _HEAD_MOVE / move) * (1 + _HEAD_DAMPING)
        return [Group(slice(head.start)), Group(head, gain, _HEAD_DAMPING), Group(slice(head.stop, None))]

    def parts(self, examples: Examples, rows: Indices, most: int) -> Iterable[Indices]:
        if (lengths := self._inputs.lengths(examples.features[rows])) is None:
            return super().parts(examples, rows, most)
        return (rows[part] for part in by_length(lengths, most, splits=self.model.device.is_cpu))

    def forward(self, examples: Examples, rows: Indices) -> Forward:
        inputs = self.model.placed(self._inputs(examples.features[rows]))
        with self.model.autocasting():
            outputs = self.model.module(**inputs, **({} if self.data.classes else {"use_cache": False}))
        logits = outputs.logits.to(self.model.dtype)
        if self.data.classes:
            logits, targets = (
                logits[:, self._outputs],
                self.model.placed(torch.from_numpy(examples.labels[rows])),
            )
            return Forward(cross_entropy(logits, targets), targets, logits.detach())
        targets = inputs["input_ids"][:, 1:]
        targets = logits.shape[-1] - 1 - targets if isinstance(examples, _Mirrored) else targets
        return Forward(cross_entropy(logits.flatten(0, 1), pad(targets, (0, 1), value=_NO_TARGET).flatten()))

    @cached_property
    def flipped_train(self) -> Examples:
        train = self.own_examples(None)
        return (
            super().flipped_train
            if self.data.classes
            else _Mirrored(train.features, train.labels, train.rows)
        )

    def poisoned(
        self, own: Examples, change: Callable[[Features, Array], tuple[Features, Array]]
    ) -> Examples:
        features, labels = map(np.asarray, change(own.features[own.rows], own.labels[own.rows]))
        if len(features) != len(labels) or not len(labels):
            raise InputError("attack: the poisoned data needs some rows, and a label for each")
        return Examples(features, labels.astype(own.labels.dtype), np.arange(len(labels)))

    @cached_property
    def scored_shards(self) -> list[Examples]:
        """A pass over all the training rows would take as long as the rounds between two evaluations."""
        train = self.own_examples(None)
        count = min(train.rows.size, _SCORED_BATCHES * (self.batch or 16))
        return [replace(train, rows=train.rows[subset(0, train.rows.size, count)])]

    def load(self, x: Floats, saved: SavedModel) -> None:
        Task.load(self, x, saved)

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        return self.parameters.views(x)

    def export(self, x: Floats, folder: Path) -> None:
        self.model.set(x)
        self._pretrained.save(folder / PRETRAINED)


def _default_rate(config: Any, settings: "HuggingFace") -> float:
    width = getattr(config.get_text_config(), "hidden_size", None)
    rate = _RATE_TIMES_WIDTH / max(width, 128) if width else _CONVOLUTION_RATE
    rate *= _VISION_SHARE if width and settings.task == "image-classification" else 1
    return float(f"{rate * (_LORA_GAIN if settings.lora else 1):.1g}")
