"""What the parts of an experiment are made of, whether they are built in or a user's own."""

from byzwire.common.components.registry import Component, Registry, UserFunction
from byzwire.common.components.section import AnyCase, BadKeyError, FilePath, Section, derived, setting
from byzwire.common.components.state import State, copy_of, in_place
from byzwire.common.components.user_code import as_vector, blaming
