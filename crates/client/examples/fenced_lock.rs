// A job's write is refused if its lock has passed to another, however long this process was paused.

use std::{env, time::Duration};

use nxkv_client::{Client, LOCAL_ENDPOINTS, Result, Set, Txn};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    let lock = client.lock("report/lock", Duration::from_secs(10)).acquire().await?;
    let write = Txn::new().when(lock.fence()).then(Set::new("report/body", "all is well"));
    println!("{}", if client.txn(write).await?.succeeded { "written" } else { "refused" });
    lock.release().await?;
    Ok(())
}
