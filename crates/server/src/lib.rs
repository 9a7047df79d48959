//! An nxkv node: replication, and the gRPC and Redis listeners.
