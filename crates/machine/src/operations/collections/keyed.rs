//! What hashes, sets and sorted sets share: members that are found by name.

use std::ops::ControlFlow::{Break, Continue};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{Operand, counted, elements, reply, save, sorted};
use crate::{
    Direction,
    command::{Add, Element, Elements, Refusal, Reply, ScanMembers, ValueType},
    keyspace::{Keyspace, growth::DataLimit, members::Members},
    limits::{PAGE_BYTES, TXN_OPS_MAX},
    storage::layout,
};

const BY_NAME: u8 = b'm';
/// A place in the order of hashes is below 2^46, since Lua prints only 14 digits of a cursor.
pub const PLACES: u64 = 1 << 46;
/// The bytes of a subkey before its member.
const PLACE_END: usize = 9;

/// The subkey before all those at this place.
fn at_place(place: u64) -> Bytes {
    [&[BY_NAME][..], &place.to_be_bytes()].concat().into()
}

fn subkey(member: &[u8]) -> Bytes {
    [&[BY_NAME][..], &(xxh3_64(member) % PLACES).to_be_bytes(), member].concat().into()
}

fn element(of: ValueType, member: Bytes, value: Bytes) -> Element {
    match of == ValueType::SortedSet {
        true => Element { member, score: sorted::score(&value), ..Element::default() },
        false => Element { member, value, ..Element::default() },
    }
}

pub fn get(
    keys: &mut Keyspace,
    members: &Members,
    member: &Bytes,
) -> Result<Option<Element>, Refusal> {
    let value = members.get(keys, &subkey(member))?;
    Ok(value.map(|value| element(members.value_type(), member.clone(), value)))
}

/// Stores a member, and tells whether it is new.
pub fn insert(keys: &mut Keyspace, members: &mut Members, new: &Element) -> Result<bool, Refusal> {
    if members.value_type() != ValueType::SortedSet {
        return Ok(members.set(keys, subkey(&new.member), Some(new.value.clone()))?.is_none());
    }
    let score = sorted::sortable(new.score);
    let old = members.set(keys, subkey(&new.member), Some(Bytes::copy_from_slice(&score)))?;
    if let Some(old) = &old {
        members.set(keys, sorted::subkey(old, &new.member), None)?;
    }
    members.set(keys, sorted::subkey(&score, &new.member), Some(Bytes::new()))?;
    Ok(old.is_none())
}

/// Removes a member, and tells whether it was there.
pub fn remove(keys: &mut Keyspace, members: &mut Members, member: &[u8]) -> Result<bool, Refusal> {
    let old = members.set(keys, subkey(member), None)?;
    if let Some(score) = old.as_ref().filter(|_| members.value_type() == ValueType::SortedSet) {
        members.set(keys, sorted::subkey(score, member), None)?;
    }
    Ok(old.is_some())
}

/// Up to `count` members, from one place up to another.
pub fn between(
    keys: &mut Keyspace,
    members: &Members,
    places: [u64; 2],
    count: usize,
) -> Result<Vec<Element>, Refusal> {
    let ([from, to], mut found) = (places.map(at_place), Vec::new());
    if count > 0 {
        members.visit(keys, Direction::Up, [&from, &to], |subkey, value| {
            found.push(element(members.value_type(), subkey.slice(PLACE_END..), value));
            if found.len() < count { Continue(()) } else { Break(()) }
        })?;
    }
    Ok(found)
}

/// Every member, by name.
pub fn all(keys: &mut Keyspace, members: &Members) -> Result<Vec<Element>, Refusal> {
    let mut found = between(keys, members, [0, PLACES], usize::MAX)?;
    found.sort_unstable_by(|one, other| one.member.cmp(&other.member));
    Ok(found)
}

pub fn read_all(keys: &mut Keyspace, at: Operand) -> Result<Reply, Refusal> {
    let members = at.open(keys)?;
    reply(elements(all(keys, &members)?))
}

pub fn look_up(keys: &mut Keyspace, at: Operand, asked: &[Bytes]) -> Result<Reply, Refusal> {
    let members = at.open(keys)?;
    let mut found = Vec::with_capacity(asked.len());
    for member in asked {
        let element =
            get(keys, &members, member)?.unwrap_or(Element { absent: true, ..Element::default() });
        // The caller knows what it asked for.
        found.push(Element { member: Bytes::new(), ..element });
    }
    reply(elements(found))
}

