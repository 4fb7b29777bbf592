"""Getting a model's files, and reading them so that none of them is run or unpickled."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from transformers import AutoConfig
from transformers.utils import logging

from byzwire.common.errors import InputError

_WANTED = ["*.json", "*.txt", "*.model", "*.jinja", "*.codes", "model*.safetensors"]
_LIMIT = 300


def folder_of(name: str) -> Path:
    return Path(name) if Path(name).is_absolute() and Path(name).is_dir() else _download(name)


@cache
def _download(name: str) -> Path:
    """Into the hub's own cache, which also serves where there is no network."""
    try:
        with nullcontext() if sys.stderr.isatty() else _no_bars():
            return Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=["*/*"]))
    except GatedRepoError:
        raise InputError(
            f"model.name: {name} is gated; accept its terms on the hub, and set HF_TOKEN"
        ) from None
    except Exception as error:  # The hub's client raises many kinds, and those of its HTTP library.
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:_LIMIT] if str(error) else ''}"
        raise InputError(f"model.name: {name} is no folder, and the hub does not give it ({cause})") from None


def files_of(folder: Path) -> list[Path]:
    """Those that loading it may need."""
    return sorted({file for pattern in _WANTED for file in folder.glob(pattern) if file.is_file()})


@contextmanager
def _no_bars() -> Iterator[None]:
    """The switch of transformers also sets that of the hub."""
    own_were_on, hubs_were_off = logging.is_progress_bar_enabled(), are_progress_bars_disabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if own_were_on:
            logging.enable_progress_bar()
        if hubs_were_off:
            disable_progress_bars()


@contextmanager
def quietly(name: str) -> Iterator[None]:
    """Keep the library's reports and progress bars out of the log, and make its errors one line."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Some layers would fetch compiled code from the hub.
    try:
        with _no_bars():
            yield
    except InputError:
        raise
    except Exception as error:
        text = " ".join(str(error).split())
        if "trust_remote_code" in text:
            raise InputError(f"model.name: {name} needs code of its own, which byzwire never runs") from None
        raise InputError(f"model.name: {name}: {type(error).__name__}: {text[:_LIMIT]}") from error
    finally:
        logging.set_verbosity(level)


def config_in(folder: Path, name: str) -> Any:
    """Call it `quietly`."""
    if not (folder / "config.json").is_file():
        mend = "for an adapter, name its base model" if (folder / "adapter_config.json").exists() else ""
        raise InputError(
            f"model.name: {name} has no config.json; {mend or 'give what save_pretrained wrote'}"
        )
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if getattr(config, "quantization_config", None) or getattr(config, "transformers_weights", None):
        raise InputError(f"model.name: {name} is quantised, or names a file of weights; use the plain model")
    config._attn_implementation = config._experts_implementation = None  # They may name code on the hub.
    return config


def weights_in(folder: Path, name: str, kind: Any, config: Any, dtype: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the tensors that its files lack. Call it `quietly`."""
    if not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"model.name: {name} has no model.safetensors, and a pickle could run code; "
            "if you trust it, load it yourself and call save_pretrained"
        )
    options = {"use_safetensors": True, "trust_remote_code": False, "ignore_mismatched_sizes": True}
    model, report = kind.from_pretrained(
        folder, config=config, dtype=dtype, output_loading_info=True, **options
    )
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
