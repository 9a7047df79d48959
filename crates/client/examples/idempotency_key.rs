// A payment request arrives three times, and the card is charged once.

use std::{env, time::Duration};

use nxkv_client::{Client, Guard, LOCAL_ENDPOINTS, Result, Set, Txn};

const PENDING: &[u8] = b"pending";

/// Returns the receipt, or `None` if another attempt is under way and the caller should ask later.
async fn pay(client: &Client, request_id: &str) -> Result<Option<Vec<u8>>> {
    let key = format!("payment/{request_id}");
    // If this process dies, the claim runs out and a later attempt does the work.
    let claim = client.set_nx(&key, PENDING, Some(Duration::from_secs(60))).await?;
    if let Some(earlier) = claim.holder {
        return Ok((earlier.value != PENDING).then(|| earlier.value.to_vec()));
    }

    println!("charging the card");
    let receipt = b"receipt 1".to_vec();

    // The token keeps an attempt that outlived its claim from overwriting a later one's record.
    let record = Set::new(&key, &receipt).ttl(Duration::from_secs(24 * 60 * 60));
    client.txn(Txn::new().when(Guard::token(&key, claim.token)).then(record)).await?;
    Ok(Some(receipt))
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    let request_id = format!("{:x}", rand::random::<u128>());
    let (first, second) = tokio::join!(pay(&client, &request_id), pay(&client, &request_id));
    first.and(second)?;
    let receipt = pay(&client, &request_id).await?.unwrap_or_default();
    println!("the retry got {}", receipt.escape_ascii());
    Ok(())
}
