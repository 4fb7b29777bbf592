"""An experiment file as users write it: the honest settings, and who attacks."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from byzwire.common.aggregation.chain import MAX_ROWS
from byzwire.common.components import BadKeyError, Section, setting, user_code
from byzwire.common.config.reading import Description, overridden, parse_section
from byzwire.common.config.schema import Listed, Settings
from byzwire.common.errors import InputError
from byzwire.worker.attacks import ATTACKS
from byzwire.worker.attacks.base import BaseAttack


class Attackers(Section):
    count: int = setting(1, "The attackers in this group. Attackers take the last ids.", ge=0, le=MAX_ROWS)
    attack: Annotated[BaseAttack, ATTACKS.validator] = setting(..., "What they do.")


class ExperimentSettings(Settings):
    attackers: Annotated[list[Attackers], Listed] = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_is_honest(self) -> Self:
        if self.attackers and self.model.EXTERNAL:
            raise BadKeyError("attackers", "a site chooses that itself, by byzwire.join(..., attack=NAME)")
        if self.honest < 1:
            raise BadKeyError("attackers", f"they take all {self.workers} ids; leave one worker honest")
        return self

    @property
    def honest(self) -> int:
        return self.workers - sum(group.count for group in self.attackers)

    def groups(self) -> list[tuple[range, BaseAttack]]:
        """The ids and the attack of each group of attackers."""
        groups, first = [], self.honest
        for group in self.attackers:
            groups.append((range(first, first + group.count), group.attack))
            first += group.count
        return [group for group in groups if group[0]]


def load(experiment: Description, overrides: Iterable[str] = ()) -> ExperimentSettings:
    """The settings of one run. Paths are relative to the file, or for a dict to the working directory."""
    table = overridden(experiment, overrides)
    user_code.forget()
    if isinstance(experiment, Mapping):
        return validated(table, Path.cwd())
    return validated(table, Path(experiment).parent, f"{experiment}: ")


def validated(table: dict[str, Any], folder: Path, where: str = "") -> ExperimentSettings:
    if "grid" in table:
        raise InputError(f"{where}grid: this is a sweep; use `byzwire sweep`, or drop it by --set grid=")
    return parse_section(ExperimentSettings, table | {"sweep": None}, where, folder)
