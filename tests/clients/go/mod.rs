//! Go's libraries. `run.sh` compiles their tests into `go-clients`.

use crate::program::passes;

#[tokio::test]
async fn go_redis_and_redsync() {
    passes("go", "go-clients -test.v -test.skip FullStore").await;
}

#[tokio::test]
async fn in_a_full_store() {
    passes("go", "go-clients -test.v -test.run FullStore").await;
}
