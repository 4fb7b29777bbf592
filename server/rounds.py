"""The round logic, which the gRPC server and the simulation both drive. It has no clock and does no I/O.

A worker is asked one thing at a time. While it has not answered it is sent nothing, and the broadcasts that
it misses wait in the backlog. So the server knows exactly which message may come next from each worker, and
every other message is rejected.

Lateness proves nothing: any absent worker may be honest, so every attacker may be among those present.
"""

import logging
from typing import Any

import numpy as np

from byzwire.common.arrays import Array, Buffer, Floats
from byzwire.common.errors import ProtocolError
from byzwire.common.experiment import Experiment
from byzwire.common.methods.base import Broadcast
from byzwire.common.settings.terms import disagreements
from byzwire.common.streams import Streams
from byzwire.common.wire import broadcasts, frames
from byzwire.common.wire.message import Message
from byzwire.proto.byzwire_pb2 import Down, Hello, Reply, Up, Welcome
from byzwire.server.backlog import Backlog
from byzwire.server.seat import STUCK_AFTER, Connection, Seat, Session

MAX_REJECTIONS = 8  # After so many with no new request between them, the worker is flooding.
_MOST_SECONDS_OF_SILENCE = 15.0
CUT_SHORT = (
    "its connections keep ending before one message or 1 MiB chunk has crossed. "
    "Its link may be cut too often, or a proxy may limit the size of a request; "
    "for nginx, set `client_max_body_size 0`"
)

