//! Clients that provoke what the fault suite's do not: evictions, a script that meets the data limit
//! halfway, and TTLs and waits that outlast several elections.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use nxkv_machine::Change;
use nxkv_proto::v1::OpenSessionRequest;
use nxkv_tests::{
    checks::{Verdict, Violation},
    harness::grpc::Kv,
    history::{Key, Outcome, Request, Workload},
    traffic::{Clients, Line, Nodes, Protocol, Worker},
};
use parking_lot::Mutex;
use redis::{Pipeline, Script, Value};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    paths::RarePath,
    truth::{Truth, stored},
    world::World,
};

const REST: Duration = Duration::from_millis(150);
/// Above the keys and values of the other clients.
const FIRST_TIMER: u32 = 1_000_000;
/// A SCAN looks at 256 keys at least. Each count above that has a cursor of its own.
const SCANNED_KEYS: usize = 280;

/// Its first write adds nothing, and its second more than a full store lets pass.
const PAIR: &str = "
    redis.call('SET', 'pair/first', ARGV[1])
    redis.call('SET', 'pair/' .. ARGV[1], string.rep('x', 1500), 'PX', 100)";
/// Every value of a pair has as many digits as this.
const FIRST_PAIR: i64 = 1_000_000;
/// So many scripts that differ only in a comment take turns.
const PAIR_SCRIPTS: i64 = 12;

/// Each run of [`PAIR`], by its value, and whether it was applied if that is known.
pub type Pairs = Arc<Mutex<Vec<(i64, Option<bool>)>>>;

