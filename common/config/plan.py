"""All that the server's rounds and a worker's protocol need. It holds no data and no model code."""

import math

from byzwire.common.aggregation.chain import Chain
from byzwire.common.components import blaming
from byzwire.common.compression.codec import Codec
from byzwire.common.compression.low_bit import LowBit
from byzwire.common.config import fingerprints
from byzwire.common.config.schema import Settings
from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm
from byzwire.common.methods.context import Context
from byzwire.common.methods.guarded import GuardedServer, GuardedWorker
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Floats, ParameterSpec, Purpose, Streams
from byzwire.common.wire.broadcasts import BroadcastCodec

# Arrays of the model's size, beside the matrices, that a server and a worker hold at their peaks.
_SERVER_VECTORS = 14
_PACKED_SERVER_VECTORS = 6
WORKER_VECTORS = 9


class Plan:
    """`settings` have every default filled in. `digest` stands for the shared training rows."""

    def __init__(self, settings: Settings, parameters: ParameterSpec, digest: str | None = None) -> None:
        self.settings, self.parameters, self.digest = settings, parameters, digest
        self.method = method = settings.method
        self.chain, self.tolerate = Chain(settings.defense.chain), settings.defense.tolerate
        self.streams = streams = Streams.from_seed(settings.seed)
        width = method.width(parameters.trained)
        uplink = Codec(method.uplink, width, parameters, streams, Purpose.UPLINK)
        downlink = Codec(method.downlink, width, parameters, streams, Purpose.DOWNLINK)
        step = float(method.step), method.schedule, method.weight_decay
        packs = method.LOCAL_STEPS and isinstance(method.uplink, LowBit) and not settings.defense.accept_dense
        self.context = Context(parameters, width, *step, uplink, downlink, streams, packs)
        self.blaming = blaming(method.reference)  # For all that runs the method's parts.
        self.broadcasts = BroadcastCodec(downlink, parameters.size)
        self.marks = {"model.pretrained": f"(digest {parameters.origin})"} if parameters.origin else {}
        if settings.model.TAKES_SITES:  # Its settings do not say what its tensors are.
            self.marks["model.tensors"] = fingerprints.of_tensors(parameters)
        self.fingerprint = fingerprints.of_run(settings.as_table(), digest) | self.marks
        self.handshake = fingerprints.of_handshake(
            self.fingerprint,
            parameters.size,
            settings.workers - settings.honest,
            local_steps=method.LOCAL_STEPS,
        )

    def server_algorithm(self, x: Floats, secret: Streams) -> ServerAlgorithm:
        kind = GuardedServer if self.method.reference else ServerAlgorithm
        return kind(self.method.parts(), self.context, x, self.settings.workers, secret)

    def worker_algorithm(self, loss: Loss, worker: int) -> WorkerAlgorithm:
        kind = GuardedWorker if self.method.reference else WorkerAlgorithm
        return kind(self.method.parts(), self.context, loss, worker)

    @property
    def server_vectors(self) -> int:
        if self.context.packs_rows:
            message = self.context.uplink.compressor.longest(self.context.width, self.parameters.dtype)
            share = message / (self.parameters.size * self.parameters.dtype.itemsize)
            return math.ceil(self.settings.workers * share) + _PACKED_SERVER_VECTORS
        return max(1, len(self.method.parts().uplink.mirrored)) * self.settings.workers + _SERVER_VECTORS

    @property
    def server_bytes(self) -> int:
        return self.server_vectors * self.parameters.size * self.parameters.dtype.itemsize
