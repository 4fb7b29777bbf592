"""What a worker must be sent to reach the round: nothing, the broadcasts that it missed, or a snapshot."""

from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.methods.algorithms import ServerAlgorithm
from byzwire.common.wire.broadcasts import NOTHING, Broadcast
from byzwire.server.backlog import Backlog
from byzwire.server.roster import Member

Request = tuple[Broadcast, list[bytes]]  # The frames, and the last broadcast among them.


class Requests:
    """Each broadcast and snapshot is encoded once, for all the workers."""

    def __init__(self, plan: Plan, algorithm: ServerAlgorithm) -> None:
        self._codec, self._algorithm = plan.broadcasts, algorithm
        self.has_points = plan.method.LOCAL_STEPS
        self.backlog = Backlog(algorithm.state.x.nbytes, dense_reply=not self.has_points)
        self._checkpoint = 0
        self._broadcast: Broadcast | None = None
        self._snapshot: Request | None = None
        self.note_move()

    def note_move(self) -> None:
        """The model has moved, by a step or from a checkpoint."""
        self._snapshot, algorithm = None, self._algorithm
        if self.has_points:
            self.backlog.points[algorithm.downlink.point_before] = algorithm.round - 1
            self.backlog.points[algorithm.downlink.point] = algorithm.round

    def publish(self, checkpoint: int = 0) -> None:
        """Make this round's broadcast, if it is not made yet. Round 0 has none."""
        algorithm, self._checkpoint = self._algorithm, checkpoint
        if algorithm.round > max(0, self.backlog.newest):
            self._broadcast = broadcast = algorithm.parts.downlink.broadcast(algorithm)
            broadcast.checkpoint = checkpoint
            encoded = self._codec.encode(broadcast)
            self.backlog.append(algorithm.round, encoded, supersedes=broadcast.message.overwrite)

    def for_member(self, member: Member) -> Request:
        algorithm, round = self._algorithm, self._algorithm.round
        point = algorithm.downlink.point if self.has_points else 0
        if point and member.next_round > round:
            held = Broadcast(round, NOTHING, checkpoint=self._checkpoint, point=point, held=True)
            return held, self._codec.encode(held)
        # A point is of use even to a worker that is out of step, since it mirrors no row.
        if self._broadcast and (member.synced or point) and (missed := self.backlog.since(member.next_round)):
            return self._broadcast, missed
        if self._snapshot is None:
            values = Message(algorithm.parts.downlink.point(algorithm), overwrite=True)
            snapshot = Broadcast(round, values, snapshot=True, checkpoint=self._checkpoint, point=point)
            self._snapshot = snapshot, self._codec.encode(snapshot)
        return self._snapshot
