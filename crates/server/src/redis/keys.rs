//! The commands that go through all of a caller's keys.

use nxkv_machine::Principal;
use nxkv_redis::{KeyListing, Value};

use crate::{error::Error, node::Node};

pub async fn list_keys(node: &Node, by: &Principal, listing: KeyListing) -> Result<Value, Error> {
    Ok(match listing {
        KeyListing::Names { db, glob } => {
            let items = node.list(by, db, glob).await?.items;
            Value::Array(items.into_iter().map(|item| Value::Bulk(item.key)).collect())
        }
        KeyListing::Count { db } => Value::Integer(node.count(by, db).await? as i64),
    })
}
