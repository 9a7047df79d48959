//! A subscriber that connects to its node again and again, and records what each connection hears.
//!
//! It leaves only on hearing a message that is newer than its wish to leave, so one that has stopped
//! hearing cannot slip away unnoticed. Publishers must therefore outlast it.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::CALL_TIMEOUT,
    journal::Journal,
    nodes::{Ports, SharedNodes, Socket},
    worker::REST_AFTER_FAILURE,
};
use crate::{PATIENCE, history::collections::Subscription};

pub const CHANNEL: &str = "news";
const REQUESTS: [&str; 2] = ["SUBSCRIBE news\r\n", "PSUBSCRIBE n?w*\r\n"];
const STAY_MS_MAX: u64 = 4_000;

type Input = Lines<BufReader<Box<dyn Socket>>>;

pub async fn run(
    nodes: SharedNodes,
    seat: usize,
    journal: Arc<Journal>,
    seed: u64,
    stop: CancellationToken,
) {
    let mut rng = SmallRng::seed_from_u64(seed);
    while !stop.is_cancelled() {
        let (node, request) = (nodes.seated(seat), REQUESTS[rng.random_range(0..2)]);
        let Ok(Ok(mut input)) = timeout(CALL_TIMEOUT, subscribe(&*node, request)).await else {
            sleep(REST_AFTER_FAILURE).await;
            continue;
        };
        let (node, subscribed_us) = (node.number(), journal.now_us() + 1);
        let stay = Duration::from_millis(rng.random_range(0..STAY_MS_MAX));
        let (mut messages, leave_after) = (Vec::new(), OnceLock::new());
        let listen = async {
            while let Ok(frame) = read_frame(&mut input).await {
                let message = frame.last().filter(|_| frame[0].ends_with("message"));
                let message = message.and_then(|text| text.parse().ok());
                messages.push(
                    message.unwrap_or_else(|| panic!("node {node} sent a subscriber {frame:?}")),
                );
                if leave_after.get().is_some_and(|old| messages.last() > Some(old)) {
                    break;
                }
            }
        };
        let lose_patience = async {
            stop.run_until_cancelled(sleep(stay)).await;
            leave_after.get_or_init(|| journal.new_value());
            sleep(PATIENCE).await;
        };
        let fell_silent = tokio::select! {
            () = listen => false,
            () = lose_patience => true,
        };
        journal.record_subscription(Subscription { node, subscribed_us, messages, fell_silent });
    }
}

async fn subscribe(node: &dyn Ports, request: &str) -> io::Result<Input> {
    let mut stream = node.redis().await?;
    stream.write_all(request.as_bytes()).await?;
    let mut input = BufReader::new(stream).lines();
    let frame = read_frame(&mut input).await?;
    assert!(frame[0].ends_with("subscribe"), "{request:?} was answered with {frame:?}");
    Ok(input)
}

/// Reads an array of integers and strings, none of which has a line break. An error reply is an error.
async fn read_frame(input: &mut Input) -> io::Result<Vec<String>> {
    let head = read_line(input).await?;
    let count = head.strip_prefix('*').and_then(|count| count.parse().ok());
    let mut frame = Vec::new();
    for _ in 0_usize..count.ok_or_else(|| io::Error::other(head.clone()))? {
        let line = read_line(input).await?;
        if line.starts_with(':') {
            frame.push(line);
            continue;
        }
        // A node that is killed can leave a number cut short.
        let text = read_line(input).await?;
        if line != format!("${}", text.len()) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        frame.push(text);
    }
    Ok(frame)
}

async fn read_line(input: &mut Input) -> io::Result<String> {
    input.next_line().await?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