pub fn add(keys: &mut Keyspace, at: Operand, add: &Add) -> Result<Reply, Refusal> {
    let mut members = at.open(keys)?;
    let (mut added, mut result) = (0, Elements::default());
    for given in &add.elements {
        let old = get(keys, &members, &given.member)?;
        let Some(new) = after_adding(add, old.as_ref(), given)? else { continue };
        // As in Redis, to set a field to the value that it has counts as a write.
        if old.as_ref() != Some(&new) || at.of == ValueType::Hash {
            added += u64::from(insert(keys, &mut members, &new)?);
            result.changed += 1;
        }
        result.found.extend(add.increment.then_some(new));
    }
    save(keys, members, Reply { number: added as i64, ..reply(result)? })
}

/// What a member becomes; `None` if a condition leaves it as it is.
fn after_adding(
    add: &Add,
    old: Option<&Element>,
    given: &Element,
) -> Result<Option<Element>, Refusal> {
    // Adding zero turns -0 into 0.
    let mut new = Element { score: given.score + 0.0, ..given.clone() };
    let Some(old) = old else { return Ok((!add.if_present).then_some(new)) };
    if add.if_absent {
        return Ok(None);
    }
    if add.increment {
        new.score += old.score;
    }
    if new.score.is_nan() {
        return Err(Refusal::NotANumber);
    }
    let is_declined =
        (add.if_greater && new.score <= old.score) || (add.if_less && new.score >= old.score);
    Ok((!is_declined).then_some(new))
}

pub fn remove_all(keys: &mut Keyspace, at: Operand, removed: &[Bytes]) -> Result<Reply, Refusal> {
    let (mut members, mut count) = (at.open(keys)?, 0);
    for member in removed {
        count += u64::from(remove(keys, &mut members, member)?);
    }
    save(keys, members, counted(count))
}

pub fn move_member(keys: &mut Keyspace, at: Operand, member: &Bytes) -> Result<Reply, Refusal> {
    let mut source = at.open(keys)?;
    // Redis looks at no type if there is nothing to move.
    if source.is_empty() {
        return Ok(counted(0));
    }
    let mut target = at.open_key(keys, &at.others[0])?;
    let is_there = get(keys, &source, member)?.is_some();
    if !is_there || *at.key == at.others[0] {
        return Ok(counted(is_there.into()));
    }
    target.admit_move(keys, &source)?;
    remove(keys, &mut source, member)?;
    if get(keys, &target, member)?.is_none() {
        insert(keys, &mut target, &Element { member: member.clone(), ..Element::default() })?;
    }
    source.save(keys, DataLimit::Waived)?;
    target.save(keys, DataLimit::Waived)?;
    Ok(Reply { done: true, ..counted(1) })
}

pub fn scan(keys: &mut Keyspace, at: Operand, scan: &ScanMembers) -> Result<Reply, Refusal> {
    let members = at.open(keys)?;
    if members.is_inline() {
        return reply(elements(all(keys, &members)?));
    }
    reply(page(keys, &members, scan.cursor, (scan.count as usize).clamp(1, TXN_OPS_MAX))?)
}

/// About `count` members from a place on, and the place to go on from, which is 0 after the last.
pub fn page(
    keys: &mut Keyspace,
    members: &Members,
    cursor: u64,
    count: usize,
) -> Result<Elements, Refusal> {
    let (mut page, mut bytes, mut last_place) = (Elements::default(), 0, 0);
    let [from, to] = [cursor.min(PLACES), PLACES].map(at_place);
    members.visit(keys, Direction::Up, [&from, &to], |subkey, value| {
        // The members of one place go together, as no cursor lies between them.
        let place = layout::last_number(&subkey[..PLACE_END]);
        if (page.found.len() >= count || bytes >= PAGE_BYTES) && place > last_place {
            page.cursor = place;
            return Break(());
        }
        last_place = place;
        bytes += subkey.len() + value.len();
        page.found.push(element(members.value_type(), subkey.slice(PLACE_END..), value));
        Continue(())
    })?;
    Ok(page)
}