log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, experiment: Experiment, x: Floats, secret: Streams) -> None:
        self._experiment = experiment
        self._context = experiment.context
        self._method = experiment.method
        self._accept_dense = experiment.settings.defense.accept_dense
        self._secret = secret
        self.half = self._method.server(self._context, x, experiment.settings.workers, secret)
        self.seats = [Seat(worker) for worker in range(experiment.settings.workers)]
        self.round = 0  # The open round, or else the next to open; so also the number of steps taken.
        self.first = True  # No round has closed since the start or the resume.
        self.is_open = False
        self.working_every = min(experiment.settings.round_timeout / 4, _MOST_SECONDS_OF_SILENCE)
        self.allocate: frames.Allocate = frames.in_memory  # Room for a long reply.
        self.awaited: set[int] = set()
        self.fresh: set[int] = set()  # Whose rows go into the next aggregate.
        self.rejected = 0
        self.missed = 0
        self.present = 0  # The rows in the latest aggregate.
        self._backlog = Backlog(x.nbytes)
        self._memory = {"aggregate": np.zeros_like(self.half.rows[0])} if experiment.chain.remembers else {}
        self._checkpoint = 0
        self._broadcast: Broadcast | None = None
        self._snapshot: tuple[Broadcast, list[bytes]] | None = None
        self._least_faulty = experiment.tolerate

    def check_hello(self, frame: bytes) -> Hello:
        up = frames.parse(Up, frame)
        if len(frame) > frames.HEADER_BYTES or not up.HasField("hello"):
            raise ProtocolError("the first message is not a Hello")
        if up.hello.version != frames.VERSION:
            raise ProtocolError(
                f"the worker speaks protocol {up.hello.version} and the server {frames.VERSION}; "
                "install the same byzwire on both"
            )
        if found := disagreements(self._experiment.terms, up.hello.terms):
            raise ProtocolError(f"the settings differ: {found}")
        return up.hello

    def join(self, worker: int, hello: Hello, connection: Connection) -> None:
        """Seat a worker, in the place of any connection that it had. One that kept its state goes on."""
        seat = self.seats[worker]
        unread = seat.session.resume(hello) if seat.synced else None
        seat.connection, seat.away, seat.recalled, seat.rejections = connection, False, False, 0
        if unread is None:
            self._begin_session(seat, hello)
        else:
            self._resume_session(seat, hello, unread)
        if worker in self.awaited and seat.idle:
            self._ask(seat)

    def leave(self, worker: int) -> None:
        """Its connection is lost, which may be an accident. It may come back and go on."""
        seat = self.seats[worker]
        seat.connection = None
        seat.cuts += 1
        if seat.cut_is_news:
            log.warning("worker %d was disconnected in round %d (cut %d)", worker, self.round, seat.cuts)

    def expel(self, worker: int) -> None:
        """End its connection and its session, and wait for it no longer."""
        seat = self.seats[worker]
        if seat.synced:
            self._back_off(seat, "was thrown out", accident=False)
        self.awaited.discard(worker)
        connection, seat.connection = seat.connection, None
        if connection:
            connection.evict()

    def open(self, checkpoint: int = 0) -> None:
        """Ask every worker that is ready. `checkpoint` is a stamp for them to save their state under."""
        self.is_open, self._checkpoint = True, checkpoint
        if self.round:
            self._broadcast = broadcast = self.half.broadcast(self.round)
            broadcast.checkpoint = checkpoint
            encoded = broadcasts.encode(broadcast, self._context)
            self._backlog.append(self.round, encoded, supersedes=broadcast.message.overwrite)
        oldest = self.round
        for seat in self.seats:
            seat.recalled = False
            if seat.idle and (seat.synced or self.round >= seat.resync.until):
                self.awaited.add(seat.worker)
                self._ask(seat)
            elif seat.synced and seat.away and self._backlog.has_dropped(seat.next_round):
                seat.desync()  # It would need a snapshot in any case.
            elif seat.synced:
                oldest = min(oldest, seat.next_round)
                if not seat.asked and not seat.away:  # It has only just lost its connection.
                    self.awaited.add(seat.worker)
        self._backlog.keep_from(oldest)

    def recall(self) -> None:
        """Ask whoever is connected, despite any back-off, because the round is short of rows."""
        for seat in self.seats:
            if seat.idle and not seat.recalled and seat.worker not in self.fresh:
                seat.recalled = True
                self._ask(seat)

    def receive(self, worker: int, frame: bytes) -> None:
        """Take any bytes at all from a seated worker. A reply is applied whole or not at all."""
        seat = self.seats[worker]
        session = seat.session
        try:
            if session.assembly is None:
                reply = self._expected(seat, frames.parse(Up, frame))
                if reply.remaining:
                    session.assembly = frames.Assembly(reply, self._context.uplink.longest, self.allocate)
                else:
                    self._apply(seat, reply, reply.data)
            elif (data := session.assembly.add(frame)) is not None:
                self._apply(seat, session.assembly.head, data)
            session.fruitless = 0
        except ProtocolError as error:
            self._reject(seat, error)

    def faulty(self) -> int | None:
        """The f with which the fresh rows can be aggregated, or None if they are below the quorum."""
        chain, tolerate, workers = self._experiment.chain, self._experiment.tolerate, len(self.seats)
        if len(self.fresh) == workers:
            return tolerate
        illegal = sum(seat.illegal for seat in self.seats if seat.worker not in self.fresh)
        return chain.faulty_among(len(self.fresh), workers, tolerate, illegal)

    def missing(self) -> list[int]:
        return [seat.worker for seat in self.seats if seat.worker not in self.fresh]

    def close(self) -> None:
        """Aggregate the fresh rows, in worker order, and step. There must be a quorum."""
        faulty = self.faulty()
        assert faulty is not None
        if faulty < self._least_faulty:
            self._least_faulty = faulty
            log.warning(
                "round %d lacks workers %s; those that sent illegal messages count as faulty, "
                "and the chain bears %d more",
                *(self.round, self.missing(), faulty),
            )
        present = np.array(sorted(self.fresh), np.int64)
        previous = self._memory.get("aggregate") if self.round else None
        aggregate = self._experiment.chain(
            self.half.rows, present, faulty, self._secret, self.round, previous
        )
        for array in self._memory.values():
            array[:] = aggregate
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is reported from the model.
            self.half.step(aggregate, self.round)
        for worker in sorted(self.awaited):
            log.warning("worker %d missed the deadline of round %d", worker, self.round)
        for seat in self.seats:
            seat.aggregated += seat.worker in self.fresh
            if not seat.connection and seat.worker not in self.fresh:
                seat.away = True
        self.present = len(self.fresh)
        self.missed += len(self.seats) - self.present
        self.awaited.clear()
        self.fresh.clear()
        self.round, self.first, self.is_open, self._snapshot = self.round + 1, False, False, None

    def state(self) -> dict[str, Array]:
        return self.half.state() | self._memory

    def record(self) -> dict[str, Any]:
        """What a checkpoint holds beside the arrays. A round left open puts every worker out of step."""
        in_step = [
            seat.worker
            for seat in self.seats
            if seat.synced and not seat.asked and seat.next_round == self.round and not self.is_open
        ]
        seats = [seat.record() for seat in self.seats]
        return {"rejected": self.rejected, "missed": self.missed, "in_step": in_step, "seats": seats}

    def restore(self, round: int, stamp: int, record: dict[str, Any]) -> None:
        self.round, self.rejected, self.missed = round, record["rejected"], record["missed"]
        for seat, saved in zip(self.seats, record["seats"], strict=True):
            seat.restore(saved)
            seat.next_round = round
        for worker in record["in_step"]:
            self.seats[worker].stamp = stamp

    def _begin_session(self, seat: Seat, hello: Hello) -> None:
        if seat.synced and not seat.stamp:
            self._back_off(seat, "came back without its state", accident=True)
        seat.desync()
        seat.session = Session()
        seat.synced = seat.stamp != 0 and seat.stamp in hello.checkpoints
        if seat.stamp and not seat.synced:
            log.warning(
                "worker %d lacks the checkpoint that the run resumed from, so it resyncs", seat.worker
            )
        self._welcome(seat, Welcome(checkpoint=seat.stamp if seat.synced else 0), [])

    def _resume_session(self, seat: Seat, hello: Hello, unread: list[bytes]) -> None:
        if seat.cut_is_news:
            log.info("worker %d is back in round %d, and goes on where it was", seat.worker, self.round)
        if seat.session.fruitless == STUCK_AFTER:
            log.warning("worker %d gets nowhere: %s", seat.worker, CUT_SHORT)
        resend_from = seat.session.frames_held if seat.asked and not unread else None
        self._welcome(seat, Welcome(received=hello.received, resend_from=resend_from), unread)

    def _welcome(self, seat: Seat, welcome: Welcome, unread: list[bytes]) -> None:
        schedule = self._context.schedule
        welcome.round, welcome.session = self.round, seat.session.id
        welcome.working_every = self.working_every
        welcome.schedule_rounds = schedule.span if schedule else 0
        self._send(seat, [Down(welcome=welcome).SerializeToString(), *unread])

    def _ask(self, seat: Seat) -> None:
        encoded = self._backlog.since(seat.next_round) if seat.synced else None
        seat.asked = self._broadcast
        if encoded is None:
            if self._snapshot is None:
                point = Message(self.half.point(), overwrite=True)
                snapshot = Broadcast(self.round, point, snapshot=True, checkpoint=self._checkpoint)
                self._snapshot = snapshot, broadcasts.encode(snapshot, self._context)
            seat.asked, encoded = self._snapshot
        seat.synced, seat.next_round, seat.stamp, seat.rejections = True, self.round + 1, 0, 0
        seat.session.request = encoded
        seat.session.sent += len(encoded)
        self._send(seat, encoded)

    def _expected(self, seat: Seat, up: Up) -> Reply:
        if seat.asked is None:
            raise ProtocolError("a message that was not asked for", "out_of_turn")
        if not up.HasField("reply"):
            raise ProtocolError("not a reply")
        reply = up.reply
        if reply.round != seat.asked.round:
            raise ProtocolError(
                f"a reply to round {reply.round} instead of {seat.asked.round}", "out_of_turn"
            )
        dense = self._method.wants_dense(seat.asked)
        if reply.overwrite != dense and (dense or not self._accept_dense):
            raise ProtocolError(
                "a change where a whole row was due" if dense else "a whole row, not a change"
            )
        return reply

    def _apply(self, seat: Seat, reply: Reply, data: Buffer) -> None:
        assert seat.asked is not None
        message = self._context.uplink.decode(reply, data, seat.worker, dense=reply.overwrite)
        self.half.receive(seat.worker, message, seat.asked)
        seat.accept(reply.evaluations)
        if self._method.KEEPS_ROWS or reply.round == self.round:
            self.fresh.add(seat.worker)
        self.awaited.discard(seat.worker)

    def _reject(self, seat: Seat, error: ProtocolError) -> None:
        self.rejected += 1
        seat.offences[error.kind] += 1
        seat.rejections += 1
        if seat.synced:
            seat.illegal = True
            self._back_off(seat, "was rejected", accident=False, cause=f": {error}")
            seat.session.sent += 1
            self._send(seat, [Down(rejection={"reason": str(error)}).SerializeToString()])
        if seat.rejections >= MAX_REJECTIONS:
            self.expel(seat.worker)

    def _back_off(self, seat: Seat, event: str, *, accident: bool, cause: str = "") -> None:
        """The worker needs a snapshot, which is dear. So there is one strike for each that it is sent."""
        seat.desync()
        seat.resync.strike(self.round, accident=accident)
        if seat.resync.until > self.round:
            self.awaited.discard(seat.worker)
        log.warning(
            "worker %d %s in round %d%s; it may resync from round %d",
            *(seat.worker, event, self.round, cause, seat.resync.until),
        )

    def _send(self, seat: Seat, encoded: list[bytes]) -> None:
        if seat.connection and not seat.connection.send(encoded):
            self.expel(seat.worker)
