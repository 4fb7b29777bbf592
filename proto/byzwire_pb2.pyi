from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DENSE: _ClassVar[Encoding]
    RAND_K: _ClassVar[Encoding]
    TOP_K: _ClassVar[Encoding]
    QSGD: _ClassVar[Encoding]
    NATURAL: _ClassVar[Encoding]
    SIGN: _ClassVar[Encoding]
    GSPAR: _ClassVar[Encoding]
    CUSTOM: _ClassVar[Encoding]
    LOW_BIT: _ClassVar[Encoding]
DENSE: Encoding
RAND_K: Encoding
TOP_K: Encoding
QSGD: Encoding
NATURAL: Encoding
SIGN: Encoding
GSPAR: Encoding
CUSTOM: Encoding
LOW_BIT: Encoding

class Up(_message.Message):
    __slots__ = ("hello", "reply", "chunk", "leave", "ack", "working", "goodbye")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    WORKING_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    reply: Reply
    chunk: bytes
    leave: Leave
    ack: Signal
    working: Working
    goodbye: Signal
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., chunk: _Optional[bytes] = ..., leave: _Optional[_Union[Leave, _Mapping]] = ..., ack: _Optional[_Union[Signal, _Mapping]] = ..., working: _Optional[_Union[Working, _Mapping]] = ..., goodbye: _Optional[_Union[Signal, _Mapping]] = ...) -> None: ...

class Down(_message.Message):
    __slots__ = ("welcome", "broadcast", "chunk", "catch_up", "rejection", "stop", "ack", "description")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CATCH_UP_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    broadcast: Broadcast
    chunk: bytes
    catch_up: CatchUp
    rejection: Rejection
    stop: Stop
    ack: Signal
    description: Description
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., broadcast: _Optional[_Union[Broadcast, _Mapping]] = ..., chunk: _Optional[bytes] = ..., catch_up: _Optional[_Union[CatchUp, _Mapping]] = ..., rejection: _Optional[_Union[Rejection, _Mapping]] = ..., stop: _Optional[_Union[Stop, _Mapping]] = ..., ack: _Optional[_Union[Signal, _Mapping]] = ..., description: _Optional[_Union[Description, _Mapping]] = ...) -> None: ...

class Signal(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Working(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: int
    def __init__(self, steps: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "fingerprint", "checkpoints", "session", "received", "point", "describe")
    class FingerprintEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    POINT_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    version: int
    fingerprint: _containers.ScalarMap[str, str]
    checkpoints: _containers.RepeatedScalarFieldContainer[int]
    session: int
    received: int
    point: int
    describe: bool
    def __init__(self, version: _Optional[int] = ..., fingerprint: _Optional[_Mapping[str, str]] = ..., checkpoints: _Optional[_Iterable[int]] = ..., session: _Optional[int] = ..., received: _Optional[int] = ..., point: _Optional[int] = ..., describe: bool = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("settings", "tensors", "ordered", "round", "points", "frozen", "classes")
    class Tensor(_message.Message):
        __slots__ = ("name", "shape", "statistic", "sample")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        STATISTIC_FIELD_NUMBER: _ClassVar[int]
        SAMPLE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        statistic: bool
        sample: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., statistic: bool = ..., sample: _Optional[_Iterable[float]] = ...) -> None: ...
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    ORDERED_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    settings: str
    tensors: _containers.RepeatedCompositeFieldContainer[Description.Tensor]
    ordered: bool
    round: int
    points: _containers.RepeatedScalarFieldContainer[int]
    frozen: _containers.RepeatedCompositeFieldContainer[Description.Tensor]
    classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, settings: _Optional[str] = ..., tensors: _Optional[_Iterable[_Union[Description.Tensor, _Mapping]]] = ..., ordered: bool = ..., round: _Optional[int] = ..., points: _Optional[_Iterable[int]] = ..., frozen: _Optional[_Iterable[_Union[Description.Tensor, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("round", "checkpoint", "session", "received", "resend_from", "working_every", "schedule_rounds")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    RESEND_FROM_FIELD_NUMBER: _ClassVar[int]
    WORKING_EVERY_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    round: int
    checkpoint: int
    session: int
    received: int
    resend_from: int
    working_every: float
    schedule_rounds: int
    def __init__(self, round: _Optional[int] = ..., checkpoint: _Optional[int] = ..., session: _Optional[int] = ..., received: _Optional[int] = ..., resend_from: _Optional[int] = ..., working_every: _Optional[float] = ..., schedule_rounds: _Optional[int] = ...) -> None: ...

class Broadcast(_message.Message):
    __slots__ = ("round", "encoding", "overwrite", "data", "remaining", "snapshot", "phase", "checkpoint", "point", "held")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    POINT_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    round: int
    encoding: Encoding
    overwrite: bool
    data: bytes
    remaining: int
    snapshot: bool
    phase: int
    checkpoint: int
    point: int
    held: bool
    def __init__(self, round: _Optional[int] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., overwrite: bool = ..., data: _Optional[bytes] = ..., remaining: _Optional[int] = ..., snapshot: bool = ..., phase: _Optional[int] = ..., checkpoint: _Optional[int] = ..., point: _Optional[int] = ..., held: bool = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("round", "encoding", "overwrite", "data", "remaining", "evaluations", "figures")
    class FiguresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    EVALUATIONS_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    round: int
    encoding: Encoding
    overwrite: bool
    data: bytes
    remaining: int
    evaluations: int
    figures: _containers.ScalarMap[str, float]
    def __init__(self, round: _Optional[int] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., overwrite: bool = ..., data: _Optional[bytes] = ..., remaining: _Optional[int] = ..., evaluations: _Optional[int] = ..., figures: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Leave(_message.Message):
    __slots__ = ("out_of_data",)
    OUT_OF_DATA_FIELD_NUMBER: _ClassVar[int]
    out_of_data: bool
    def __init__(self, out_of_data: bool = ...) -> None: ...

class CatchUp(_message.Message):
    __slots__ = ("round",)
    ROUND_FIELD_NUMBER: _ClassVar[int]
    round: int
    def __init__(self, round: _Optional[int] = ...) -> None: ...

class Rejection(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class Stop(_message.Message):
    __slots__ = ("reason", "detail", "checkpoint")
    class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OVER: _ClassVar[Stop.Reason]
        PAUSED: _ClassVar[Stop.Reason]
        REPLACED: _ClassVar[Stop.Reason]
        REFUSED: _ClassVar[Stop.Reason]
    OVER: Stop.Reason
    PAUSED: Stop.Reason
    REPLACED: Stop.Reason
    REFUSED: Stop.Reason
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    reason: Stop.Reason
    detail: str
    checkpoint: int
    def __init__(self, reason: _Optional[_Union[Stop.Reason, str]] = ..., detail: _Optional[str] = ..., checkpoint: _Optional[int] = ...) -> None: ...
