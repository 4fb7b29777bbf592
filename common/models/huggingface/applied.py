"""A run's `model/`, loaded to predict with."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from byzwire.common.data.section import Label
from byzwire.common.errors import InputError
from byzwire.common.models.huggingface import hub
from byzwire.common.models.huggingface.pretrained import LABELS, outputs_of
from byzwire.common.models.huggingface.settings import HuggingFace
from byzwire.common.models.huggingface.task import by_length
from byzwire.common.models.pytorch.device import Device
from byzwire.common.numerics import Array, Floats

_NEW_TOKENS = 32


class Applied:
    def __init__(self, settings: HuggingFace, folder: Path, classes: Sequence[Label], batch: int) -> None:
        self.inputs, self._batch = settings.inputs(str(folder.resolve())), batch
        self._device, config = Device(settings.device, settings.threads), self.inputs.config
        name = settings.name if settings.lora else str(folder.resolve())
        base = hub.folder_of(name)
        with hub.quietly(name), self._device.seeded(0):
            if classes and settings.lora:
                config.id2label = dict(enumerate(json.loads((folder / LABELS).read_text("utf-8"))))
            self._outputs = outputs_of(classes, [label for _, label in sorted(config.id2label.items())])
            self._model: Any = hub.weights_in(base, name, self.inputs.kind, config, torch.float32)[0]
            if settings.lora:
                self._model = _with_adapter(self._model, folder)
        self._device.open()
        self._model.to(self._device.now).eval()

    def scores(self, rows: Array) -> Floats:
        lengths = self.inputs.lengths(rows)
        parts = list(
            by_length(np.zeros(len(rows), int) if lengths is None else lengths, self._batch, splits=False)
        )
        with self._device.seeded(0), torch.no_grad():
            batches = (self._device.placed(self.inputs(rows[part]), torch.float32) for part in parts)
            logits = torch.cat([self._model(**batch).logits.cpu() for batch in batches])
        return logits.numpy()[np.concatenate(parts).argsort()][:, self._outputs]

    def continuations(self, rows: Array) -> list[str]:
        """The likeliest next tokens of each text."""
        tokenizer, found = self.inputs.processor, []
        room = getattr(self.inputs.config.get_text_config(), "max_position_embeddings", 1 << 20)
        new = min(_NEW_TOKENS, room // 2)
        with hub.quietly("the model"), self._device.seeded(0):
            for row in rows:
                ids = tokenizer("\n".join(row) or " ", return_tensors="pt")["input_ids"][:, new - room :]
                options = {"attention_mask": torch.ones_like(ids).to(self._device.now), "do_sample": False}
                whole = self._model.generate(
                    input_ids=ids.to(self._device.now), max_new_tokens=new, **options
                )
                found.append(tokenizer.decode(whole[0, ids.shape[1] :], skip_special_tokens=True))
        return found


def _with_adapter(model: Any, folder: Path) -> Any:
    from peft import LoraConfig, PeftModel

    if not (folder / "adapter_model.safetensors").is_file():  # peft would try a pickle.
        raise InputError(f"{folder} holds no adapter_model.safetensors")
    # Only plain values, since an adapter's other settings may name a module to import.
    stored = LoraConfig.from_json_file(str(folder / "adapter_config.json"))
    kept = ("task_type", "r", "lora_alpha", "target_modules", "fan_in_fan_out", "modules_to_save")
    return PeftModel.from_pretrained(
        model, folder, config=LoraConfig(**{key: stored[key] for key in kept}), torch_device="cpu"
    )
