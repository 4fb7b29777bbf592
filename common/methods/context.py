"""What the server's and the workers' ends of a method share."""

from dataclasses import dataclass

from byzwire.common.compression.codec import Codec
from byzwire.common.methods.schedules import Schedule
from byzwire.common.numerics import ParameterSpec, Streams


@dataclass
class Context:
    """Only the schedule's span ever changes: a worker takes the server's."""

    parameters: ParameterSpec
    width: int  # The length of a row.
    step: float
    schedule: Schedule
    weight_decay: float
    uplink: Codec
    downlink: Codec
    streams: Streams
    packs_rows: bool  # The server keeps the messages as they came, and no matrix of floats.

    def step_at(self, round: int) -> float:
        return self.step * self.schedule(round)
