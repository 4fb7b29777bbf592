"""Attacks, as settings of the ordinary worker."""

from byzwire.common.component import Table
from byzwire.worker.attacks.base import Attack
from byzwire.worker.attacks.flips import BitFlip, LabelFlip
from byzwire.worker.attacks.omniscient import Alie, Ipm
from byzwire.worker.attacks.protocol import Flood, Huge, Malformed, NotANumber, Replay, Stall

ATTACKS: Table[Attack] = Table(
    "attack", BitFlip, LabelFlip, Alie, Ipm, NotANumber, Huge, Malformed, Replay, Stall, Flood
)
