// A payment request arrives twice, and the card is charged once.

use std::{env, time::Duration};

use nxkv_client::{Client, LOCAL_ENDPOINTS, Once, Result};

const TTL: Duration = Duration::from_secs(30);
const KEEP: Duration = Duration::from_secs(24 * 60 * 60);

async fn charge() -> Result<&'static str> {
    println!("charging the card");
    Ok("receipt 1")
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    let key = format!("payment/{:x}", rand::random::<u128>());
    for _ in 0..2 {
        match client.once(&key, TTL, KEEP, charge()).await? {
            Once::Done(receipt) => println!("got {}", receipt.escape_ascii()),
            Once::UnderWay => println!("ask again later"),
        }
    }
    Ok(())
}
