//! Ruby's libraries.

use crate::program::passes;

#[tokio::test]
async fn sidekiq() {
    passes("ruby", "ruby sidekiq_test.rb --exclude /full_store/").await;
}

#[tokio::test]
async fn in_a_full_store() {
    passes("ruby", "ruby sidekiq_test.rb --name /full_store/").await;
}
