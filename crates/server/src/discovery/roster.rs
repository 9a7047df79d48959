//! What one node knows of the others' Sentinel ports, and the rule that picks the master.

use std::collections::BTreeMap;

use nxkv_proto::peer::{Beacon, ClientAddress, Master, beacon::State};
use tokio::time::Instant;

/// How a member is, as far as this node can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has yet to answer or to fail to.
    Unknown,
    /// It has no Sentinel port, or runs a release without one.
    NoPort,
    /// It is dead, silent or out of reach.
    Gone,
    /// Its beacons come, and the last said this.
    Heard(State),
}

pub const SERVING: Standing = Standing::Heard(State::Serving);
pub const DRAINING: Standing = Standing::Heard(State::Draining);

/// What is known of one member.
#[derive(Clone, PartialEq)]
pub struct MemberState {
    pub standing: Standing,
    /// When its standing last changed.
    pub since: Instant,
    /// From its last beacon.
    pub redis: Option<ClientAddress>,
    pub sentinel: Option<ClientAddress>,
}

/// Every member, this node too, and the master.
#[derive(Clone, Default, PartialEq)]
pub struct Roster {
    pub members: BTreeMap<u64, MemberState>,
    pub master: Option<Master>,
}

impl Roster {
    pub fn mark(&mut self, id: u64, standing: Standing) -> &mut MemberState {
        let since = Instant::now();
        let new = MemberState { standing, since, redis: None, sentinel: None };
        let entry = self.members.entry(id).or_insert(new);
        if entry.standing != standing {
            (entry.standing, entry.since) = (standing, since);
        }
        entry
    }

    pub fn hear(&mut self, id: u64, beacon: Beacon) {
        let entry = self.mark(id, Standing::Heard(beacon.state()));
        (entry.redis, entry.sentinel) = (beacon.redis, beacon.sentinel);
        self.adopt(beacon.master);
    }

    /// Takes a master if it is later than the one known.
    pub fn adopt(&mut self, master: Option<Master>) {
        let rank = |master: &Option<Master>| master.as_ref().map(|it| (it.epoch, it.id));
        if rank(&master) > rank(&self.master) {
            self.master = master;
        }
    }

    /// The master that node `me` should name now, if the choice falls to it and a change is due.
    pub fn successor(&self, me: u64, leader: u64) -> Option<Master> {
        let serving = self.members.iter().filter(|(_, it)| it.standing == SERVING);
        let first_serving = serving.map(|(&id, _)| id).next()?;
        let chooser = match self.members.get(&leader)?.standing {
            Standing::NoPort => first_serving,
            _ => leader,
        };
        if chooser != me || !self.needs_master() {
            return None;
        }
        let id = if self.members[&me].standing == SERVING { me } else { first_serving };
        let epoch = self.master.as_ref().map_or(0, |it| it.epoch) + 1;
        Some(Master { epoch, id, redis: self.members[&id].redis.clone() })
    }

    fn needs_master(&self) -> bool {
        let Some(master) = &self.master else {
            // One that has yet to answer may know of a master from before this node started.
            return self.members.values().all(|it| it.standing != Standing::Unknown);
        };
        self.members.get(&master.id).is_none_or(|entry| match entry.standing {
            SERVING => entry.redis != master.redis,
            // Clients that hear of a switch cut their requests short, and send them again.
            DRAINING | Standing::Unknown => false,
            Standing::Heard(_) | Standing::Gone | Standing::NoPort => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    const UNFIT: Standing = Heard(State::Unfit);

    fn address(port: u64) -> Option<ClientAddress> {
        Some(ClientAddress { host: "h".into(), port: port as u32 })
    }

    fn roster(standings: [Standing; 3], master: Option<u64>) -> Roster {
        let master = master.map(|id| Master { epoch: 7, id, redis: address(id) });
        let mut roster = Roster { master, ..Roster::default() };
        (1..).zip(standings).for_each(|(id, it)| roster.mark(id, it).redis = address(id));
        roster
    }

    /// Who names whom, when all have the same roster.
    fn choices(roster: &Roster, leader: u64) -> Vec<(u64, u64)> {
        (1..=3).filter_map(|me| Some((me, roster.successor(me, leader)?.id))).collect()
    }

    #[test]
    fn only_a_master_that_cannot_serve_is_replaced_and_only_by_the_leader() {
        for kept in [SERVING, DRAINING, Unknown] {
            assert_eq!(choices(&roster([kept, SERVING, SERVING], Some(1)), 3), []);
        }
        for lost in [Gone, UNFIT, NoPort] {
            assert_eq!(choices(&roster([lost, SERVING, SERVING], Some(1)), 3), [(3, 3)]);
        }
        assert_eq!(choices(&roster([SERVING; 3], Some(4)), 3), [(3, 3)], "a removed node");
        assert_eq!(choices(&roster([Gone, SERVING, DRAINING], Some(1)), 3), [(3, 2)]);
        assert_eq!(choices(&roster([Gone, Gone, UNFIT], Some(1)), 3), []);
    }

    #[test]
    fn the_first_node_that_serves_stands_in_for_a_leader_without_the_port() {
        assert_eq!(choices(&roster([NoPort, SERVING, SERVING], None), 1), [(2, 2)]);
        assert_eq!(choices(&roster([NoPort, Gone, SERVING], Some(2)), 1), [(3, 3)]);
        assert_eq!(choices(&roster([NoPort, SERVING, SERVING], Some(3)), 1), []);
    }

    #[test]
    fn a_leader_that_has_just_started_hears_everybody_before_it_names_anybody() {
        assert_eq!(choices(&roster([SERVING, Gone, Unknown], None), 1), []);
        assert_eq!(choices(&roster([SERVING, Gone, SERVING], None), 1), [(1, 1)]);
    }

    #[test]
    fn a_master_at_a_new_address_is_named_anew_and_an_older_one_never_returns() {
        let mut roster = roster([SERVING; 3], Some(2));
        let older = roster.master.clone();
        roster.mark(2, SERVING).redis = address(9);
        roster.adopt(roster.successor(2, 2));
        roster.adopt(older);
        assert_eq!(roster.master, Some(Master { epoch: 8, id: 2, redis: address(9) }));
    }
}
