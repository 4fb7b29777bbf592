from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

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
DENSE: Encoding
RAND_K: Encoding
TOP_K: Encoding
QSGD: Encoding
NATURAL: Encoding
SIGN: Encoding
GSPAR: Encoding
CUSTOM: Encoding

class Up(_message.Message):
    __slots__ = ("hello", "reply", "chunk")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    reply: Reply
    chunk: bytes
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Down(_message.Message):
    __slots__ = ("welcome", "broadcast", "chunk", "catch_up", "rejection", "stop")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CATCH_UP_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    broadcast: Broadcast
    chunk: bytes
    catch_up: CatchUp
    rejection: Rejection
    stop: Stop
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., broadcast: _Optional[_Union[Broadcast, _Mapping]] = ..., chunk: _Optional[bytes] = ..., catch_up: _Optional[_Union[CatchUp, _Mapping]] = ..., rejection: _Optional[_Union[Rejection, _Mapping]] = ..., stop: _Optional[_Union[Stop, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "terms", "checkpoints")
    class TermsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    version: int
    terms: _containers.ScalarMap[str, str]
    checkpoints: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, version: _Optional[int] = ..., terms: _Optional[_Mapping[str, str]] = ..., checkpoints: _Optional[_Iterable[int]] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("round", "checkpoint")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    round: int
    checkpoint: int
    def __init__(self, round: _Optional[int] = ..., checkpoint: _Optional[int] = ...) -> None: ...

class Broadcast(_message.Message):
    __slots__ = ("round", "encoding", "overwrite", "data", "remaining", "snapshot", "phase", "checkpoint")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    round: int
    encoding: Encoding
    overwrite: bool
    data: bytes
    remaining: int
    snapshot: bool
    phase: int
    checkpoint: int
    def __init__(self, round: _Optional[int] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., overwrite: _Optional[bool] = ..., data: _Optional[bytes] = ..., remaining: _Optional[int] = ..., snapshot: _Optional[bool] = ..., phase: _Optional[int] = ..., checkpoint: _Optional[int] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("round", "encoding", "overwrite", "data", "remaining", "evaluations")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    EVALUATIONS_FIELD_NUMBER: _ClassVar[int]
    round: int
    encoding: Encoding
    overwrite: bool
    data: bytes
    remaining: int
    evaluations: int
    def __init__(self, round: _Optional[int] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., overwrite: _Optional[bool] = ..., data: _Optional[bytes] = ..., remaining: _Optional[int] = ..., evaluations: _Optional[int] = ...) -> None: ...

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
