"""The round logic, which the gRPC server and the simulation both drive. It has no clock and does no I/O.

A worker is asked one thing at a time. While it has not answered it is sent nothing, and the broadcasts that
it misses wait in the backlog. So the server knows exactly which message may come next from each worker, and
every other message is rejected.

Lateness proves nothing: any absent worker may be honest, so every attacker may be among those present.
"""

import logging
from typing import Any

import numpy as np

from byzwire.common.aggregation.chain import Chain
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import State
from byzwire.common.config.fingerprints import disagreements
from byzwire.common.config.plan import Plan
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, Floats, Streams
from byzwire.common.wire import frames
from byzwire.common.wire.grpc_options import HEADER_BYTES
from byzwire.proto.byzwire_pb2 import Down, Hello, Reply, Up, Welcome
from byzwire.server.requests import Requests
from byzwire.server.roster import STUCK_AFTER, Connection, Member, Session

MAX_REJECTIONS = 8  # After so many with no new request between them, the worker is flooding.
_MOST_SECONDS_OF_SILENCE = 3.0
CUT_SHORT = (
    "its connections keep ending before one message or 1 MiB chunk has crossed. "
    "Its link may be cut too often, or a proxy may limit the size of a request; "
    "for nginx, set `client_max_body_size 0`"
)

log = logging.getLogger(__name__)


def _has_own_loop(hello: Hello) -> bool:
    return hello.fingerprint.get("model.kind") == '"external"'


