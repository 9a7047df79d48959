//! What the log itself knows of users.

use nxkv_machine::{
    Reader, check_invariants,
    command::{
        Refusal, Txn, User, UserChange,
        op::Kind,
        user_change::{Action, Rotation},
    },
    limits::USERS_MAX,
    op, users,
};

use crate::replica::{Replica, parse};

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
    assert_eq!(replica.txn(of_ann("set k late")).refusal(), Refusal::UserRemoved);
    let read = Reader::new(&replica.state, replica.clock()).read(&of_ann("get k"));
    assert_eq!(read.unwrap().refusal(), Refusal::UserRemoved);
    assert_eq!(replica.value("k").unwrap(), "first");
}

#[test]
fn an_old_token_lasts_through_its_last_millisecond_and_a_rotation_never_prolongs_it() {
    let mut replica = Replica::new();
    change(&mut replica, add(7, "ann"));
    for keep_ms in [100, 500] {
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
    replica.txn(op::txn(adds.collect()));
    assert_eq!(change(&mut replica, add(u64::MAX, "last")), Refusal::TooManyUsers);
}
