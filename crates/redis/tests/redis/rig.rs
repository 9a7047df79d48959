//! A one-node server in memory, with a clock that moves only when told.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{
    Conclusion, ListingRange, Memory, Principal, View, apply,
    command::{Batch, Clock, Entry, Outcome, Txn, User, outcome},
    level::LEVEL_MAX,
    limits::Capacities,
};
use nxkv_redis::{
    ClientInfo, Dispatch, Host, KeyListing, PlannedTxn, RedisSession, ReplySlot, Request,
    RoundResult, ScriptEngine, ScriptJob, ScriptLane, ServerInfo, SlowCommand, Value,
};

use crate::scenario::{Subject, read_reply};

struct Store {
    memory: Mutex<Memory>,
    token: Option<&'static str>,
    seeds: AtomicU64,
}

/// A read-only user's, in a rig that has a token.
pub const READER_TOKEN: &str = "reader";

impl Host for Store {
    fn with_view(&self, read: &mut dyn FnMut(&dyn View)) {
        read(&*self.memory.lock().unwrap());
    }

    fn requires_access_token(&self) -> bool {
        self.token.is_some()
    }

    fn principal_of(&self, token: &[u8]) -> Option<Arc<Principal>> {
        match self.token {
            None => Some(Principal::anonymous().into()),
            Some(_) if token == READER_TOKEN.as_bytes() => {
                let reader = User { id: 1, all_keys: true, read_only: true, ..User::default() };
                Some(Principal::user(&reader, [2; 32]).into())
            }
            Some(right) => (right.as_bytes() == token).then(|| Principal::client([1; 32]).into()),
        }
    }

    fn random(&self) -> u64 {
        self.seeds.fetch_add(1, Relaxed)
    }

    fn server_info(&self) -> ServerInfo {
        ServerInfo::default()
    }

    fn resident_bytes(&self) -> Option<u64> {
        None
    }

    fn clients(&self, _: Option<u64>) -> Vec<ClientInfo> {
        Vec::new()
    }

    fn disconnect(&self, _: u64, _: bool) -> bool {
        false
    }

    fn slow_commands(&self) -> Vec<SlowCommand> {
        Vec::new()
    }

    fn forget_slow(&self, _: &dyn Fn(&SlowCommand) -> bool) {}

    fn channels(&self) -> Vec<Bytes> {
        Vec::new()
    }

    fn subscribers_of(&self, _: &[u8]) -> usize {
        0
    }

    fn receivers(&self, _: &[u8]) -> usize {
        0
    }
}

pub struct Rig {
    store: Arc<Store>,
    pub clock: Clock,
    pub session: RedisSession,
    pub quick: ScriptEngine,
    pub slow: ScriptEngine,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with_token(None)
    }

    /// One whose scripts meet every other limit before that on time, however slow the machine is.
    pub fn patient() -> Rig {
        let rig = Rig::new();
        Rig { slow: rig.slow.with_time_max(Duration::from_secs(3_600)), ..rig }
    }

    pub fn with_token(token: Option<&'static str>) -> Rig {
        let store = Arc::new(Store { memory: Mutex::default(), token, seeds: 0.into() });
        Rig {
            clock: Clock { now_ms: 1, wall_offset_ms: 1_800_000_000_000 },
            session: RedisSession::new(store.clone(), 1),
            quick: ScriptEngine::new(store.clone(), ScriptLane::Quick),
            slow: ScriptEngine::new(store.clone(), ScriptLane::Slow),
            store,
        }
    }

    pub fn accept(&mut self, args: &[&str]) -> (ReplySlot, Dispatch) {
        let args = args.iter().map(|arg| Bytes::copy_from_slice(arg.as_bytes()));
        self.session.accept(Request::Command(args.collect()))
    }

    pub fn commit(&self, txn: Txn) -> Outcome {
        let batch = Batch { txns: vec![txn], ..Batch::default() };
        let entry = Entry {
            level: LEVEL_MAX,
            clock: Some(self.clock),
            term: 1,
            node: 1,
            batch: Some(batch),
        };
        let mut memory = self.store.memory.lock().unwrap();
        let applied = apply(&*memory, &entry, Capacities::DEFAULT).unwrap();
        memory.write(applied.writes);
        applied.report.answer.unwrap().outcomes.unwrap().remove(0)
    }

    /// Runs a round in the lane that it needs, and commits nothing.
    pub fn round(&mut self, jobs: &[&ScriptJob]) -> (Vec<Value>, Conclusion) {
        let round = match self.quick.run(self.clock, jobs, 0) {
            RoundResult::TooSlow => self.slow.run(self.clock, jobs, 0),
            ran => ran,
        };
        let RoundResult::Ran(replies, conclusion) = round else { panic!("no lane is slower") };
        (replies, conclusion)
    }

    fn run(&mut self, job: &ScriptJob) -> Value {
        let (mut replies, conclusion) = self.round(&[job]);
        match conclusion {
            Conclusion::Valid => {}
            Conclusion::Commit(txn) => {
                assert_eq!(self.commit(txn.into_inner()).kind(), outcome::Kind::Done)
            }
            Conclusion::Stale => panic!("nothing else writes"),
        }
        replies.remove(0)
    }
}

impl Subject for Rig {
    fn send(&mut self, args: &[&str]) -> String {
        let (slot, dispatch) = self.accept(args);
        let mut outcome = None;
        let result = match dispatch {
            Dispatch::Reply(value) | Dispatch::Reset(value) => value,
            Dispatch::Subscriptions(_) | Dispatch::LogIn(_) => Value::OK,
            Dispatch::Txn(PlannedTxn { txn, reply, .. }) => {
                reply.for_outcome(outcome.insert(self.commit(txn.into_checked().into_inner())))
            }
            Dispatch::Script(job) => self.run(&job),
            Dispatch::Keys(KeyListing::Count { .. }) => panic!("it has no users"),
            Dispatch::Keys(KeyListing::Names { db, glob }) => {
                let memory = self.store.memory.lock().unwrap();
                let listing = ListingRange::new(&*memory, db, glob.prefix(), true);
                let records = memory.range(&listing.from, &listing.to);
                let items = listing.items(records.map(Ok::<_, ()>), false).flatten();
                let keys = items.map(|item| item.key).filter(|key| glob.matches(key));
                Value::Array(keys.map(Value::Bulk).collect())
            }
            // Nobody else can push, so the first attempt is as good as the last.
            Dispatch::Pop(pop) => {
                pop.reply.for_outcome(&self.commit(pop.txn.into_checked().into_inner()))
            }
            Dispatch::Lock(_) => panic!("one connection has nobody to wait for"),
        };
        let mut bytes = Vec::new();
        let (reply, protocol) = self.session.settle(slot, result, outcome.as_ref());
        reply.encode(protocol, &mut bytes);
        read_reply(&mut &bytes[..])
    }

    fn pass(&mut self, time: Duration) {
        self.clock.now_ms += time.as_millis() as u64;
        self.commit(Txn::default());
    }
}
