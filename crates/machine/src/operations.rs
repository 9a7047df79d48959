//! What each operation does. Those on strings are here, with Redis's meaning; the rest are passed on.

use bytes::Bytes;

use crate::{
    command::{
        Condition, Expire, Expiry, Op, Refusal, Rename, Reply, Set, SetMany, expiry, op::Kind,
    },
    draft::Draft,
    keys::{self, Slot},
    limits::VALUE_BYTES_MAX,
    transactions::satisfies,
};

pub(crate) fn done(done: bool) -> Reply {
    Reply { done, ..Reply::default() }
}

pub(crate) fn token(token: u64) -> Reply {
    Reply { token, ..done(true) }
}

fn number(number: i64) -> Reply {
    Reply { number, ..done(true) }
}

/// Only the one spelling of each integer, as in Redis: no `+`, spaces, leading zeros or `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

fn allows(when: &Option<Condition>, slot: &Slot) -> bool {
    when.as_ref().is_none_or(|when| satisfies(slot.value(), when))
}

impl Draft<'_> {
    pub fn operate(&mut self, op: &Op) -> Reply {
        self.dispatch(op).unwrap_or_else(|refusal| Reply { refusal: refusal.into(), ..done(false) })
    }

    fn dispatch(&mut self, op: &Op) -> Result<Reply, Refusal> {
        let (db, key) = (op.db, &op.key);
        Ok(match op.kind.as_ref().expect("checked before it was proposed") {
            Kind::Get(get) => {
                let slot =
                    if get.without_value { self.load(db, key) } else { self.load_to_show(db, key) };
                Reply { item: self.item(&slot, !get.without_value), ..done(false) }
            }
            Kind::Set(set) => self.set(db, key, set)?,
            Kind::Del(when) => {
                let slot = self.load(db, key);
                done(satisfies(slot.value(), when) && self.delete(slot))
            }
            Kind::Expire(expire) => self.expire(db, key, expire)?,
            Kind::Incr(by) => self.incr(db, key, *by)?,
            Kind::Append(tail) => self.append(db, key, tail)?,
            Kind::Rename(rename) => self.atomically(|draft| draft.rename(db, key, rename))?,
            Kind::SetMany(many) => self.atomically(|draft| draft.set_many(db, many))?,
            Kind::Scan(scan) => Reply { page: Some(self.scan(op, scan)?.into()), ..done(true) },
            Kind::Count(_) => {
                self.depend_on_everything();
                self.sweep();
                number(keys::database(&self.work.meta, db).keys as i64)
            }
            Kind::Flush(_) => {
                self.flush(db);
                done(true)
            }
            Kind::Time(_) => number(self.unix_ms()),

            Kind::Acquire(acquire) => self.acquire(db, key, acquire)?,
            Kind::Cancel(cancel) => self.cancel(db, key, cancel),
            Kind::KeepWaiting(_) => {
                self.renew_host();
                done(true)
            }

            Kind::LoadScript(script) => done(self.load_script(op, script)),
            Kind::GetScript(get) => {
                let item = self.script(key, !get.without_value);
                Reply { done: item.is_some(), item, ..Reply::default() }
            }
            Kind::FlushScripts(_) => {
                self.flush_scripts(op);
                done(true)
            }

            Kind::SaveCursor(_) => {
                self.save_cursor(db, key);
                done(true)
            }

            Kind::OpenSession(nonce) => token(self.open_session(*nonce)),
            Kind::SetLimit(bytes) => {
                self.work.meta.data_bytes_max = *bytes;
                done(true)
            }
            Kind::NoteNodeId(id) => {
                self.work.meta.last_node_id = self.work.meta.last_node_id.max(*id);
                done(true)
            }
            Kind::NextNodeId(_) => {
                self.work.meta.last_node_id += 1;
                token(self.work.meta.last_node_id)
            }
            Kind::Checkpoint(name) => {
                self.work.report.checkpoints.push(*name);
                done(true)
            }
        })
    }

    fn set(&mut self, db: u32, key: &Bytes, set: &Set) -> Result<Reply, Refusal> {
        let slot =
            if set.return_previous { self.load_to_show(db, key) } else { self.load(db, key) };
        let item = if set.return_previous { self.item(&slot, true) } else { None };
        if !allows(&set.when, &slot) {
            // As in Redis, a TTL that overflows is an error even if nothing would be stored.
            self.lifetime(set.expiry, None)?;
            return Ok(Reply { item, ..done(false) });
        }
        Ok(Reply { item, ..token(self.assign(slot, set.value.clone(), set.expiry)?) })
    }

    fn set_many(&mut self, db: u32, many: &SetMany) -> Result<Reply, Refusal> {
        self.lifetime(many.expiry, None)?;
        for pair in &many.pairs {
            self.afford()?;
            if !allows(&many.when, &self.load(db, &pair.key)) {
                return Ok(done(false));
            }
        }
        for pair in &many.pairs {
            self.afford()?;
            let slot = self.load(db, &pair.key);
            self.assign(slot, pair.value.clone(), many.expiry)?;
        }
        Ok(done(true))
    }

    /// Returns the token, or 0 if the expiry has already come and the key is gone.
    fn assign(&mut self, slot: Slot, value: Bytes, expiry: Option<Expiry>) -> Result<u64, Refusal> {
        let lifetime = self.lifetime(expiry, slot.deadline())?;
        if lifetime.over {
            self.delete(slot);
            return Ok(0);
        }
        self.put(slot, value, lifetime.deadline, Vec::new())
    }

    fn expire(&mut self, db: u32, key: &Bytes, expire: &Expire) -> Result<Reply, Refusal> {
        let slot = self.load(db, key);
        let (old, new) = (slot.deadline(), self.lifetime(expire.expiry, slot.deadline())?.deadline);
        let Some(value) = slot.value().cloned() else { return Ok(done(false)) };

        // Compare on the clock that the caller spoke of, as the offset between the two drifts.
        let kind = expire.expiry.and_then(|expiry| expiry.kind);
        let by_wall = matches!(kind, Some(expiry::Kind::AtUnixMs(_)));
        let [was, will_be] = [old, new].map(|deadline| match deadline {
            Some(deadline) if by_wall => i128::from(deadline.unix_ms),
            Some(deadline) => i128::from(deadline.at_ms),
            None => i128::MAX,
        });
        let declined = (expire.if_none && old.is_some())
            || ((expire.if_some || new.is_none()) && old.is_none())
            || (expire.if_later && will_be <= was)
            || (expire.if_sooner && will_be >= was);
        if declined {
            return Ok(done(false));
        }
        Ok(token(self.assign(slot, value, expire.expiry)?))
    }

    fn incr(&mut self, db: u32, key: &Bytes, by: i64) -> Result<Reply, Refusal> {
        let slot = self.load(db, key);
        let old = slot.value().map_or(Some(0), |value| integer(value));
        let sum = old.ok_or(Refusal::NotAnInteger)?.checked_add(by).ok_or(Refusal::Overflow)?;
        self.rewrite(slot, sum.to_string().into())?;
        Ok(number(sum))
    }

    fn append(&mut self, db: u32, key: &Bytes, tail: &[u8]) -> Result<Reply, Refusal> {
        let slot = self.load(db, key);
        let head = slot.value().cloned().unwrap_or_default();
        let length = head.len() + tail.len();
        if length > VALUE_BYTES_MAX {
            return Err(Refusal::ValueTooLarge);
        }
        self.rewrite(slot, [&head, tail].concat().into())?;
        Ok(number(length as i64))
    }

    /// Changes a value and keeps its deadline.
    fn rewrite(&mut self, slot: Slot, value: Bytes) -> Result<u64, Refusal> {
        let deadline = slot.deadline();
        self.put(slot, value, deadline, Vec::new())
    }

    fn rename(&mut self, db: u32, key: &Bytes, rename: &Rename) -> Result<Reply, Refusal> {
        let source = self.load(db, key);
        let value = source.value().cloned().ok_or(Refusal::NoSuchKey)?;
        if rename.to == key {
            return Ok(done(!rename.if_absent));
        }
        let target = self.load(db, &rename.to);
        if rename.if_absent && target.record.is_some() {
            return Ok(done(false));
        }
        let deadline = source.deadline();
        self.delete(source);
        self.put(target, value, deadline, Vec::new())?;
        Ok(done(true))
    }
}
