//! A one-node server in memory, with a clock that moves only when told.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use nxkv_machine::{
    Conclusion, Listing, Memory, View, apply,
    command::{Batch, Clock, Entry, Outcome, Txn, outcome},
    level::LEVEL_MAX,
};
use nxkv_redis::{Engine, Facts, Host, Lane, Program, Request, Round, Session, Value, Work};

use crate::scenario::{Subject, read_reply};

struct Store {
    memory: Mutex<Memory>,
    token: Option<&'static str>,
}

impl Host for Store {
    fn with_view(&self, read: &mut dyn FnMut(&dyn View)) {
        read(&*self.memory.lock().unwrap());
    }

    fn requires_token(&self) -> bool {
        self.token.is_some()
    }

    fn accepts_token(&self, token: &[u8]) -> bool {
        self.token.map(str::as_bytes) == Some(token)
    }

    fn facts(&self) -> Facts {
        Facts::default()
    }
}

pub struct Rig {
    store: Arc<Store>,
    pub clock: Clock,
    pub session: Session,
    pub quick: Engine,
    slow: Engine,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with_token(None)
    }

    pub fn with_token(token: Option<&'static str>) -> Rig {
        let store = Arc::new(Store { memory: Mutex::default(), token });
        Rig {
            clock: Clock { now_ms: 1, wall_offset_ms: 1_800_000_000_000 },
            session: Session::new(store.clone(), 1),
            quick: Engine::new(store.clone(), Lane::Quick),
            slow: Engine::new(store.clone(), Lane::Slow),
            store,
        }
    }

    pub fn accept(&mut self, args: &[&str]) -> Work {
        let args = args.iter().map(|arg| Bytes::copy_from_slice(arg.as_bytes()));
        self.session.accept(Request::Command(args.collect())).work
    }

    pub fn commit(&self, txn: Txn) -> Outcome {
        let batch = Batch { txns: vec![txn], ..Batch::default() };
        let entry =
            Entry { level: LEVEL_MAX, clock: Some(self.clock), term: 1, batch: Some(batch) };
        let mut memory = self.store.memory.lock().unwrap();
        let applied = apply(&*memory, &entry).unwrap();
        memory.write(applied.writes);
        applied.report.answer.unwrap().outcomes.unwrap().remove(0)
    }

    /// Runs a round in the lane that it needs, and commits nothing.
    pub fn round(&mut self, programs: &[&Program]) -> (Vec<Value>, Conclusion) {
        let round = match self.quick.run(self.clock, programs, 0) {
            Round::TooSlow => self.slow.run(self.clock, programs, 0),
            ran => ran,
        };
        let Round::Ran(replies, conclusion) = round else { panic!("no lane is slower") };
        (replies, conclusion)
    }

    fn run(&mut self, program: &Program) -> Value {
        let (mut replies, conclusion) = self.round(&[program]);
        match conclusion {
            Conclusion::Settled => {}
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
        let result = match self.accept(args) {
            Work::Reply(value) => value,
            Work::Txn(txn, reading) => reading.reply(&self.commit(txn.into_inner())),
            Work::Program(program) => self.run(&program),
            Work::Keys { db, glob } => {
                let memory = self.store.memory.lock().unwrap();
                let listing = Listing::new(&*memory, db, glob.prefix(), true);
                let records = memory.range(&listing.from, &listing.to);
                let items = records.filter_map(|(key, record)| listing.item(&key, record, false));
                let keys = items.map(|item| item.key).filter(|key| glob.matches(key));
                Value::Array(keys.map(Value::Bulk).collect())
            }
            Work::Lock(_) => panic!("one connection has nobody to wait for"),
        };
        let mut bytes = Vec::new();
        self.session.settle(result).encode(self.session.protocol(), &mut bytes);
        read_reply(&mut &bytes[..])
    }

    fn pass(&mut self, time: Duration) {
        self.clock.now_ms += time.as_millis() as u64;
        self.commit(Txn::default());
    }
}
