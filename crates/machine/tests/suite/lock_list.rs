//! What the state tells people of its locks and TTLs.

use nxkv_machine::{
    ListedLock, check_invariants, contended_locks, key_counts, level::LEVEL_MAX, lock_slice,
};

use crate::replica::{Replica, bytes};

/// Its listing, and how many slices that took.
fn listed(replica: &Replica, only_acquired: bool) -> (Vec<ListedLock>, usize) {
    let (mut locks, mut after) = (Vec::new(), None);
    for slices in 1.. {
        let slice = lock_slice(&replica.state, 0, &[bytes("")], after.as_deref(), only_acquired);
        locks.extend(slice.locks);
        after = slice.next_after;
        if after.is_none() {
            return (locks, slices);
        }
    }
    unreachable!()
}

fn names(locks: &[ListedLock]) -> Vec<String> {
    locks.iter().map(|lock| lock.item.key.escape_ascii().to_string()).collect()
}

#[test]
fn a_lock_is_held_since_it_took_its_token_however_it_is_renewed() {
    let mut replica = Replica::new();
    let steps = [
        ("acquire job ann ttl=900 ticket=1", 1_000_010, None),
        ("acquire job ann ttl=900 ticket=2", 1_000_010, None),
        ("acquire job bob ttl=900 ticket=3 wait", 1_000_010, Some(1_000_030)),
        ("set job ann ifeq=ann ttl=900", 1_000_010, Some(1_000_030)),
        ("acquire job bob ttl=900 ticket=4 wait", 1_000_010, Some(1_000_030)),
        ("del job", 1_000_060, None),
    ];
    for (line, held_since, awaited_since) in steps {
        replica.now_ms += 10;
        replica.run(line);
        let lock = listed(&replica, true).0.remove(0);
        let first = lock.waiting.first().and_then(|it| it.since_unix_ms);
        assert_eq!((lock.since_unix_ms, first), (Some(held_since), awaited_since), "{line}");
    }
    replica.run("set job other");
    assert!(listed(&replica, true).0.is_empty());
}

#[test]
fn locks_are_found_among_many_keys_a_slice_at_a_time() {
    let mut replica = Replica::new();
    (0..2_500).for_each(|number| drop(replica.run(&format!("set idem{number} done ttl=900"))));
    for line in [
        "acquire a ann ttl=900 ticket=1",
        "acquire z ann ttl=900 ticket=2",
        "acquire idem7 bob ttl=900 ticket=3 wait",
        "acquire z bob ttl=900 ticket=4 wait",
        "acquire z cy ttl=900 ticket=5 wait",
    ] {
        replica.run(line);
    }
    let (locks, slices) = listed(&replica, true);
    assert_eq!((names(&locks).join(" "), slices), ("a idem7 z".into(), 3));
    assert_eq!(listed(&replica, false).0.len(), 2_502);
    assert_eq!(names(&contended_locks(&replica.state, 10)), ["z", "idem7"]);
    assert_eq!(names(&contended_locks(&replica.state, 1)), ["z"]);
}

#[test]
fn what_level_1_did_not_record_is_left_out_until_it_is_known() {
    let expiring = |replica: &Replica| -> Vec<_> {
        key_counts(&replica.state).iter().map(|counts| counts.expiring).collect()
    };
    let mut replica = Replica { level: 1, ..Replica::new() };
    replica.run("acquire job ann ttl=900 ticket=1");
    replica.run("set plain v");
    assert_eq!(expiring(&replica), [Some(1)]);
    for line in
        ["set a v db=1 ttl=900", "set b v db=1 ttl=900", "set c v db=2 ttl=900", "flush db=2"]
    {
        replica.run(line);
    }
    assert_eq!(expiring(&replica), [None, None]);
    assert_eq!(names(&listed(&replica, true).0), ["job", "plain"]);

    replica.level = LEVEL_MAX;
    replica.run("acquire job ann ttl=900 ticket=2");
    check_invariants(&replica.state);
    assert_eq!(expiring(&replica), [Some(1), Some(2)]);
    let (locks, _) = listed(&replica, true);
    assert_eq!((names(&locks), locks[0].since_unix_ms), (vec!["job".to_owned()], None));
}
