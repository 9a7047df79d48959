//! A state in memory with a clock that the test moves, and a notation for operations.

use bytes::Bytes;
use nxkv_machine::{
    Memory, Report, apply,
    command::{self, Batch, Clock, Entry, Leader, Op, Outcome, Reply, Txn, Unit, op::Kind},
    encode_entry,
    level::LEVEL_MAX,
    limits::Capacities,
    op,
};
use prost::Message;

#[derive(Clone)]
pub struct Replica {
    pub state: Memory,
    pub level: u32,
    pub now_ms: u64,
    pub wall_offset_ms: i64,
    pub term: u64,
    pub origin: u64,
}

impl Replica {
    pub fn new() -> Self {
        Self {
            state: Memory::default(),
            level: LEVEL_MAX,
            now_ms: 0,
            wall_offset_ms: 1_000_000,
            term: 1,
            origin: 1,
        }
    }

    pub fn clock(&self) -> Clock {
        Clock { now_ms: self.now_ms, wall_offset_ms: self.wall_offset_ms }
    }

    /// Applies an entry by way of its stored form.
    pub fn apply(&mut self, batch: Option<Batch>) -> Report {
        let batch = batch.map(|batch| Bytes::from(batch.encode_to_vec()));
        let entry = Entry::decode(encode_entry(
            self.level,
            self.clock(),
            Leader { term: self.term, node: 1 },
            batch.as_ref(),
        ))
        .unwrap();
        let applied = apply(&self.state, &entry, Capacities::DEFAULT).unwrap();
        self.state.write(applied.writes);
        applied.report
    }

    pub fn batch(&mut self, txns: Vec<Txn>) -> (Vec<Outcome>, Report) {
        let mut report = self.apply(Some(Batch { origin: self.origin, id: None, txns }));
        (report.answer.take().unwrap().outcomes.unwrap(), report)
    }

    pub fn txn(&mut self, txn: Txn) -> Outcome {
        self.batch(vec![txn]).0.remove(0)
    }

    pub fn op(&mut self, op: Op) -> Reply {
        self.txn(op::txn(vec![op])).replies.remove(0)
    }

    pub fn run(&mut self, line: &str) -> Reply {
        self.op(parse(line))
    }

    pub fn value(&mut self, key: &str) -> Option<String> {
        self.run(&format!("get {key}")).item.map(|item| text(&item.value))
    }
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// `VERB ARGUMENT... OPTION...`, where an option is a word such as `nx`, or `NAME=VALUE`.
pub fn parse(line: &str) -> Op {
    let words = shell_words::split(line).unwrap();
    let arg = |n: usize| bytes(words.get(n).map_or("", String::as_str));
    let flag = |name: &str| words[1..].iter().any(|word| word == name);
    let option =
        |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let number = |name: &str| option(name).map(|value| value.parse::<u64>().unwrap());

    let when = match (option("ifeq"), option("ifne")) {
        (Some(value), _) => op::equal(bytes(value)),
        (_, Some(value)) => op::not_equal(bytes(value)),
        _ if flag("nx") => op::absent(),
        _ if flag("xx") => op::present(),
        _ => op::always(),
    };
    let expiry = match (number("ttl"), number("at")) {
        (Some(ttl_ms), _) => op::after_ms(ttl_ms),
        (_, Some(unix_ms)) => op::at_unix_ms(unix_ms as i64),
        _ if flag("keepttl") => op::keep_ttl(),
        _ => op::never(),
    };
    let (when, expiry) = (Some(when), Some(expiry));
    let ticket = number("ticket").unwrap_or(0);
    let kind = match words[0].as_str() {
        "get" => Kind::Get(command::Get::default()),
        "set" => {
            Kind::Set(command::Set { value: arg(2), when, expiry, return_previous: flag("get") })
        }
        "del" => Kind::Del(when.unwrap()),
        "expire" => Kind::Expire(command::Expire {
            expiry,
            if_none: flag("nx"),
            if_some: flag("xx"),
            if_later: flag("gt"),
            if_sooner: flag("lt"),
            if_string: false,
        }),
        "incr" => Kind::Incr(words[2].parse().unwrap()),
        "append" => Kind::Append(arg(2)),
        "rename" => Kind::Rename(command::Rename { to: arg(2), if_absent: flag("nx") }),
        "setrange" => {
            Kind::SetRange(command::SetRange { offset: words[2].parse().unwrap(), value: arg(3) })
        }
        "bits" => {
            let change = number("add").map(|by| command::bit_fields::field::Change::Add(by as i64));
            let offset = words[2].parse().unwrap();
            let field =
                command::bit_fields::Field { offset, bits: 2, change, ..Default::default() };
            Kind::BitFields(command::BitFields { fields: vec![field] })
        }
        "copy" => {
            let db = number("to").unwrap_or(0) as u32;
            Kind::Copy(command::CopyTo { db, key: arg(2), replace: flag("replace") })
        }
        "randomkey" => Kind::RandomKey(number("seed").unwrap()),
        "move" => Kind::MoveTo(number("to").unwrap() as u32),
        "countbits" => Kind::CountBits(command::CountBits { from: 0, to: -1, in_bits: false }),
        "setmany" => {
            let pairs = words.iter().filter_map(|word| word.split_once(':'));
            let pairs = pairs.map(|(key, value)| command::set_many::Pair {
                key: bytes(key),
                value: bytes(value),
            });
            Kind::SetMany(command::SetMany { pairs: pairs.collect(), when, expiry })
        }
        "scan" => Kind::Scan(command::Scan {
            within: None,
            after: option("after").map(bytes),
            limit: number("limit").unwrap_or(100) as u32,
            without_values: false,
            cursor: number("cursor"),
        }),
        "count" => Kind::Count(Unit {}),
        "flush" => Kind::Flush(Unit {}),
        "acquire" => {
            let ttl_ms = number("ttl").unwrap();
            Kind::Acquire(command::Acquire { owner: arg(2), ttl_ms, ticket, wait: flag("wait") })
        }
        "cancel" => {
            Kind::Cancel(command::Cancel { owner: arg(2), ticket, has_timed_out: flag("timedout") })
        }
        "keepwaiting" => Kind::KeepWaiting(Unit {}),
        "limit" => Kind::SetLimit(words[1].parse().unwrap()),
        "open" => Kind::OpenSession(words[1].parse().unwrap()),
        verb => panic!("no such verb: {verb}"),
    };
    op::new(number("db").unwrap_or(0) as u32, arg(1), kind)
}
