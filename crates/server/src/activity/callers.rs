//! The requests of each caller in the last minute.
//!
//! A caller is a user, a host, a protocol and a name, so a program that connects for each request is one
//! row. The table is bounded: when it is half full a new caller loses its name, unless its user has
//! few, and when it is full the caller joins one row for all the rest. A row goes after a minute with no
//! request and no connection.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use nxkv_proto::v1::ClientActivity;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::Protocol;
use crate::limits::{
    CALLER_NAME_BYTES_MAX, CALLER_STEPS, CALLERS_MAX, CALLERS_REPORTED_MAX, USER_NAMES_MIN,
};

/// One caller's requests since the last step.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    pub fn add(&self, requests: u64) {
        self.0.fetch_add(requests, Relaxed);
    }
}

/// All of this node's callers.
pub struct Callers {
    /// Rows are found by a keyed hash of who they are, so that a look-up allocates nothing.
    hasher: RandomState,
    table: RwLock<Table>,
}

struct Table {
    rows: HashMap<u64, Row>,
    /// How many of them each user has.
    rows_of: HashMap<String, usize>,
    /// When the last whole step began, and when the present one did.
    steps_began: [Instant; 2],
}

struct Row {
    who: ClientActivity,
    tally: Arc<Tally>,
    /// The requests of the latest whole steps, newest first.
    steps: [u64; CALLER_STEPS],
}

impl Callers {
    pub fn new() -> Self {
        let table = Table {
            rows: HashMap::new(),
            rows_of: HashMap::new(),
            steps_began: [Instant::now(); 2],
        };
        Self { hasher: RandomState::new(), table: RwLock::new(table) }
    }

    /// Where to count a caller's requests. A connection may keep it, to spare the next look-up.
    pub fn tally(&self, user: &str, host: IpAddr, protocol: Protocol, name: &[u8]) -> Arc<Tally> {
        let name = &name[..name.len().min(CALLER_NAME_BYTES_MAX)];
        let host = Some(host.to_canonical());
        // The caller's own row, one without its name, and the one for all the rest. Each comes with the
        // size of the table from which no such row is added.
        let choices: [(usize, &str, _, &[u8]); 3] = [
            (CALLERS_MAX / 2, user, host, name),
            (CALLERS_MAX, user, host, b""),
            (usize::MAX, "", None, b""),
        ];
        for (rows_max, user, host, name) in choices {
            let key = self.hasher.hash_one((user, host, protocol, name));
            let table = self.table.read();
            if let Some(row) = table.rows.get(&key) {
                return row.tally.clone();
            }
            let has_few = table.rows_of.get(user).is_none_or(|&rows| rows < USER_NAMES_MIN);
            let rows_max = if has_few { rows_max.max(CALLERS_MAX / 4 * 3) } else { rows_max };
            if table.rows.len() >= rows_max {
                continue;
            }
            drop(table);
            let who = ClientActivity {
                user: user.to_owned(),
                host: host.map(|it| it.to_string()).unwrap_or_default(),
                protocol: protocol.name().to_owned(),
                name: String::from_utf8_lossy(name).into_owned(),
                ..ClientActivity::default()
            };
            let row = Row { who, tally: Arc::default(), steps: [0; CALLER_STEPS] };
            let Table { rows, rows_of, .. } = &mut *self.table.write();
            let row = rows.entry(key).or_insert_with(|| {
                *rows_of.entry(user.to_owned()).or_default() += 1;
                row
            });
            return row.tally.clone();
        }
        unreachable!("there is always room for the last choice")
    }

    /// Ends the present step, and drops the rows that have nothing left to show.
    pub(super) fn step(&self) {
        let Table { rows, rows_of, steps_began } = &mut *self.table.write();
        *steps_began = [steps_began[1], Instant::now()];
        rows.retain(|_, row| {
            let is_held = Arc::strong_count(&row.tally) > 1;
            row.steps.rotate_right(1);
            row.steps[0] = row.tally.0.swap(0, Relaxed);
            let stays = is_held || row.steps != [0; CALLER_STEPS];
            if let Some(count) = rows_of.get_mut(&row.who.user).filter(|_| !stays) {
                *count -= 1;
            }
            stays
        });
        rows_of.retain(|_, count| *count > 0);
    }

