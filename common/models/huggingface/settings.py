"""The settings of a pretrained model, and the defaults that it gives the rest of an experiment."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from byzwire.common.components import BadKeyError, FilePath, derived, setting, user_code
from byzwire.common.components.section import locate_setting, name_spelling
from byzwire.common.data import builtin
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.base import Task
from byzwire.common.models.custom import OnDevice
from byzwire.common.numerics import DType

if TYPE_CHECKING:
    from byzwire.common.models.huggingface.inputs import Inputs

_PIPELINE_NAMES = {"text-classification": "classification", "text-generation": "causal-lm"}


def _task_spelling(task: Any) -> Any:
    return _PIPELINE_NAMES.get(str(name_spelling(task)), name_spelling(task))


class HuggingFace(OnDevice):
    EVALUATIONS = 5
    TAKES_SITES = True

    kind: str = "huggingface"
    name: str = setting(..., "The model's name on the hub, or a folder that `save_pretrained` wrote.")
    task: Annotated[
        Literal["classification", "causal-lm", "image-classification"], BeforeValidator(_task_spelling)
    ] = setting("classification", "What it learns.")
    lora: int | None = setting(
        None, "The rank of a LoRA adapter. None: all the weights are trained.", ge=1, le=4096
    )
    lora_targets: list[str] | None = setting(
        None, "The layers that get an adapter; else all the linear ones."
    )
    length: int | None = setting(
        None, "The tokens in a row; else 256 for `causal-lm`, and up to 512 of each text.", ge=2, le=1 << 20
    )
    regularizer: Literal["none"] = "none"
    init: FilePath | None = setting(None, "An earlier run's `model.safetensors`, to go on from.")
    threads: int = derived("Runs repeat bit for bit only with the same number; by the cores.", ge=1, le=1024)

    @field_validator("name")
    @classmethod
    def _locate_a_folder(cls, name: str, info: ValidationInfo) -> str:
        return located if Path(located := locate_setting(name, info)).is_dir() else name

    @model_validator(mode="after")
    def _targets_need_a_rank(self) -> Self:
        if self.lora_targets is not None and not self.lora:
            raise BadKeyError("lora_targets", "give the adapter's rank too, such as lora = 8")
        return self

    @classmethod
    def defaults(cls, table: Mapping[str, Any]) -> dict[str, Any]:
        batch = 4 if _task_spelling(table.get("task")) == "causal-lm" else 16
        method = {
            "name": "byz-diloco",
            "batch": batch,
            "schedule": {"name": "linear", "warmup": 1, "final": 0.1},
        }
        return {"rounds": 15, "join_timeout": 600.0, "method": method}

    @property
    def needs_classes(self) -> bool:
        return self.task != "causal-lm"

    def needs_width(self, path: str | None) -> bool:
        return False

    def require_extra(self) -> None:
        if not all(map(find_spec, ("torch", "transformers", "peft"))):
            raise InputError('model.kind: "huggingface" needs byzwire\'s extra, [huggingface]; install that')

    def inputs(self, name: str | None = None) -> "Inputs":
        """With the tokenizer or the image processor of `name`, or else of its own."""
        self.require_extra()
        from byzwire.common.models.huggingface.inputs import inputs_for

        return inputs_for(self, name or self.name)

    def read(self, path: str, section: DataSection, dtype: DType, role: str) -> Source:
        if user_code.split(path) or path.startswith(builtin.PREFIX):
            raise InputError(f'{path}: a pretrained model reads files of texts or images; see kind = "torch"')
        if section.regression:
            raise InputError("data.regression: a pretrained model learns classes, or the next token")
        return self.inputs().read(path, section)

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        assert data is not None
        inputs = self.inputs()
        from byzwire.common.models.huggingface.task import PretrainedTask

        return PretrainedTask(self, inputs, data, dtype, key)
