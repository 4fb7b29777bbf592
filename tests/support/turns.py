"""What an omniscient attack needs to find its goal, from honest rows that are simply given."""

from types import SimpleNamespace

from byzwire.common.components import State
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.worker.attacks.base import Turn
from byzwire.worker.attacks.honest_view import HonestView


def turn_with(rows, plan):
    view = HonestView([SimpleNamespace(own=State(g=row)) for row in rows])
    return Turn(Broadcast(0, None), None, plan, view, State())
