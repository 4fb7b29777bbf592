"""The base of every section of an experiment file, and how its settings are declared."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, model_validator
from pydantic.config import ConfigDict


class BadKeyError(ValueError):
    """A fault in one key of the section being read. The loader puts the section's own path before it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def choices(wrong: str, known: Iterable[str]) -> str:
    """The mend for a misspelt word."""
    known = list(known)
    close = get_close_matches(wrong, known, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"


def setting(default: Any, description: str | None = None, **limits: Any) -> Any:
    """A key, with its line of docs/settings.md unless it inherits one. The default `...` requires it."""
    return Field(default, description=description, **limits)


def derived(description: str, **limits: Any) -> Any:
    """A key whose default depends on the rest of the experiment. It is None only until that is resolved."""
    return setting(None, description, **limits)


def name_spelling(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def locate(path: str, folder: Path) -> str:
    """An absolute path, or the name of a built-in data set."""
    if path.lower().startswith("builtin:"):
        return path.lower()
    whole = folder / Path(path).expanduser()
    return str(whole.parent.resolve() / whole.name)  # A link keeps its own name, which tells the format.


def locate_setting(path: str, info: ValidationInfo | None) -> str:
    """Whoever reads a file of settings gives pydantic, as its context, the way to locate the paths in it."""
    return str(info.context(path)) if info and info.context else locate(path, Path.cwd())


AnyCase = BeforeValidator(name_spelling)
FilePath = Annotated[str, AfterValidator(locate_setting)]


class Section(BaseModel):
    """An immutable table of settings that refuses unknown keys and converts no types."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config.get("extra") != "allow":
            for key in table:
                if key not in cls.model_fields:
                    raise BadKeyError(key, f"unknown key; {choices(key, cls.model_fields)}")
        return table

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"settings cannot change, so keep `{name}` in the state, which is checkpointed")

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def filled(self, **defaults: Any) -> Self:
        """With these values for the derived keys that were left out."""
        return self.updated(**{key: value for key, value in defaults.items() if getattr(self, key) is None})

    def as_table(self, *, given_only: bool = False) -> dict[str, Any]:
        """Plain values, from which the loader makes an equal section."""

        def as_value(value: Any) -> Any:
            if isinstance(value, list):
                return [as_value(item) for item in value]
            return value.as_table(given_only=given_only) if isinstance(value, Section) else value

        keys = [key for key in type(self).model_fields if not given_only or key in self.model_fields_set]
        values = {key: getattr(self, key) for key in keys} | (self.model_extra or {})
        return {key: as_value(value) for key, value in values.items() if value is not None}
