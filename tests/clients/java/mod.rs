//! Java's libraries. `run.sh` compiles the programs, and sets `CLASSPATH`.

use crate::program::passes;

#[tokio::test]
async fn redisson() {
    passes("java", "java clients.RedissonObjects").await;
}

#[tokio::test]
async fn redisson_through_ten_leader_kills() {
    assert_eq!(passes("java", "java clients.RedissonFailover").await, 10);
}

#[tokio::test]
async fn spring_integration_jedis_and_lettuce() {
    passes("java", "java clients.OtherClients").await;
}

#[tokio::test]
async fn in_a_full_store() {
    passes("java", "java clients.FullStore").await;
}
