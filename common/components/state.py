"""Where all that changes during a run is kept, so that a checkpoint needs no code for each method or rule."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from byzwire.common.numerics import Array


class State:
    """Arrays and numbers, as attributes. Whatever is put here is saved in checkpoints and comes back.

    The arrays that it is made with keep their memory: assigning to one of them fills it. No two attributes
    share memory, so `state.before = state.x` keeps a copy.
    """

    __slots__ = ("__dict__", "_in_place")

    def __init__(self, **in_place: Array) -> None:
        object.__setattr__(self, "_in_place", in_place)
        vars(self).update(in_place)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._in_place:
            self._in_place[name][...] = value
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            held = self.__dict__
            if value is not held.get(name):
                is_shared = value.base is not None or id(value) in map(id, held.values())
                held[name] = value.copy() if is_shared else value
        elif isinstance(value, int | float | np.number | np.bool_):
            vars(self)[name] = value
        else:
            raise TypeError(f"state.{name} must be a number or an array of them, not {type(value).__name__}")

    def get(self, name: str, default: Any = None) -> Any:
        """That attribute, or `default` if it has not been set yet."""
        return vars(self).get(name, default)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def in_place(state: State) -> dict[str, Array]:
    """The arrays that `state` was made with."""
    return dict(state._in_place)


def copy_of(state: State) -> State:
    copied = State()
    vars(copied).update(deepcopy(vars(state)))
    return copied
