"""From a name in an experiment file to a component: a built-in one, or a user's own from `file.py:Name`."""

from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import BeforeValidator, ConfigDict, ValidationInfo, model_validator

from byzwire.common.components import user_code
from byzwire.common.components.section import BadKeyError, Section, choices, locate_setting, name_spelling


class Component(Section):
    """A section that is chosen by name and carries its own behaviour. Its fields are its settings."""

    TAG: ClassVar[str] = "name"

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if not cls.__module__.startswith("byzwire."):  # So that a fault shows at its line in a user's file.
            cls.model_rebuild(force=True, raise_errors=False)
            if upper := [key for key in cls.model_fields if key != key.lower()]:
                raise TypeError(f"write the setting {upper[0]} in lower case, as all keys are read")

    @property
    def title(self) -> str:
        return user_code.short(getattr(self, self.TAG))

    @property
    def reference(self) -> str:
        """`file.py:Name` for a user's own, and empty for a built-in."""
        return str(getattr(self, self.TAG)) if user_code.split(self.title) else ""


class UserFunction(Component):
    """A user's function in the place of a component. The table's other keys are its keywords."""

    ARGUMENTS: ClassVar[tuple[str, ...]] = ()

    model_config = ConfigDict(extra="allow")

    name: str

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        if self.ARGUMENTS and isinstance(self._function, type):
            raise ValueError(f"{self.title} is a class, so derive it from byzwire.Rule, Stage or Attack")
        for key in type(self).model_fields.keys() - {"name"}:
            if user_code.takes(self._function, key):
                raise ValueError(f"every method has the key `{key}`, so {self.title} cannot take it too")
        user_code.require_signature(self.name, self._function, self.ARGUMENTS, self._keywords(None))
        return self

    @cached_property
    def _function(self) -> Any:
        return user_code.load(self.name)

    @cached_property
    def takes_context(self) -> bool:
        return user_code.takes(self._function, "context") and "context" not in (self.model_extra or {})

    def _keywords(self, context: object) -> dict[str, Any]:
        return (self.model_extra or {}) | ({"context": context} if self.takes_context else {})

    def call(self, *arguments: Any, context: object = None) -> Any:
        return self._function(*arguments, **self._keywords(context))


Kind = TypeVar("Kind", bound=Component)


class Registry(Generic[Kind]):
    """All the components of one kind. `custom` is the base of users' classes, and their functions' class."""

    def __init__(
        self,
        noun: str,
        *members: type[Kind],
        default: str | None = None,
        custom: tuple[type, type[Kind]] | None = None,
    ) -> None:
        self._noun, self._default, self._custom = noun, default, custom
        self._tag = members[0].TAG
        self.members = {member.model_fields[self._tag].default: member for member in members}
        # pydantic passes `info`, which knows the file's folder, only to a function that requires it.
        self.validator = BeforeValidator(lambda value, info: self.parse(value, info))

    def parse(self, value: Any, info: ValidationInfo | None = None) -> Kind:
        """Build a component from its name, or from a table that holds its name and options."""
        table = {self._tag: value} if isinstance(value, str) else value
        if not isinstance(table, dict):
            raise ValueError(f"give a name, or a table with `{self._tag}`")
        name = table.get(self._tag, self._default)
        if self._custom and user_code.split(name):
            name = locate_setting(str(name), info)
            kind = self._users_class(name, *self._custom)
        elif name is None:
            raise BadKeyError(self._tag, f"missing; use one of {', '.join(self.members)}")
        elif isinstance(name := name_spelling(name), str) and name in self.members:
            kind = self.members[name]
        else:
            problem = f"there is no {self._noun} called {name!r}; {choices(str(name), self.members)}"
            raise ValueError(problem) if isinstance(value, str) else BadKeyError(self._tag, problem)
        return kind.model_validate({**table, self._tag: name}, context=info.context if info else None)

    def _users_class(self, reference: str, base: type, for_function: type[Kind]) -> type[Kind]:
        found, title = user_code.load(reference), user_code.short(reference)
        if not (isinstance(found, type) and issubclass(found, Component)):
            return for_function
        if not issubclass(found, base):
            raise ValueError(f"{title} is no {self._noun}: it derives from {found.__bases__[0].__name__}")
        if missing := sorted(found.__abstractmethods__):
            raise ValueError(f"{title} must define {' and '.join(missing)}")
        if found.__init__ is not Component.__init__:
            raise ValueError(f"{title} needs no __init__ or @dataclass; write `rate: float = 0.1`")
        return cast(type[Kind], found)
