"""For each task, how its files are read and how rows become a model's inputs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import transformers
from torch import Tensor

from byzwire.common.data import images, texts
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.huggingface import hub
from byzwire.common.numerics import Array, Indices

if TYPE_CHECKING:
    from byzwire.common.models.huggingface.settings import HuggingFace

_LONGEST_TEXT = 512
_BLOCK = 256
_CHARACTERS_A_TOKEN = 64  # More than any text has, so a cut there costs no token and bounds the work.
_PIECE = 1 << 16
_WORD_END = re.compile(r"(?<=\S)\s")


class Inputs(ABC):
    KIND: str  # The class of transformers that loads the model.

    def __init__(self, settings: "HuggingFace", name: str) -> None:
        self.folder = hub.folder_of(name)
        with hub.quietly(name):
            has_config = (self.folder / "config.json").exists() or name == settings.name
            base = self.folder if has_config else hub.folder_of(settings.name)  # An adapter has none.
            self.config = hub.config_in(base, name)
            self.kind = getattr(transformers, self.KIND)
            if type(self.config) not in self.kind._model_mapping:
                raise InputError(
                    f'model.task: a {self.config.model_type} model is not for "{settings.task}"; '
                    'the tasks are "classification" of texts, "causal-lm" and "image-classification"'
                )
            self.processor = self._processor(settings, name)

    @abstractmethod
    def _processor(self, settings: "HuggingFace", name: str) -> Any: ...

    @abstractmethod
    def read(self, path: str, section: DataSection, *, labelled: bool = True) -> Source: ...

    @abstractmethod
    def given(self, rows: Any) -> Source:
        """Rows from a user's program."""

    @abstractmethod
    def __call__(self, rows: Array) -> dict[str, Tensor]:
        """The keywords of the model's `forward`."""

    def lengths(self, rows: Array) -> Indices | None:
        """The tokens in each row, where rows differ in that."""
        return None

    def vocabulary(self) -> list[tuple[str, int]]:
        return []


class _Tokens(Inputs):
    def _processor(self, settings: "HuggingFace", name: str) -> Any:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"model.name: {name} has no tokenizer; save that into the folder too")
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None) or -1
        if tokenizer.model_max_length > positions > 8:  # RoBERTa's 514 positions are for 512 tokens.
            positions -= positions % 8
        most = min(tokenizer.model_max_length, positions if positions > 0 else 1 << 20)
        if settings.length and settings.length > most:
            raise InputError(f"model.length: {name} takes at most {most:,} tokens")
        self.length = settings.length or min(most, _BLOCK if settings.task == "causal-lm" else _LONGEST_TEXT)
        return tokenizer

    def vocabulary(self) -> list[tuple[str, int]]:
        return sorted(self.processor.get_vocab().items())

    def given(self, rows: Any) -> Source:
        table = np.array(list(rows), object)
        if (
            not table.size
            or table.shape[1:] not in ((), (1,), (2,))
            or not all(isinstance(t, str) for t in table.flat)
        ):
            raise InputError("the rows: give a list of texts, or of pairs of them")
        return Source("the rows", table.reshape(len(table), -1), None, items="texts")


class Texts(_Tokens):
    KIND = "AutoModelForSequenceClassification"

    def _processor(self, settings: "HuggingFace", name: str) -> Any:
        """It is saved with the model, so that others cut and pad a text in the same way."""
        tokenizer = super()._processor(settings, name)
        tokenizer.model_max_length = self.length
        if getattr(self.config, "summary_type", None) != "last":  # Padding on the left would shift positions.
            tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        self.config.pad_token_id = self.config.get_text_config().pad_token_id = tokenizer.pad_token_id
        return tokenizer

    def read(self, path: str, section: DataSection, *, labelled: bool = True) -> Source:
        return texts.read(path, section, labelled=labelled)

    def _encode(self, rows: Array, **options: Any) -> Any:
        longest = self.length * _CHARACTERS_A_TOKEN
        columns = ([text[:longest] or " " for text in column] for column in rows.reshape(len(rows), -1).T)
        return self.processor(*columns, truncation=True, **options)

    def __call__(self, rows: Array) -> dict[str, Tensor]:
        return dict(self._encode(rows, padding=True, return_tensors="pt"))

    def lengths(self, rows: Array) -> Indices:
        parts = (rows[start : start + 1024] for start in range(0, len(rows), 1024))
        return np.array([len(ids) for part in parts for ids in self._encode(part)["input_ids"]])


class Blocks(_Tokens):
    """All the texts end to end, with the end-of-text token between them, cut into rows of one length."""

    KIND = "AutoModelForCausalLM"

    def read(self, path: str, section: DataSection, *, labelled: bool = True) -> Source:
        if not labelled:
            return texts.read(path, section, labelled=False)
        parts, end = list[Array](), self.processor.eos_token_id
        for document in filter(str.strip, texts.documents(path, section)):
            parts += [np.array([end], np.int32)] if parts and end is not None else []
            parts += [self._ids(piece, first=not n) for n, piece in enumerate(_pieces(document))]
        ids = np.concatenate([np.zeros(0, np.int32), *parts])
        if (count := ids.size // self.length) < 1:
            raise InputError(
                f"{path}: its {ids.size} tokens do not fill one row of model.length = {self.length}"
            )
        rows = ids[: count * self.length].reshape(count, self.length)
        return Source(path, rows, np.zeros(count), items="tokens", has_classes=False)

    def _ids(self, text: str, *, first: bool) -> Array:
        return np.array(self.processor(text, add_special_tokens=first, verbose=False)["input_ids"], np.int32)

    def __call__(self, rows: Array) -> dict[str, Tensor]:
        return {"input_ids": torch.from_numpy(rows.astype(np.int64))}


def _pieces(document: str) -> Iterator[str]:
    """A tokenizer takes many times the memory of its text. A cut at the end of a word changes no token."""
    start = 0
    while start < len(document):
        found = _WORD_END.search(document, start + _PIECE, start + 2 * _PIECE)
        end = found.start() if found else start + 2 * _PIECE
        yield document[start:end]
        start = end


class Images(Inputs):
    KIND = "AutoModelForImageClassification"

    def _processor(self, settings: "HuggingFace", name: str) -> Any:
        if not any(
            (Path(self.folder) / f"{kind}_config.json").exists() for kind in ("preprocessor", "processor")
        ):
            raise InputError(
                f"model.name: {name} has no preprocessor_config.json, which says how to scale images"
            )
        return transformers.AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)

    def read(self, path: str, section: DataSection, *, labelled: bool = True) -> Source:
        return images.read(path, section, labelled=labelled)

    def given(self, rows: Any) -> Source:
        if not isinstance(rows, Iterable) or (
            isinstance(rows, np.ndarray) and rows.shape[2:] in ((), (3,), (4,))
        ):
            raise InputError("the rows: give a list of images, even of one")
        return Source("the rows", np.fromiter(rows, object), None, items="images")

    def __call__(self, rows: Array) -> dict[str, Tensor]:
        return dict(self.processor([images.picture(row) for row in rows], return_tensors="pt"))


def inputs_for(settings: "HuggingFace", name: str) -> Inputs:
    kinds: dict[str, Any] = {"classification": Texts, "causal-lm": Blocks, "image-classification": Images}
    found: Inputs = kinds[settings.task](settings, name)
    return found