class Rounds:
    def __init__(self, plan: Plan, x: Floats, secret: Streams, sites: Plan | None = None) -> None:
        """`sites` is the plan as sites with loops of their own are told it, if they may join."""
        self._handshakes = plan.handshake, (sites or plan).handshake
        self._plan, self._uplink, self._secret = plan, plan.context.uplink, secret
        self._chain = Chain(plan.settings.defense.chain)  # Its own, since a stage may have state.
        self.algorithm = plan.server_algorithm(x, secret)
        self.members = [Member(worker) for worker in range(plan.settings.workers)]
        self.round = 0  # The open round, or else the next to open; so also the number of steps taken.
        self.first = True  # No round has closed since the start or the resume.
        self.is_open = False
        self.working_every = min(plan.settings.round_timeout / 4, _MOST_SECONDS_OF_SILENCE)
        self.allocate: frames.Allocate = frames.in_memory  # Room for a long reply.
        self.awaited: set[int] = set()
        self.fresh: set[int] = set()  # Whose rows go into the next aggregate.
        self.rejected = 0
        self.missed = 0
        self.present = 0  # The rows in the latest aggregate.
        self._requests = Requests(plan, self.algorithm)
        self._backlog = self._requests.backlog
        self._least_faulty = plan.tolerate

    def check_hello(self, frame: bytes) -> Hello:
        up = frames.parse(Up, frame)
        if len(frame) > HEADER_BYTES or not up.HasField("hello"):
            raise ProtocolError("the first message is not a Hello")
        if up.hello.version != frames.VERSION:
            raise ProtocolError(
                f"the worker speaks protocol {up.hello.version} and the server {frames.VERSION}; "
                "install the same byzwire on both"
            )
        if up.hello.describe:
            return up.hello
        if found := disagreements(self._handshakes[_has_own_loop(up.hello)], up.hello.fingerprint):
            raise ProtocolError(f"the settings differ: {found}")
        return up.hello

    def join(self, worker: int, hello: Hello, connection: Connection) -> None:
        """Admit a worker, in the place of any connection that it had. One that kept its state goes on."""
        member = self.members[worker]
        unread = member.session.resume(hello) if member.synced else None
        member.connection, member.away, member.recalled, member.rejections = connection, False, False, 0
        member.own_loop = _has_own_loop(hello)
        if unread is None:
            self._begin_session(member, hello)
        else:
            self._resume_session(member, hello, unread)
        if worker in self.awaited and member.idle:
            self._ask(member)

    def leave(self, worker: int) -> None:
        """Its connection is lost, which may be an accident. It may come back and go on."""
        member = self.members[worker]
        member.connection = None
        member.cuts += 1
        if member.cut_is_news and not member.left:
            log.warning("worker %d was disconnected in round %d (cut %d)", worker, self.round, member.cuts)

    def expel(self, worker: int) -> None:
        """End its connection and its session, and wait for it no longer."""
        member = self.members[worker]
        if member.synced:
            self._back_off(member, "was thrown out", accident=False)
        self.awaited.discard(worker)
        connection, member.connection = member.connection, None
        if connection:
            connection.evict()

    def open(self, checkpoint: int = 0) -> None:
        """Ask every worker that is ready. `checkpoint` is a stamp for them to save their state under."""
        self.is_open = True
        self._requests.publish(checkpoint)
        oldest = self.round
        for member in self.members:
            member.recalled = False
            if member.idle and (member.synced or self.round >= member.resync.until):
                self.awaited.add(member.worker)
                self._ask(member)
            elif member.synced and member.away and self._backlog.has_dropped(member.next_round):
                member.desync()  # It would need a snapshot in any case.
            elif member.synced:
                oldest = min(oldest, member.next_round)
                if not member.asked and not member.away:  # It has only just lost its connection.
                    self.awaited.add(member.worker)
        if not self._requests.has_points:  # Else anyone may come with an older point.
            self._backlog.keep_from(oldest)

    def hand_out(self, worker: int) -> None:
        """The run is over: bring a site with its own loop to the final model, and ask nothing of it."""
        if not (member := self.members[worker]).own_loop:
            return
        self._requests.publish()
        member.synced, member.asked = True, None
        if member.next_round <= self.round:
            answer_none = Down(catch_up={"round": self.round + 1}).SerializeToString()
            encoded = [answer_none, *self._requests.for_member(member)[1]]
            member.next_round = self.round + 1
            member.session.request = member.session.request + encoded
            member.session.sent += len(encoded)
            self._send(member, encoded)

    @property
    def points(self) -> list[int]:
        """Those from which a worker can go on without a snapshot."""
        return list(self._backlog.points)

    def recall(self) -> None:
        """Ask whoever is connected, despite any back-off, because the round is short of rows."""
        for member in self.members:
            if member.idle and not member.recalled and member.worker not in self.fresh:
                member.recalled = True
                self._ask(member)

    def receive(self, worker: int, frame: bytes) -> None:
        """Take any bytes at all from a joined worker. A reply is applied whole or not at all."""
        member = self.members[worker]
        session = member.session
        try:
            if frame in (frames.LEAVE, frames.OUT_OF_DATA) and not member.left:
                self._let_go(member, out_of_data=frame == frames.OUT_OF_DATA)
            elif session.assembly is None:
                reply = self._expected(member, frames.parse(Up, frame))
                if reply.remaining:
                    session.assembly = frames.Assembly(reply, self._uplink.longest, self.allocate)
                else:
                    self._apply(member, reply, reply.data)
            elif (data := session.assembly.add(frame)) is not None:
                self._apply(member, session.assembly.head, data)
            session.fruitless = 0
        except ProtocolError as error:
            self._reject(member, error)

    def faulty(self) -> int | None:
        """The f with which the fresh rows can be aggregated, or None if they are below the quorum."""
        chain, tolerate, workers = self._plan.chain, self._plan.tolerate, len(self.members)
        if len(self.fresh) == workers:
            return tolerate
        illegal = sum(member.illegal for member in self.members if member.worker not in self.fresh)
        return chain.faulty_among(len(self.fresh), workers, tolerate, illegal)

    def missing(self) -> list[int]:
        return [member.worker for member in self.members if member.worker not in self.fresh]

    def aggregate(self) -> Floats:
        """That of the fresh rows, in worker order. It needs a quorum, and no frame may come meanwhile."""
        faulty = self.faulty()
        assert faulty is not None
        if faulty < self._least_faulty:
            self._least_faulty = faulty
            log.warning(
                "round %d lacks workers %s; those that sent illegal messages count as faulty, "
                "and the chain bears %d more",
                *(self.round, self.missing(), faulty),
            )
        present, state = np.array(sorted(self.fresh), np.int64), self.algorithm.state
        if (statistics := self.algorithm.statistics).size:  # Each stays within the honest workers' range.
            drop = faulty if self._chain.robust else 0
            state.x[-statistics.shape[1] :] = Rows.of(statistics, present).central_mean(drop)
        rows, previous = self.algorithm.rows, state.get("aggregate")
        return self._chain(rows, present, faulty, self._secret, self.round, previous)

    def close(self, aggregate: Floats) -> None:
        for worker in sorted(self.awaited):
            log.warning("worker %d missed the deadline of round %d", worker, self.round)
        for member in self.members:
            member.aggregated += member.worker in self.fresh
            if not member.connection and member.worker not in self.fresh:
                member.away = True
        self.present = len(self.fresh)
        self.missed += len(self.members) - self.present
        self.awaited.clear()
        self.fresh.clear()
        self.first = self.is_open = False
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is reported from the model.
            self.algorithm.step(aggregate)
        self.round = self.algorithm.round
        self._requests.note_move()
        if self._plan.context.packs_rows and not self._chain.looks_back:  # It is a fifth of the memory.
            del self.algorithm.state.aggregate

    def states(self) -> dict[str, State]:
        return self.algorithm.states() | {f"chain.{n}.": state for n, state in enumerate(self._chain.states)}

    def record(self) -> dict[str, Any]:
        """What a checkpoint holds beside the arrays. A round left open puts every worker out of step."""
        ready = [member for member in self.members if member.synced and not member.asked]
        in_step = [member.worker for member in ready if member.next_round == self.round and not self.is_open]
        members = [member.record() for member in self.members]
        return {"rejected": self.rejected, "missed": self.missed, "in_step": in_step, "members": members}

    def restore(self, round: int, stamp: int, record: dict[str, Any]) -> None:
        self.round = self.algorithm.round = round
        self.rejected, self.missed = record["rejected"], record["missed"]
        for member, saved in zip(self.members, record["members"], strict=True):
            member.restore(saved)
            member.next_round = round
        for worker in record["in_step"]:
            self.members[worker].stamp = stamp
        self._backlog.points.clear()
        self._requests.note_move()

    def _let_go(self, member: Member, *, out_of_data: bool) -> None:
        member.desync()
        member.left, member.out_of_data = True, out_of_data
        self.awaited.discard(member.worker)
        event = "ran out of data" if out_of_data else "left"
        log.info("worker %d %s in round %d", member.worker, event, self.round)

    def _begin_session(self, member: Member, hello: Hello) -> None:
        next_round = self._backlog.points.get(hello.point, -1) + 1
        if (member.synced or member.left) and not member.stamp and next_round < max(1, member.next_round - 1):
            self._back_off(member, "came back without its state", accident=True)
        member.desync()
        member.session, member.left = Session(), False
        member.synced = member.stamp != 0 and member.stamp in hello.checkpoints
        if self._requests.has_points:
            member.next_round = self.round if member.synced else next_round
        if member.stamp and not member.synced and not next_round:
            log.warning("worker %d lacks the checkpoint of this resume, so it resyncs", member.worker)
        self._welcome(member, Welcome(checkpoint=member.stamp if member.synced else 0), [])

    def _resume_session(self, member: Member, hello: Hello, unread: list[bytes]) -> None:
        if member.cut_is_news:
            log.info("worker %d is back in round %d, and goes on where it was", member.worker, self.round)
        if member.session.fruitless == STUCK_AFTER:
            log.warning("worker %d gets nowhere: %s", member.worker, CUT_SHORT)
        resend_from = member.session.frames_held if member.asked and not unread else None
        self._welcome(member, Welcome(received=hello.received, resend_from=resend_from), unread)

    def _welcome(self, member: Member, welcome: Welcome, unread: list[bytes]) -> None:
        welcome.round, welcome.session = self.round, member.session.id
        welcome.working_every, welcome.schedule_rounds = self.working_every, self._plan.context.schedule.span
        self._send(member, [Down(welcome=welcome).SerializeToString(), *unread])

    def _ask(self, member: Member) -> None:
        member.asked, encoded = self._requests.for_member(member)
        member.synced, member.next_round, member.stamp, member.rejections = True, self.round + 1, 0, 0
        member.session.request, member.steps = encoded, 0
        member.session.sent += len(encoded)
        self._send(member, encoded)

    def _expected(self, member: Member, up: Up) -> Reply:
        if member.asked is None:
            raise ProtocolError("a message that was not asked for", "out_of_turn")
        if not up.HasField("reply"):
            raise ProtocolError("not a reply")
        reply = up.reply
        if reply.round != member.asked.round:
            raise ProtocolError(
                f"a reply to round {reply.round} instead of {member.asked.round}", "out_of_turn"
            )
        dense = self.algorithm.parts.wants_dense(member.asked)
        if reply.overwrite != dense and (dense or not self._plan.settings.defense.accept_dense):
            raise ProtocolError(
                "a change where a whole row was due" if dense else "a whole row, not a change"
            )
        return reply

    def _apply(self, member: Member, reply: Reply, data: Buffer) -> None:
        assert member.asked is not None
        message = self._uplink.decode(reply, data, member.worker, dense=reply.overwrite)
        self.algorithm.receive(member.worker, message, member.asked)
        member.accept(reply.evaluations)
        if reply.figures:
            member.report(reply.figures)
        if self.algorithm.parts.uplink.keeps_rows or reply.round == self.round:
            self.fresh.add(member.worker)
        self.awaited.discard(member.worker)

    def _reject(self, member: Member, error: ProtocolError) -> None:
        self.rejected += 1
        member.offences[error.kind] += 1
        member.rejections += 1
        if member.synced:
            member.illegal = True
            self._back_off(member, "was rejected", accident=False, cause=f": {error}")
            member.session.sent += 1
            self._send(member, [Down(rejection={"reason": str(error)}).SerializeToString()])
        if member.rejections >= MAX_REJECTIONS:
            self.expel(member.worker)

    def _back_off(self, member: Member, event: str, *, accident: bool, cause: str = "") -> None:
        """The worker needs a snapshot, which is dear. So there is one strike for each that it is sent."""
        member.desync()
        member.resync.strike(self.round, accident=accident)
        if member.resync.until > self.round:
            self.awaited.discard(member.worker)
        log.warning(
            "worker %d %s in round %d%s; it may resync from round %d",
            *(member.worker, event, self.round, cause, member.resync.until),
        )

    def _send(self, member: Member, encoded: list[bytes]) -> None:
        if member.connection and not member.connection.send(encoded):
            self.expel(member.worker)
