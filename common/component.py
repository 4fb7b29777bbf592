"""The bases of every part of an experiment file, and the tables that turn a name into a part."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from byzwire.common import plugins

Value = TypeVar("Value")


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


def settled(value: Value | None) -> Value:
    """A setting that may be left out of a file, but that resolving the experiment has filled in."""
    assert value is not None, "the experiment is not resolved"
    return value


def _spelling(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def locate(path: str, folder: Path) -> str:
    """An absolute path, or the name of a built-in data set."""
    if path.lower().startswith("builtin:"):
        return path.lower()
    whole = folder / Path(path).expanduser()
    return str(whole.parent.resolve() / whole.name)  # A link keeps its own name, which tells the format.


def _locate(path: str, info: ValidationInfo) -> str:
    return str((info.context or {}).get("locate", partial(locate, folder=Path.cwd()))(path))


AnyCase = BeforeValidator(_spelling)
FilePath = Annotated[str, AfterValidator(_locate)]


class Section(BaseModel):
    """An immutable table of settings that refuses unknown keys and converts no types."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in table if cls.model_config.get("extra") != "allow" else ():
                if key not in cls.model_fields:
                    raise BadKeyError(key, f"unknown key; {choices(key, cls.model_fields)}")
        return table

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Component(Section):
    """A section that is chosen by name and carries its own behaviour."""

    TAG: ClassVar[str] = "name"

    @property
    def title(self) -> str:
        return str(getattr(self, self.TAG))


class Plugin(Component):
    """A component that is a user's own code. Its other keys are passed to that code as keywords."""

    ARGUMENTS: ClassVar[str]

    model_config = ConfigDict(extra="allow")

    name: FilePath

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        plugins.require_signature(self.name, self.target, self.ARGUMENTS, self.options)
        return self

    @cached_property
    def target(self) -> Any:
        return plugins.load(self.name)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def title(self) -> str:
        return plugins.short(self.name)


Part = TypeVar("Part", bound=Component)


class Table(Generic[Part]):
    """All the components of one kind."""

    def __init__(
        self, noun: str, *members: type[Part], default: str | None = None, custom: type[Part] | None = None
    ) -> None:
        self._custom = custom
        self._noun = noun
        self._default = default
        self._tag = members[0].TAG
        self.members = {member.model_fields[self._tag].default: member for member in members}
        # pydantic passes `info`, which knows the file's folder, only to a function that requires it.
        self.validator = BeforeValidator(lambda value, info: self.parse(value, info))

    def parse(self, value: Any, info: ValidationInfo | None = None) -> Part:
        """Build a component from its name, or from a table that holds its name and options."""
        table = {self._tag: value} if isinstance(value, str) else value
        if not isinstance(table, dict):
            raise ValueError(f"give a name, or a table with `{self._tag}`")
        context = info.context if info else None
        if self._custom and plugins.split(table.get(self._tag)):
            return self._custom.model_validate(table, context=context)
        name = _spelling(table.get(self._tag, self._default))
        if name is None:
            raise BadKeyError(self._tag, f"missing; use one of {', '.join(self.members)}")
        if not isinstance(name, str) or name not in self.members:
            problem = f"there is no {self._noun} called {name!r}; {choices(str(name), self.members)}"
            raise ValueError(problem) if isinstance(value, str) else BadKeyError(self._tag, problem)
        return self.members[name].model_validate({**table, self._tag: name}, context=context)