pub struct Chores {
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Chores {
    pub fn start(world: &Arc<World>, clients: &mut Clients, pairs: Pairs) -> Self {
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        let seat = || rand::random_range(0..world.plan.nodes);
        tasks.spawn(set_timers(clients.worker(0, Protocol::Redis, seat()), stop.clone()));
        tasks.spawn(write_pairs(clients.line(Protocol::Redis, seat()), pairs, stop.clone()));
        tasks.spawn(open_sessions(world.clone(), seat(), stop.clone()));
        for first_owner in [FIRST_TIMER, 2 * FIRST_TIMER] {
            let worker = clients.worker(0, Protocol::Grpc, seat());
            tasks.spawn(wait_long(worker, first_owner.into(), stop.clone()));
        }
        if world.plan.has_scans {
            tasks.spawn(scan([0, 1].map(|seat| clients.line(Protocol::Redis, seat)), stop.clone()));
        }
        Self { stop, tasks }
    }

    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}

async fn set_timers(mut worker: Worker, stop: CancellationToken) {
    for number in (FIRST_TIMER..).take_while(|_| !stop.is_cancelled()) {
        let ttl_ms = Some(rand::random_range(1_000..6_000));
        let request = Request::SetNx { value: number.into(), ttl_ms };
        worker.ask(Key { workload: Workload::Lease, number }, request).await;
        sleep(3 * REST).await;
    }
}

/// The lock is held for longer than the lease of a waiter whose node has fallen silent.
async fn wait_long(mut worker: Worker, first_owner: i64, stop: CancellationToken) {
    let key = Key { workload: Workload::Fair, number: FIRST_TIMER };
    for owner in (first_owner..).take_while(|_| !stop.is_cancelled()) {
        worker.ask(key, Request::Acquire { owner, ttl_ms: 15_000, wait_ms: 1_500 }).await;
    }
}

async fn open_sessions(world: Arc<World>, first_seat: usize, stop: CancellationToken) {
    for seat in (first_seat..).take_while(|_| !stop.is_cancelled()) {
        let mut kv = Kv::new(world.seated(seat).grpc());
        // It soon leaves a node that is cut off, whose session is the one to crowd out.
        while !stop.is_cancelled() {
            sleep(world.plan.session_pause).await;
            if !matches!(timeout(REST, kv.open_session(OpenSessionRequest {})).await, Ok(Ok(_))) {
                break;
            }
        }
    }
}

async fn write_pairs(mut line: Line, pairs: Pairs, stop: CancellationToken) {
    let mut loaded = BTreeSet::new();
    for value in (FIRST_PAIR..).take_while(|_| !stop.is_cancelled()) {
        let body = format!("{PAIR} -- {}", rand::random_range(0..PAIR_SCRIPTS));
        let mut pipe = Pipeline::new();
        match loaded.contains(&body) {
            true => pipe.cmd("EVALSHA").arg((Script::new(&body).get_hash(), 0, value)),
            false => pipe.cmd("EVAL").arg((&body, 0, value)),
        };
        let result = send(&mut line, &pipe).await;
        let is_applied = match &result {
            Ok(_) => {
                loaded.insert(body);
                Some(true)
            }
            Err(Outcome::Unknown(_)) => None,
            Err(Outcome::NotApplied(_)) => Some(false),
            Err(Outcome::Full) => {
                RarePath::ScriptRefusedHalfway.take();
                Some(false)
            }
            Err(Outcome::Nonsense(error)) if error.starts_with("NOSCRIPT") => {
                RarePath::ScriptEvicted.take();
                loaded.remove(&body);
                Some(false)
            }
            Err(odd) => panic!("no fault excuses this answer to a script: {odd:?}"),
        };
        pairs.lock().push((value, is_applied));
    }
}

/// A script did all of its work or none, and its caller was told which.
pub fn check_pairs(pairs: &Pairs, truth: &Truth) -> Verdict {
    let puts = || truth.events().filter(|it| it.change == Change::Put);
    let firsts = puts().filter(|event| event.key == "pair/first").filter_map(stored);
    let firsts: Vec<_> = firsts.map(|(value, _)| value).collect();
    let seconds = puts().filter_map(|event| str::from_utf8(event.key.strip_prefix(b"pair/")?).ok());
    let seconds: Vec<i64> = seconds.filter_map(|value| value.parse().ok()).collect();
    for &(value, is_applied) in pairs.lock().iter() {
        let runs = [&firsts, &seconds].map(|it| it.iter().filter(|&&put| put == value).count());
        let expected = is_applied.map_or(runs[0].min(1), usize::from);
        if runs != [expected; 2] {
            let what =
                format!("the writes of script {value} ran {runs:?} times, and not {expected}");
            return Err(Violation { key: None, what });
        }
    }
    Ok(())
}

/// Begins scans on one node, and goes on with old ones on another. A cursor works, or is refused.
async fn scan([mut near, mut far]: [Line; 2], stop: CancellationToken) {
    let keys: BTreeSet<_> = (0..SCANNED_KEYS).map(|number| format!("scan/{number:03}")).collect();
    let mut fill = Pipeline::new();
    fill.cmd("MSET").arg(keys.iter().map(|key| (key, "")).collect::<Vec<_>>());
    while !stop.is_cancelled() && send(&mut near, &fill).await.is_err() {}

    let from = |cursor: u64| {
        let (mut pipe, count) = (Pipeline::new(), rand::random_range(256..SCANNED_KEYS));
        pipe.cmd("SCAN").arg((cursor, "MATCH", "scan/*", "COUNT", count));
        pipe
    };
    let page = |reply| redis::from_redis_value::<(u64, Vec<String>)>(reply).expect("it is a page");
    let mut begun = Vec::new();
    while !stop.is_cancelled() {
        begun.extend(send(&mut near, &from(0)).await.map(page));
        if begun.len() < 12 {
            continue;
        }
        let (cursor, first) = begun.swap_remove(rand::random_range(0..begun.len()));
        match send(&mut far, &from(cursor)).await.map(page) {
            Ok((_, rest)) => assert!(first.iter().chain(&rest).eq(&keys), "{first:?} {rest:?}"),
            Err(Outcome::Nonsense(error)) => {
                assert!(error.contains("invalid cursor"), "no fault excuses {error}");
                RarePath::CursorEvicted.take();
            }
            Err(_) => {}
        }
    }
}

/// Rests, and then sends commands together. It gives the last reply.
async fn send(line: &mut Line, pipe: &Pipeline) -> Result<Value, Outcome> {
    sleep(REST).await;
    line.connect().await.ok_or_else(|| Outcome::NotApplied("no connection".to_owned()))?;
    line.exchange(pipe).await
}
