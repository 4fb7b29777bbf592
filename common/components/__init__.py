"""What the parts of an experiment are made of, whether they are built in or a user's own."""

from byzwire.common.components.registry import Component, Registry
from byzwire.common.components.section import AnyCase, BadKeyError, FilePath, Section, derived, setting
from byzwire.common.components.state import State

__all__ = [
    "AnyCase",
    "BadKeyError",
    "Component",
    "FilePath",
    "Registry",
    "Section",
    "State",
    "derived",
    "setting",
]
