//! What a script's commit does for each of its operations that changed something.
//!
//! Under the guards, an operation finds the same keys as it did in the script, so most are simply run
//! again. Only the time has moved on. So whatever depended on it is written down as it came out.

use crate::{
    command::{Expire, Expiry, Op, Reply, Set, SetMany, Unit, expiry, op::Kind},
    keyspace::deadlines::Now,
    level::LEVEL_2,
    op,
};

/// `None` if nothing needs to be done.
pub fn of(op: &Op, reply: &Reply, now: Now, level: u32) -> Option<Op> {
    let kind = match op.kind.as_ref()? {
        Kind::Set(set) => Kind::Set(Set {
            value: set.value.clone(),
            expiry: resolved(set.expiry, now),
            ..Set::default()
        }),
        Kind::SetMany(many) => {
            Kind::SetMany(SetMany { expiry: resolved(many.expiry, now), ..many.clone() })
        }
        Kind::Expire(expire) => {
            Kind::Expire(Expire { expiry: resolved(expire.expiry, now), ..Expire::default() })
        }
        Kind::Scan(_) => {
            let after = reply.page.as_ref()?.next_after.clone()?;
            let save = op::new(op.db, after, Kind::SaveCursor(Unit {}));
            return Some(if level >= LEVEL_2 { save } else { op.clone() });
        }

        as_it_was @ (Kind::Incr(_)
        | Kind::Append(_)
        | Kind::Del(_)
        | Kind::Rename(_)
        | Kind::SetRange(_)
        | Kind::BitFields(_)
        | Kind::Copy(_)
        | Kind::MoveTo(_)
        | Kind::Flush(_)
        | Kind::Collection(_)
        | Kind::Publish(_)
        | Kind::Acquire(_)
        | Kind::LoadScript(_)
        | Kind::FlushScripts(_)) => as_it_was.clone(),

        Kind::Get(_)
        | Kind::Count(_)
        | Kind::RandomKey(_)
        | Kind::CountBits(_)
        | Kind::Time(_)
        | Kind::GetScript(_) => {
            return None;
        }
        Kind::Cancel(_)
        | Kind::KeepWaiting(_)
        | Kind::SaveCursor(_)
        | Kind::OpenSession(_)
        | Kind::SetLimit(_)
        | Kind::NextNodeId(_)
        | Kind::NoteNodeId(_)
        | Kind::Checkpoint(_)
        | Kind::ChangeUser(_) => unreachable!("no script can send this"),
    };
    Some(op::new(op.db, op.key.clone(), kind))
}

/// A new deadline counts from the commit, which is later: a TTL is never cut short.
fn resolved(expiry: Option<Expiry>, now: Now) -> Option<Expiry> {
    let lifetime = now.lifetime(expiry, None).expect("the operation was not refused");
    match lifetime.deadline {
        None => expiry,
        Some(_) if lifetime.is_over => Some(op::at_unix_ms(0)),
        Some(deadline) => Some(Expiry {
            kind: Some(expiry::Kind::Resolved(expiry::Resolved {
                ttl_ms: deadline.at_ms - now.ms,
                unix_ms: deadline.unix_ms,
                absolute: deadline.absolute,
            })),
        }),
    }
}
