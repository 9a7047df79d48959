from nxkv.v1 import kv_pb2 as _kv_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WatchRequest(_message.Message):
    __slots__ = ("key", "prefix", "from_revision", "initial_state", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    FROM_REVISION_FIELD_NUMBER: _ClassVar[int]
    INITIAL_STATE_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    prefix: bool
    from_revision: int
    initial_state: bool
    db: int
    def __init__(self, key: _Optional[bytes] = ..., prefix: bool = ..., from_revision: _Optional[int] = ..., initial_state: bool = ..., db: _Optional[int] = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ("events", "revision", "initial")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    INITIAL_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    revision: int
    initial: bool
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., revision: _Optional[int] = ..., initial: bool = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("kind", "key", "value", "revision", "token", "type")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Event.Kind]
        PUT: _ClassVar[Event.Kind]
        DELETE: _ClassVar[Event.Kind]
        EXPIRE: _ClassVar[Event.Kind]
        FLUSH: _ClassVar[Event.Kind]
    KIND_UNSPECIFIED: Event.Kind
    PUT: Event.Kind
    DELETE: Event.Kind
    EXPIRE: Event.Kind
    FLUSH: Event.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    kind: Event.Kind
    key: bytes
    value: bytes
    revision: int
    token: int
    type: _kv_pb2.ValueType
    def __init__(self, kind: _Optional[_Union[Event.Kind, str]] = ..., key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., revision: _Optional[int] = ..., token: _Optional[int] = ..., type: _Optional[_Union[_kv_pb2.ValueType, str]] = ...) -> None: ...
