// Three workers take turns to lead, and only the leader of the moment can write.

use std::{env, time::Duration};

use nxkv_client::{Client, LOCAL_ENDPOINTS, Op, Result, Txn};

async fn worker(client: &Client, name: &str) -> Result<()> {
    let leadership = client.election("scheduler").campaign(name, Duration::from_secs(10)).await?;
    println!("{name} leads");
    let lead = async {
        for _ in 0..3 {
            // nxkv itself refuses this once another leads, however long this process was paused.
            let tick = Txn::new().when(leadership.fence()).then(Op::incr("scheduler/ticks", 1));
            if !client.txn(tick).await?.succeeded {
                break;
            }
        }
        Ok::<_, nxkv_client::Error>(())
    };
    tokio::select! {
        result = lead => result?,
        loss = leadership.lost() => println!("{name} lost the lead, as {loss}"),
    }
    println!("{name} resigns");
    leadership.resign().await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("NXKV_ENDPOINTS").unwrap_or(LOCAL_ENDPOINTS.into()))?;
    tokio::try_join!(worker(&client, "ann"), worker(&client, "bob"), worker(&client, "cat"))?;
    Ok(())
}