    /// Those that have sent a request in the last minute, as callers of the node with this id. Their rates
    /// are over the last whole step and the present one.
    pub fn busiest(&self, node_id: u64) -> Vec<ClientActivity> {
        let table = self.table.read();
        let lately = table.steps_began[0].elapsed().max(Duration::from_secs(1));
        let rows = table.rows.values().filter_map(|row| {
            let present = row.tally.0.load(Relaxed);
            let last_minute = present + row.steps.iter().sum::<u64>();
            let per_second = (present + row.steps[0]) as f64 / lately.as_secs_f64();
            let who = (last_minute > 0).then(|| row.who.clone())?;
            Some(ClientActivity { per_second, last_minute, nodes: vec![node_id], ..who })
        });
        let rows = rows.collect();
        drop(table);
        busiest_first(rows)
    }
}

/// Sorts callers, and keeps as many as are reported.
pub fn busiest_first(mut callers: Vec<ClientActivity>) -> Vec<ClientActivity> {
    callers.sort_by(|a, b| {
        b.per_second.total_cmp(&a.per_second).then(b.last_minute.cmp(&a.last_minute))
    });
    callers.truncate(CALLERS_REPORTED_MAX);
    callers
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn tally(callers: &Callers, host: u32, name: &str) -> Arc<Tally> {
        callers.tally("ann", Ipv4Addr::from(host).into(), Protocol::Redis, name.as_bytes())
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_is_counted_for_a_minute_and_kept_while_it_is_connected() {
        let callers = Callers::new();
        let connected = tally(&callers, 1, "quiet");
        (0..2).for_each(|_| tally(&callers, 1, "busy").add(50));
        tokio::time::advance(Duration::from_secs(5)).await;
        callers.step();
        let [busy] = &callers.busiest(7)[..] else { panic!("one has sent requests") };
        assert_eq!((&*busy.name, busy.per_second, busy.last_minute), ("busy", 20.0, 100));

        (0..CALLER_STEPS).for_each(|_| callers.step());
        assert_eq!((callers.busiest(7).len(), callers.table.read().rows.len()), (0, 1));
        connected.add(1);
        assert_eq!(callers.busiest(7)[0].name, "quiet");
    }

    #[test]
    fn one_users_flood_of_names_leaves_another_its_own() {
        let callers = Callers::new();
        (0..CALLERS_MAX).for_each(|number| tally(&callers, 1, &number.to_string()).add(1));
        callers.tally("bob", Ipv4Addr::LOCALHOST.into(), Protocol::Redis, b"billing").add(1 << 20);
        assert_eq!(callers.busiest(1)[0].name, "billing");
        (0..=CALLER_STEPS).for_each(|_| callers.step());
        assert!(callers.table.read().rows_of.is_empty());
    }

    #[test]
    fn a_flood_of_names_or_hosts_is_counted_in_a_bounded_table() {
        let (callers, flood) = (Callers::new(), 3 * CALLERS_MAX as u32);
        (0..flood).for_each(|number| tally(&callers, 1, &number.to_string()).add(1));
        let top = &callers.busiest(1)[0];
        assert_eq!((&*top.user, &*top.host, &*top.name), ("ann", "0.0.0.1", ""));
        assert_eq!(top.last_minute, u64::from(flood) - CALLERS_MAX as u64 / 2);

        (0..flood).for_each(|host| tally(&callers, host + 2, "app").add(2));
        assert_eq!(callers.busiest(1)[0].host, "");
        assert_eq!(callers.table.read().rows.len(), CALLERS_MAX + 1);
    }
}
