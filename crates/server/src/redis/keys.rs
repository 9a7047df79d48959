//! The commands that go through all of a caller's keys.

use nxkv_machine::Principal;
use nxkv_redis::{KeyListing, Value};

use crate::{error::Error, node::Node};

pub async fn list_keys(node: &Node, by: &Principal, listing: KeyListing) -> Result<Value, Error> {
    let (db, glob) = match listing {
        KeyListing::Names { db, glob } => (db, glob),
        KeyListing::Count { db } => return Ok(Value::Integer(node.count(by, db).await? as i64)),
    };
    let listing = node.list(by, db, glob.prefix()).await?;
    let matching = node.env().threads().blocking(move || {
        let keys = listing.items.into_iter().map(|item| item.key);
        Value::Array(keys.filter(|key| glob.matches(key)).map(Value::Bulk).collect())
    });
    matching.await.map_err(|_| Error::stopping())
}
