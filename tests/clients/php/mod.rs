//! PHP's libraries, over phpredis.

use crate::program::passes;

#[tokio::test]
async fn symfony() {
    passes("php", "php symfony.php").await;
}

#[tokio::test]
async fn laravel() {
    passes("php", "php laravel.php").await;
}

#[tokio::test]
async fn in_a_full_store() {
    passes("php", "php full_store.php").await;
}
