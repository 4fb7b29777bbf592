"""Attacks, as settings of the ordinary worker."""

from byzwire.common.components import Registry
from byzwire.worker.attacks.base import BaseAttack
from byzwire.worker.attacks.blind import BitFlip, Gaussian, LabelFlip
from byzwire.worker.attacks.custom import Attack, FunctionAttack
from byzwire.worker.attacks.omniscient import Alie, Ipm, Mimic, MinMax, MinSum
from byzwire.worker.attacks.protocol import Flood, Huge, Malformed, NotANumber, Replay, Stall

ATTACKS: Registry[BaseAttack] = Registry(
    "attack",
    *(BitFlip, LabelFlip, Alie, Ipm, Mimic, MinMax, MinSum, Gaussian),
    *(NotANumber, Huge, Malformed, Replay, Stall, Flood),
    custom=(Attack, FunctionAttack),
)
