"""A model as a safetensors file, with all that is needed to apply it to raw data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from byzwire.common.data.dataset import Dataset
from byzwire.common.data.layout import Layout
from byzwire.common.data.scaling import Scaling
from byzwire.common.errors import InputError
from byzwire.common.numerics import Array, Floats
from byzwire.common.storage import versions

if TYPE_CHECKING:
    from byzwire.common.models.base import Model

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # With that import, NumPy and safetensors know the type.
_PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")


def _brief(values: Floats) -> Any:
    return values[0].item() if (values == values[0]).all() else values.tolist()


def save_model(path: Path, model: "Model", tensors: Mapping[str, Array], data: Dataset | None) -> None:
    """With one key of metadata, since safetensors writes several in no fixed order."""
    facts: dict[str, Any] = {"format": versions.MODEL, "kind": model.kind}
    if data:
        facts["classes"] = data.classes
    if data and data.layout:
        facts |= {key: getattr(data.layout, key) for key in ("zero_based", "shape", "columns")}
    scaling = {"center": data.scaling.center, "scale": data.scaling.scale} if data and data.scaling else {}
    if model.SCALING_IN_METADATA:
        facts, scaling = facts | {name: _brief(values) for name, values in scaling.items()}, {}
    save_file({**tensors, **scaling}, path, {"byzwire": json.dumps(facts)})


@dataclass(frozen=True)
class SavedModel:
    path: str
    tensors: dict[str, Array]
    facts: dict[str, Any]  # Empty if another program wrote the file.

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                facts = json.loads((file.metadata() or {}).get("byzwire", "{}"))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, TypeError, ValueError) as error:
            if Path(path).suffix.lower() in _PICKLE_SUFFIXES and isinstance(error, SafetensorError):
                mend = "save it as safetensors, by safetensors.torch.save_file(module.state_dict(), path)"
                raise InputError(
                    f"{path} is a pickle, which could run code and is not read; {mend}"
                ) from None
            raise InputError(f"{path} is not a saved model: {error}") from None
        versions.require_known(path, facts.get("format", 0), versions.MODEL)
        return cls(path, tensors, facts)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Array:
        if name not in self.tensors or self.tensors[name].shape != shape:
            found = f"shape {self.tensors[name].shape}" if name in self.tensors else "none"
            raise InputError(f"the model needs `{name}` of shape {shape}; {self.path} has {found}")
        return self.tensors[name]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(self.facts.get("shape") or self.tensors["weight"].shape[-1:])

    @property
    def layout(self) -> Layout | None:
        """None if the model did not train on a file."""
        if "zero_based" not in self.facts:
            return None
        return Layout(self.row_shape, self.facts["zero_based"], self.facts.get("columns"))

    @property
    def scaling(self) -> Scaling | None:
        if self.facts.get("kind") != "torch":
            tensors = self.tensors
            return Scaling(tensors["center"], tensors["scale"]) if "center" in tensors else None
        if "center" not in self.facts or not self.layout:
            return None
        width = self.layout.width
        return Scaling(np.full(width, self.facts["center"]), np.full(width, self.facts["scale"]))
