from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NodeStatus(_message.Message):
    __slots__ = ("id", "cluster_id", "role", "ready", "leader_id", "term", "applied_index", "revision", "keys", "data_bytes", "data_bytes_max", "version", "grpc_address", "redis_address", "snapshot_index", "level", "level_max", "generation", "snapshot_records", "digest_records")
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ROLE_UNSPECIFIED: _ClassVar[NodeStatus.Role]
        WAITING: _ClassVar[NodeStatus.Role]
        LEARNER: _ClassVar[NodeStatus.Role]
        FOLLOWER: _ClassVar[NodeStatus.Role]
        CANDIDATE: _ClassVar[NodeStatus.Role]
        LEADER: _ClassVar[NodeStatus.Role]
    ROLE_UNSPECIFIED: NodeStatus.Role
    WAITING: NodeStatus.Role
    LEARNER: NodeStatus.Role
    FOLLOWER: NodeStatus.Role
    CANDIDATE: NodeStatus.Role
    LEADER: NodeStatus.Role
    ID_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    LEADER_ID_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    APPLIED_INDEX_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    GRPC_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    REDIS_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_INDEX_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    LEVEL_MAX_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_RECORDS_FIELD_NUMBER: _ClassVar[int]
    id: int
    cluster_id: int
    role: NodeStatus.Role
    ready: bool
    leader_id: int
    term: int
    applied_index: int
    revision: int
    keys: int
    data_bytes: int
    data_bytes_max: int
    version: str
    grpc_address: str
    redis_address: str
    snapshot_index: int
    level: int
    level_max: int
    generation: int
    snapshot_records: int
    digest_records: int
    def __init__(self, id: _Optional[int] = ..., cluster_id: _Optional[int] = ..., role: _Optional[_Union[NodeStatus.Role, str]] = ..., ready: bool = ..., leader_id: _Optional[int] = ..., term: _Optional[int] = ..., applied_index: _Optional[int] = ..., revision: _Optional[int] = ..., keys: _Optional[int] = ..., data_bytes: _Optional[int] = ..., data_bytes_max: _Optional[int] = ..., version: _Optional[str] = ..., grpc_address: _Optional[str] = ..., redis_address: _Optional[str] = ..., snapshot_index: _Optional[int] = ..., level: _Optional[int] = ..., level_max: _Optional[int] = ..., generation: _Optional[int] = ..., snapshot_records: _Optional[int] = ..., digest_records: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("members",)
    class Member(_message.Message):
        __slots__ = ("id", "peer_address", "voter", "status", "error")
        ID_FIELD_NUMBER: _ClassVar[int]
        PEER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
        VOTER_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        id: int
        peer_address: str
        voter: bool
        status: NodeStatus
        error: str
        def __init__(self, id: _Optional[int] = ..., peer_address: _Optional[str] = ..., voter: bool = ..., status: _Optional[_Union[NodeStatus, _Mapping]] = ..., error: _Optional[str] = ...) -> None: ...
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[StatusResponse.Member]
    def __init__(self, members: _Optional[_Iterable[_Union[StatusResponse.Member, _Mapping]]] = ...) -> None: ...

class InitRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InitResponse(_message.Message):
    __slots__ = ("cluster_id", "nodes")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    cluster_id: int
    nodes: int
    def __init__(self, cluster_id: _Optional[int] = ..., nodes: _Optional[int] = ...) -> None: ...

class AddRequest(_message.Message):
    __slots__ = ("peer_address",)
    PEER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    peer_address: str
    def __init__(self, peer_address: _Optional[str] = ...) -> None: ...

class AddProgress(_message.Message):
    __slots__ = ("id", "applied_index", "target_index", "voter")
    ID_FIELD_NUMBER: _ClassVar[int]
    APPLIED_INDEX_FIELD_NUMBER: _ClassVar[int]
    TARGET_INDEX_FIELD_NUMBER: _ClassVar[int]
    VOTER_FIELD_NUMBER: _ClassVar[int]
    id: int
    applied_index: int
    target_index: int
    voter: bool
    def __init__(self, id: _Optional[int] = ..., applied_index: _Optional[int] = ..., target_index: _Optional[int] = ..., voter: bool = ...) -> None: ...

class RemoveRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class RemoveResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TransferRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class TransferResponse(_message.Message):
    __slots__ = ("leader_id",)
    LEADER_ID_FIELD_NUMBER: _ClassVar[int]
    leader_id: int
    def __init__(self, leader_id: _Optional[int] = ...) -> None: ...

class MoveRequest(_message.Message):
    __slots__ = ("id", "peer_address")
    ID_FIELD_NUMBER: _ClassVar[int]
    PEER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    id: int
    peer_address: str
    def __init__(self, id: _Optional[int] = ..., peer_address: _Optional[str] = ...) -> None: ...

class MoveResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckResponse(_message.Message):
    __slots__ = ("agree", "index", "replicas")
    class Replica(_message.Message):
        __slots__ = ("id", "digest", "error")
        ID_FIELD_NUMBER: _ClassVar[int]
        DIGEST_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        id: int
        digest: int
        error: str
        def __init__(self, id: _Optional[int] = ..., digest: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...
    AGREE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    agree: bool
    index: int
    replicas: _containers.RepeatedCompositeFieldContainer[CheckResponse.Replica]
    def __init__(self, agree: bool = ..., index: _Optional[int] = ..., replicas: _Optional[_Iterable[_Union[CheckResponse.Replica, _Mapping]]] = ...) -> None: ...

class SetLimitRequest(_message.Message):
    __slots__ = ("data_bytes_max",)
    DATA_BYTES_MAX_FIELD_NUMBER: _ClassVar[int]
    data_bytes_max: int
    def __init__(self, data_bytes_max: _Optional[int] = ...) -> None: ...

class SetLimitResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupChunk(_message.Message):
    __slots__ = ("data", "total_bytes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    total_bytes: int
    def __init__(self, data: _Optional[bytes] = ..., total_bytes: _Optional[int] = ...) -> None: ...
