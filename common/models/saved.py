"""A model as a safetensors file, with all that is needed to apply it to raw data."""

import json
from collections.abc import Mapping

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from byzwire.common.arrays import Array, Floats
from byzwire.common.data.dataset import Dataset
from byzwire.common.errors import InputError
from byzwire.common.models.base import Model, Task

FORMAT = 1


def tensors(task: Task, data: Dataset | None, x: Floats) -> dict[str, Array]:
    scaling = {"center": data.scaling.center, "scale": data.scaling.scale} if data and data.scaling else {}
    return {**task.tensors(x), **scaling}


def metadata(model: Model, data: Dataset | None, zero_based: bool) -> dict[str, str]:
    """One key, since safetensors writes several in no fixed order, and equal models should be equal files."""
    facts = {"classes": data.classes, "zero_based": zero_based} if data else {}
    return {"byzwire": json.dumps({"format": FORMAT, "kind": model.kind, **facts})}


def load_into(x: Floats, path: str, task: Task, data: Dataset | None) -> None:
    """Fill `x` from a saved model of the same shape."""
    try:
        saved = load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"model.init: {path} is not a saved model: {error}") from None
    views = task.tensors(x)
    for name, view in views.items():
        if name not in saved or saved[name].shape != view.shape:
            found = f"shape {saved[name].shape}" if name in saved else "none"
            raise InputError(
                f"model.init: the model needs `{name}` of shape {view.shape}; {path} has {found}"
            )
        view[...] = saved[name]
    if "bias" in saved and "bias" not in views:
        raise InputError(f"model.init: {path} has an intercept; set model.intercept = true")
    _rescale(views, saved, data, path)


def _rescale(views: Mapping[str, Array], saved: Mapping[str, Array], data: Dataset | None, path: str) -> None:
    """Keep the saved model's predictions, though this run may scale the features otherwise."""
    if data is None:
        return
    old_center, old_scale = saved.get("center", np.zeros(data.width)), saved.get("scale", np.ones(data.width))
    center, scale = (data.scaling.center, data.scaling.scale) if data.scaling else (0.0, 1.0)
    if old_center.shape != (data.width,) or old_scale.shape != (data.width,):
        raise InputError(f"model.init: the scaling in {path} is not of {data.width} features")
    shift = (views["weight"] * ((center - old_center) / old_scale)).sum(axis=-1)
    if "bias" in views:
        views["bias"][...] += shift
    elif np.any(shift):
        raise InputError(
            f"model.init: {path} was trained on features centred otherwise, and the model has no intercept "
            "to make up for it; use the same data and data.standardize"
        )
    views["weight"][...] *= scale / old_scale
