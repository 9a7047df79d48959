// Two players grab for one gold bucket, and exactly one gets it.

use std::{env, time::Duration};

use nxkv_client::{Client, LOCAL_ENDPOINTS};

#[tokio::main]
async fn main() -> Result<(), nxkv_client::Error> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    let grab = async |player, ttl| {
        let won = client.set_nx("goldbucket", player, ttl).await?.set;
        println!("SETNX goldbucket {player} -> {}", u8::from(won));
        Ok::<_, nxkv_client::Error>(())
    };

    grab("100", None).await?;
    grab("200", None).await?;
    if let Some(item) = client.get("goldbucket").await? {
        println!("GET goldbucket -> {}", item.value.escape_ascii());
    }

    // Deleting the key frees the bucket.
    println!("DEL goldbucket -> {}", client.del(["goldbucket"]).await?);
    let mut changes = client.watch("goldbucket").start().await?;
    grab("200", Some(Duration::from_millis(500))).await?;

    // So does its TTL.
    while changes.next().await?.kind() != nxkv_client::EventKind::Expire {}
    println!("goldbucket expired");
    grab("100", None).await?;
    println!("DEL goldbucket -> {}", client.del(["goldbucket"]).await?);
    Ok(())
}
