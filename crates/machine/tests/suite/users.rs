//! What the log itself knows of users.

use nxkv_machine::{
    CheckedTxn, Conclusion, Principal, Reader, Speculation, check_invariants,
    command::{
        Refusal, RequestId, Txn, User, UserChange, guard,
        op::Kind,
        outcome,
        user_change::{Action, Rotation},
    },
    limits::USERS_MAX,
    op, users,
};

use crate::replica::{Replica, bytes, parse};

fn change(replica: &mut Replica, action: Action) -> Refusal {
    let change = UserChange { action: Some(action) };
    let refusal = replica.op(op::global(Kind::ChangeUser(change.into()))).refusal();
    check_invariants(&replica.state);
    refusal
}

fn add(id: u64, name: &str) -> Action {
    Action::Add(User { id, name: name.into(), ..User::default() })
}

#[test]
fn nothing_of_a_removed_user_is_run_even_if_its_name_is_used_again() {
    let mut replica = Replica::new();
    let of_ann = |line| Txn { user: 7, ..op::txn(vec![parse(line)]) };
    change(&mut replica, add(7, "ann"));
    assert_eq!(replica.txn(of_ann("set k first")).refusal(), Refusal::None);

    change(&mut replica, Action::Remove("ann".into()));
    change(&mut replica, add(8, "ann"));
    assert_eq!(replica.txn(of_ann("set k late")).refusal(), Refusal::TokenEnded);
    let read = Reader::new(&replica.state, replica.clock()).read(&of_ann("get k"));
    assert_eq!(read.unwrap().refusal(), Refusal::TokenEnded);
    assert_eq!(replica.value("k").unwrap(), "first");
}

#[test]
fn an_old_token_lasts_through_its_last_millisecond_whatever_a_later_rotation_keeps() {
    for keeps_ms in [[100, 500], [500, 100]] {
        check_old_tokens(keeps_ms);
    }
}

fn check_old_tokens(keeps_ms: [u64; 2]) {
    let mut replica = Replica::new();
    change(&mut replica, add(7, "ann"));
    for keep_ms in keeps_ms {
        let rotation = Rotation { name: "ann".into(), keep_ms, ..Rotation::default() };
        change(&mut replica, Action::Rotate(rotation));
    }
    for (now_ms, old_tokens, is_news, due_ms) in
        [(100, 2, false, Some(101)), (101, 1, true, Some(501)), (501, 0, true, None)]
    {
        replica.now_ms = now_ms;
        let report = replica.apply(None);
        assert_eq!(users(&replica.state)[0].old_tokens.len(), old_tokens);
        assert_eq!((report.users.is_some(), report.summary.due_ms), (is_news, due_ms));
        check_invariants(&replica.state);
    }
}

#[test]
fn the_number_of_users_is_bounded() {
    let mut replica = Replica::new();
    let adds = (1..=u64::from(USERS_MAX)).map(|id| {
        op::global(Kind::ChangeUser(UserChange { action: Some(add(id, &id.to_string())) }.into()))
    });
    adds.for_each(|add| drop(replica.op(add)));
    assert_eq!(change(&mut replica, add(u64::MAX, "last")), Refusal::TooManyUsers);
}

#[test]
fn a_transaction_needs_every_token_that_it_was_sent_under() {
    let mut replica = Replica::new();
    let ann = User { id: 7, name: "ann".into(), all_keys: true, ..User::default() };
    let rotate = |replica: &mut Replica, n: u8, keep_ms| {
        let rotation = Rotation { name: "ann".into(), token_hash: vec![n; 32].into(), keep_ms };
        change(replica, Action::Rotate(rotation));
    };
    let under = |tokens: &[u8]| {
        let set = CheckedTxn::of(parse("set k v")).unwrap();
        let mut txn = Principal::user(&ann, [tokens[0]; 32]).permit(set).unwrap();
        tokens.iter().for_each(|&n| txn.add_sender(&Principal::user(&ann, [n; 32])));
        txn.into_checked().into_inner()
    };
    change(&mut replica, Action::Add(ann.clone()));
    rotate(&mut replica, 1, 0);
    rotate(&mut replica, 2, 100);
    assert_eq!(replica.txn(under(&[2, 1])).refusal(), Refusal::None);
    replica.now_ms += 101;
    assert_eq!(replica.txn(under(&[2, 1])).refusal(), Refusal::TokenEnded);

    // A refused request may come again under its id.
    rotate(&mut replica, 3, 0);
    let opened = replica.txn(Txn { user: 7, ..op::txn(vec![parse("open 1")]) });
    let id =
        Some(RequestId { session: opened.replies[0].token, sequence: 1, ..Default::default() });
    assert_eq!(replica.txn(Txn { id, ..under(&[2]) }).refusal(), Refusal::TokenEnded);
    assert_eq!(replica.txn(Txn { id, ..under(&[3]) }).refusal(), Refusal::None);
}

fn is_unchanged(replica: &mut Replica, key: &str, since: u64) -> bool {
    let guards = vec![op::guard(0, bytes(key), guard::Kind::UnchangedSince(since))];
    replica.txn(Txn { guards, ..Txn::default() }).kind() == outcome::Kind::Done
}

/// Returns the revision from before.
fn come_and_go(replica: &mut Replica, key: &str) -> u64 {
    let before = replica.txn(Txn::default()).revision;
    replica.run(&format!("set {key} v"));
    replica.run(&format!("del {key}"));
    before
}

#[test]
fn a_watch_from_before_the_first_user_misses_no_delete_and_known_collisions_end() {
    let mut replica = Replica::new();
    let since = come_and_go(&mut replica, "bob:secret");
    let mut names = (0..).map(|n| format!("ann:{n}"));
    let twin = names.find(|name| !is_unchanged(&mut replica, name, since)).unwrap();

    change(&mut replica, add(0x9e37_79b9_7f4a_7c15, "ann"));
    assert!(!is_unchanged(&mut replica, "bob:secret", since));
    let since = come_and_go(&mut replica, "bob:secret");
    assert!(is_unchanged(&mut replica, &twin, since));
    change(&mut replica, Action::Remove("ann".into()));
    change(&mut replica, add(8, "bob"));
    assert!(!is_unchanged(&mut replica, "bob:secret", since));
}

#[test]
fn a_users_random_key_is_guarded_by_that_key_alone_or_by_there_being_none() {
    for (keys, voids) in [(&["ann:1"][..], "del ann:1"), (&[], "set ann:1 v")] {
        let mut replica = Replica::new();
        change(&mut replica, add(7, "ann"));
        keys.iter().for_each(|key| drop(replica.run(&format!("set {key} v"))));
        let mut speculation = Speculation::new(&replica.state, replica.clock()).for_user(7);
        let drawn = speculation.run(&replica.state, &parse("randomkey ann: seed=1")).item;
        assert_eq!(drawn.map(|item| item.key), keys.first().map(|key| bytes(key)));
        speculation.run(&replica.state, &parse("set proof v"));
        assert!(!speculation.would_reserve_everything());
        let Conclusion::Commit(txn) = speculation.finish(&replica.state) else {
            panic!("it wrote")
        };
        let txn = Txn { ops: Vec::new(), ..txn.into_inner() };

        replica.run("set bob:1 v");
        assert_eq!(replica.txn(txn.clone()).kind(), outcome::Kind::Done);
        replica.run(voids);
        assert_eq!(replica.txn(txn).kind(), outcome::Kind::GuardFailed);
    }
}
