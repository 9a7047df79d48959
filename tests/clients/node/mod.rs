//! Node's libraries.

use crate::program::passes;

#[tokio::test]
async fn ioredis_node_redis_and_redlock() {
    passes("node", "node libraries.cjs").await;
}

#[tokio::test]
async fn redis_semaphore() {
    passes("node", "node semaphore.cjs").await;
}

#[tokio::test]
async fn in_a_full_store() {
    passes("node", "node full_store.cjs").await;
}
