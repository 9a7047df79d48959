from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ValueType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STRING: _ClassVar[ValueType]
    HASH: _ClassVar[ValueType]
    LIST: _ClassVar[ValueType]
    SET: _ClassVar[ValueType]
    SORTED_SET: _ClassVar[ValueType]

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    INVALID: _ClassVar[Reason]
    NOT_A_NUMBER: _ClassVar[Reason]
    FULL: _ClassVar[Reason]
    OVERLOADED: _ClassVar[Reason]
    UNAVAILABLE: _ClassVar[Reason]
    SESSION_EXPIRED: _ClassVar[Reason]
    STALE_REQUEST: _ClassVar[Reason]
    HISTORY_GONE: _ClassVar[Reason]
    UNAUTHENTICATED: _ClassVar[Reason]
    FORBIDDEN: _ClassVar[Reason]
    REFUSED: _ClassVar[Reason]
    WRONG_TYPE: _ClassVar[Reason]
STRING: ValueType
HASH: ValueType
LIST: ValueType
SET: ValueType
SORTED_SET: ValueType
REASON_UNSPECIFIED: Reason
INVALID: Reason
NOT_A_NUMBER: Reason
FULL: Reason
OVERLOADED: Reason
UNAVAILABLE: Reason
SESSION_EXPIRED: Reason
STALE_REQUEST: Reason
HISTORY_GONE: Reason
UNAUTHENTICATED: Reason
FORBIDDEN: Reason
REFUSED: Reason
WRONG_TYPE: Reason

class RequestId(_message.Message):
    __slots__ = ("session", "sequence", "done_below")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DONE_BELOW_FIELD_NUMBER: _ClassVar[int]
    session: int
    sequence: int
    done_below: int
    def __init__(self, session: _Optional[int] = ..., sequence: _Optional[int] = ..., done_below: _Optional[int] = ...) -> None: ...

class Item(_message.Message):
    __slots__ = ("key", "value", "ttl_ms", "revision", "token", "type")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    ttl_ms: int
    revision: int
    token: int
    type: ValueType
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., revision: _Optional[int] = ..., token: _Optional[int] = ..., type: _Optional[_Union[ValueType, str]] = ...) -> None: ...

