from nxkv.v1 import kv_pb2 as _kv_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HeldLock(_message.Message):
    __slots__ = ("key", "owner", "token", "ttl_ms", "waiters", "type")
    KEY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    WAITERS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    owner: bytes
    token: int
    ttl_ms: int
    waiters: int
    type: _kv_pb2.ValueType
    def __init__(self, key: _Optional[bytes] = ..., owner: _Optional[bytes] = ..., token: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., waiters: _Optional[int] = ..., type: _Optional[_Union[_kv_pb2.ValueType, str]] = ...) -> None: ...

class AcquireRequest(_message.Message):
    __slots__ = ("key", "owner", "ttl_ms", "wait_ms", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    owner: bytes
    ttl_ms: int
    wait_ms: int
    db: int
    def __init__(self, key: _Optional[bytes] = ..., owner: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., wait_ms: _Optional[int] = ..., db: _Optional[int] = ...) -> None: ...

class AcquireResponse(_message.Message):
    __slots__ = ("acquired", "token", "holder")
    ACQUIRED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    acquired: bool
    token: int
    holder: HeldLock
    def __init__(self, acquired: bool = ..., token: _Optional[int] = ..., holder: _Optional[_Union[HeldLock, _Mapping]] = ...) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ("key", "owner", "ttl_ms", "token", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    owner: bytes
    ttl_ms: int
    token: int
    db: int
    def __init__(self, key: _Optional[bytes] = ..., owner: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., token: _Optional[int] = ..., db: _Optional[int] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ("held", "token")
    HELD_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    held: bool
    token: int
    def __init__(self, held: bool = ..., token: _Optional[int] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("key", "owner", "token", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    owner: bytes
    token: int
    db: int
    id: _kv_pb2.RequestId
    def __init__(self, key: _Optional[bytes] = ..., owner: _Optional[bytes] = ..., token: _Optional[int] = ..., db: _Optional[int] = ..., id: _Optional[_Union[_kv_pb2.RequestId, _Mapping]] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ("released",)
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    released: bool
    def __init__(self, released: bool = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("prefix", "after", "limit", "db")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    prefix: bytes
    after: bytes
    limit: int
    db: int
    def __init__(self, prefix: _Optional[bytes] = ..., after: _Optional[bytes] = ..., limit: _Optional[int] = ..., db: _Optional[int] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("locks", "next_after")
    LOCKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_AFTER_FIELD_NUMBER: _ClassVar[int]
    locks: _containers.RepeatedCompositeFieldContainer[HeldLock]
    next_after: bytes
    def __init__(self, locks: _Optional[_Iterable[_Union[HeldLock, _Mapping]]] = ..., next_after: _Optional[bytes] = ...) -> None: ...
