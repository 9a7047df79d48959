// A lock's holder has died. Five clients notice at once, and just one takes over.

use std::{
    env,
    time::{Duration, SystemTime},
};

use futures::future::try_join_all;
use nxkv_client::{Client, LOCAL_ENDPOINTS, Result};

const LEASE: Duration = Duration::from_millis(500);

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    with_getset(&client).await?;
    with_ttl(&client).await
}

/// The classic form: the lock's value is its deadline, so it trusts every client's wall clock.
async fn with_getset(client: &Client) -> Result<()> {
    const LOCK: &str = "dead-holder/getset";
    client.set(LOCK, (unix_ms() + LEASE.as_millis()).to_string()).await?;
    tokio::time::sleep(LEASE * 2).await;

    let take_over = async |_| -> Result<bool> {
        let deadline = (unix_ms() + 60_000).to_string();
        let reply = client.set_nx(LOCK, &deadline, None).await?;
        let Some(holder) = reply.holder else { return Ok(reply.set) };
        if !has_passed(&holder.value) {
            return Ok(false);
        }
        // Several may get this far. Only the first finds the stale deadline still there.
        let previous = client.get_set(LOCK, &deadline).await?.previous;
        Ok(previous.is_none_or(|previous| has_passed(&previous.value)))
    };
    let took_over = try_join_all((0..5).map(take_over)).await?;
    println!("GETSET: {} of 5 took over", took_over.iter().filter(|&&won| won).count());
    client.del([LOCK]).await?;
    Ok(())
}

/// The simpler form: the cluster's clock ends the lock, and its value names the holder.
async fn with_ttl(client: &Client) -> Result<()> {
    const LOCK: &str = "dead-holder/ttl";
    client.set_nx(LOCK, "the dead holder", Some(LEASE)).await?;
    while client.ttl(LOCK).await?.exists {
        tokio::time::sleep(LEASE).await;
    }

    let owners = ["ann", "bob", "cat", "dan", "eve"];
    let ttl = Some(Duration::from_secs(60));
    let replies = try_join_all(owners.map(|owner| client.set_nx(LOCK, owner, ttl))).await?;
    println!("TTL: {} of 5 took over", replies.iter().filter(|reply| reply.set).count());

    // A holder that was only paused cannot free its successor's lock.
    println!("the old holder released {}", client.del_if_equal([LOCK], "the dead holder").await?);
    for (owner, _) in owners.iter().zip(replies).filter(|(_, reply)| reply.set) {
        println!("the new holder released {}", client.del_if_equal([LOCK], owner).await?);
    }
    Ok(())
}

fn unix_ms() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
}

fn has_passed(deadline: &[u8]) -> bool {
    String::from_utf8_lossy(deadline).parse().is_ok_and(|deadline: u128| deadline < unix_ms())
}