class SetRequest(_message.Message):
    __slots__ = ("key", "value", "ttl_ms", "keep_ttl", "if_absent", "if_present", "if_equal", "if_not_equal", "return_previous", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    KEEP_TTL_FIELD_NUMBER: _ClassVar[int]
    IF_ABSENT_FIELD_NUMBER: _ClassVar[int]
    IF_PRESENT_FIELD_NUMBER: _ClassVar[int]
    IF_EQUAL_FIELD_NUMBER: _ClassVar[int]
    IF_NOT_EQUAL_FIELD_NUMBER: _ClassVar[int]
    RETURN_PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    ttl_ms: int
    keep_ttl: bool
    if_absent: bool
    if_present: bool
    if_equal: bytes
    if_not_equal: bytes
    return_previous: bool
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., keep_ttl: bool = ..., if_absent: bool = ..., if_present: bool = ..., if_equal: _Optional[bytes] = ..., if_not_equal: _Optional[bytes] = ..., return_previous: bool = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class SetResponse(_message.Message):
    __slots__ = ("set", "previous", "token")
    SET_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    set: bool
    previous: Item
    token: int
    def __init__(self, set: bool = ..., previous: _Optional[_Union[Item, _Mapping]] = ..., token: _Optional[int] = ...) -> None: ...

class SetNxRequest(_message.Message):
    __slots__ = ("key", "value", "ttl_ms", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    ttl_ms: int
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class SetNxResponse(_message.Message):
    __slots__ = ("set", "holder", "token")
    SET_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    set: bool
    holder: Item
    token: int
    def __init__(self, set: bool = ..., holder: _Optional[_Union[Item, _Mapping]] = ..., token: _Optional[int] = ...) -> None: ...

class GetSetRequest(_message.Message):
    __slots__ = ("key", "value", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class GetSetResponse(_message.Message):
    __slots__ = ("previous", "token")
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    previous: Item
    token: int
    def __init__(self, previous: _Optional[_Union[Item, _Mapping]] = ..., token: _Optional[int] = ...) -> None: ...

class DelRequest(_message.Message):
    __slots__ = ("keys", "if_equal", "db", "id")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    IF_EQUAL_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    if_equal: bytes
    db: int
    id: RequestId
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., if_equal: _Optional[bytes] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class DelResponse(_message.Message):
    __slots__ = ("deleted",)
    DELETED_FIELD_NUMBER: _ClassVar[int]
    deleted: int
    def __init__(self, deleted: _Optional[int] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("key", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    db: int
    def __init__(self, key: _Optional[bytes] = ..., db: _Optional[int] = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ("item",)
    ITEM_FIELD_NUMBER: _ClassVar[int]
    item: Item
    def __init__(self, item: _Optional[_Union[Item, _Mapping]] = ...) -> None: ...

class ExpireRequest(_message.Message):
    __slots__ = ("key", "ttl_ms", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    ttl_ms: int
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., ttl_ms: _Optional[int] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class ExpireResponse(_message.Message):
    __slots__ = ("changed",)
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    def __init__(self, changed: bool = ...) -> None: ...

class PersistRequest(_message.Message):
    __slots__ = ("key", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class PersistResponse(_message.Message):
    __slots__ = ("changed",)
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    def __init__(self, changed: bool = ...) -> None: ...

class TtlRequest(_message.Message):
    __slots__ = ("key", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    db: int
    def __init__(self, key: _Optional[bytes] = ..., db: _Optional[int] = ...) -> None: ...

class TtlResponse(_message.Message):
    __slots__ = ("exists", "ttl_ms", "type")
    EXISTS_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    exists: bool
    ttl_ms: int
    type: ValueType
    def __init__(self, exists: bool = ..., ttl_ms: _Optional[int] = ..., type: _Optional[_Union[ValueType, str]] = ...) -> None: ...

class IncrRequest(_message.Message):
    __slots__ = ("key", "by", "db", "id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    by: int
    db: int
    id: RequestId
    def __init__(self, key: _Optional[bytes] = ..., by: _Optional[int] = ..., db: _Optional[int] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class IncrResponse(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: int
    def __init__(self, value: _Optional[int] = ...) -> None: ...

class ScanRequest(_message.Message):
    __slots__ = ("prefix", "after", "limit", "keys_only", "db")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    KEYS_ONLY_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    prefix: bytes
    after: bytes
    limit: int
    keys_only: bool
    db: int
    def __init__(self, prefix: _Optional[bytes] = ..., after: _Optional[bytes] = ..., limit: _Optional[int] = ..., keys_only: bool = ..., db: _Optional[int] = ...) -> None: ...

class ScanResponse(_message.Message):
    __slots__ = ("items", "next_after")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NEXT_AFTER_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    next_after: bytes
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., next_after: _Optional[bytes] = ...) -> None: ...

class Guard(_message.Message):
    __slots__ = ("key", "exists", "equal", "not_equal", "revision", "token", "db")
    KEY_FIELD_NUMBER: _ClassVar[int]
    EXISTS_FIELD_NUMBER: _ClassVar[int]
    EQUAL_FIELD_NUMBER: _ClassVar[int]
    NOT_EQUAL_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    exists: bool
    equal: bytes
    not_equal: bytes
    revision: int
    token: int
    db: int
    def __init__(self, key: _Optional[bytes] = ..., exists: bool = ..., equal: _Optional[bytes] = ..., not_equal: _Optional[bytes] = ..., revision: _Optional[int] = ..., token: _Optional[int] = ..., db: _Optional[int] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("set", "set_nx", "get_set", "get", "expire", "persist", "ttl", "incr", "scan")
    SET_FIELD_NUMBER: _ClassVar[int]
    SET_NX_FIELD_NUMBER: _ClassVar[int]
    GET_SET_FIELD_NUMBER: _ClassVar[int]
    DEL_FIELD_NUMBER: _ClassVar[int]
    GET_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_FIELD_NUMBER: _ClassVar[int]
    PERSIST_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    INCR_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    set: SetRequest
    set_nx: SetNxRequest
    get_set: GetSetRequest
    get: GetRequest
    expire: ExpireRequest
    persist: PersistRequest
    ttl: TtlRequest
    incr: IncrRequest
    scan: ScanRequest
    def __init__(self, set: _Optional[_Union[SetRequest, _Mapping]] = ..., set_nx: _Optional[_Union[SetNxRequest, _Mapping]] = ..., get_set: _Optional[_Union[GetSetRequest, _Mapping]] = ..., get: _Optional[_Union[GetRequest, _Mapping]] = ..., expire: _Optional[_Union[ExpireRequest, _Mapping]] = ..., persist: _Optional[_Union[PersistRequest, _Mapping]] = ..., ttl: _Optional[_Union[TtlRequest, _Mapping]] = ..., incr: _Optional[_Union[IncrRequest, _Mapping]] = ..., scan: _Optional[_Union[ScanRequest, _Mapping]] = ..., **kwargs) -> None: ...

class OperationResult(_message.Message):
    __slots__ = ("set", "set_nx", "get_set", "get", "expire", "persist", "ttl", "incr", "scan")
    SET_FIELD_NUMBER: _ClassVar[int]
    SET_NX_FIELD_NUMBER: _ClassVar[int]
    GET_SET_FIELD_NUMBER: _ClassVar[int]
    DEL_FIELD_NUMBER: _ClassVar[int]
    GET_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_FIELD_NUMBER: _ClassVar[int]
    PERSIST_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    INCR_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    set: SetResponse
    set_nx: SetNxResponse
    get_set: GetSetResponse
    get: GetResponse
    expire: ExpireResponse
    persist: PersistResponse
    ttl: TtlResponse
    incr: IncrResponse
    scan: ScanResponse
    def __init__(self, set: _Optional[_Union[SetResponse, _Mapping]] = ..., set_nx: _Optional[_Union[SetNxResponse, _Mapping]] = ..., get_set: _Optional[_Union[GetSetResponse, _Mapping]] = ..., get: _Optional[_Union[GetResponse, _Mapping]] = ..., expire: _Optional[_Union[ExpireResponse, _Mapping]] = ..., persist: _Optional[_Union[PersistResponse, _Mapping]] = ..., ttl: _Optional[_Union[TtlResponse, _Mapping]] = ..., incr: _Optional[_Union[IncrResponse, _Mapping]] = ..., scan: _Optional[_Union[ScanResponse, _Mapping]] = ..., **kwargs) -> None: ...

class TxnRequest(_message.Message):
    __slots__ = ("guards", "then", "otherwise", "id")
    GUARDS_FIELD_NUMBER: _ClassVar[int]
    THEN_FIELD_NUMBER: _ClassVar[int]
    OTHERWISE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    guards: _containers.RepeatedCompositeFieldContainer[Guard]
    then: _containers.RepeatedCompositeFieldContainer[Operation]
    otherwise: _containers.RepeatedCompositeFieldContainer[Operation]
    id: RequestId
    def __init__(self, guards: _Optional[_Iterable[_Union[Guard, _Mapping]]] = ..., then: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., otherwise: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., id: _Optional[_Union[RequestId, _Mapping]] = ...) -> None: ...

class TxnResponse(_message.Message):
    __slots__ = ("succeeded", "results", "revision")
    SUCCEEDED_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    succeeded: bool
    results: _containers.RepeatedCompositeFieldContainer[OperationResult]
    revision: int
    def __init__(self, succeeded: bool = ..., results: _Optional[_Iterable[_Union[OperationResult, _Mapping]]] = ..., revision: _Optional[int] = ...) -> None: ...

class OpenSessionRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class PipelineRequest(_message.Message):
    __slots__ = ("calls",)
    class Call(_message.Message):
        __slots__ = ("tag", "txn", "timeout_ms")
        TAG_FIELD_NUMBER: _ClassVar[int]
        TXN_FIELD_NUMBER: _ClassVar[int]
        TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
        tag: int
        txn: TxnRequest
        timeout_ms: int
        def __init__(self, tag: _Optional[int] = ..., txn: _Optional[_Union[TxnRequest, _Mapping]] = ..., timeout_ms: _Optional[int] = ...) -> None: ...
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[PipelineRequest.Call]
    def __init__(self, calls: _Optional[_Iterable[_Union[PipelineRequest.Call, _Mapping]]] = ...) -> None: ...

class PipelineResponse(_message.Message):
    __slots__ = ("answers", "follower")
    class Answer(_message.Message):
        __slots__ = ("tag", "txn", "failure")
        TAG_FIELD_NUMBER: _ClassVar[int]
        TXN_FIELD_NUMBER: _ClassVar[int]
        FAILURE_FIELD_NUMBER: _ClassVar[int]
        tag: int
        txn: TxnResponse
        failure: Failure
        def __init__(self, tag: _Optional[int] = ..., txn: _Optional[_Union[TxnResponse, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    FOLLOWER_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[PipelineResponse.Answer]
    follower: bool
    def __init__(self, answers: _Optional[_Iterable[_Union[PipelineResponse.Answer, _Mapping]]] = ..., follower: bool = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("reason", "message", "not_applied")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NOT_APPLIED_FIELD_NUMBER: _ClassVar[int]
    reason: Reason
    message: str
    not_applied: bool
    def __init__(self, reason: _Optional[_Union[Reason, str]] = ..., message: _Optional[str] = ..., not_applied: bool = ...) -> None: ...
