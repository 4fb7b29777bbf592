"""Attacks, as settings of the ordinary worker."""

from byzwire.common.component import Table
from byzwire.worker.attacks.base import Attack
from byzwire.worker.attacks.flips import BitFlip, LabelFlip
from byzwire.worker.attacks.noise import Gaussian
from byzwire.worker.attacks.omniscient import Alie, CustomAttack, Ipm, Mimic, MinMax, MinSum
from byzwire.worker.attacks.protocol import Flood, Huge, Malformed, NotANumber, Replay, Stall

ATTACKS: Table[Attack] = Table(
    "attack",
    *(BitFlip, LabelFlip, Alie, Ipm, Mimic, MinMax, MinSum, Gaussian),
    *(NotANumber, Huge, Malformed, Replay, Stall, Flood),
    custom=CustomAttack,
)
