//! JSON for programs. Bytes that are not UTF-8 go under `NAME_hex` instead of `NAME`.

use nxkv_client::{Event, EventKind, HeldLock, Item, ValueType};
use serde_json::{Value, json};

use super::text::type_name;

pub fn with_bytes(mut object: Value, name: &str, bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => object[name] = text.into(),
        Err(_) => {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex: String =
                digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect();
            object[format!("{name}_hex")] = hex.into();
        }
    }
    object
}

/// Adds a type, and under `name` the bytes that only a string has.
fn with_value(mut object: Value, name: &str, value_type: ValueType, bytes: &[u8]) -> Value {
    object["type"] = type_name(value_type).into();
    if value_type == ValueType::String { with_bytes(object, name, bytes) } else { object }
}

pub fn key(item: &Item) -> Value {
    let mut fields = json!({"ttl_ms": item.ttl_ms, "revision": item.revision, "token": item.token});
    fields["type"] = type_name(item.r#type()).into();
    with_bytes(fields, "key", &item.key)
}

pub fn item(item: &Item) -> Value {
    with_value(key(item), "value", item.r#type(), &item.value)
}

pub fn lock(lock: &HeldLock) -> Value {
    let fields = json!({"token": lock.token, "ttl_ms": lock.ttl_ms, "waiters": lock.waiters});
    with_value(with_bytes(fields, "key", &lock.key), "owner", lock.r#type(), &lock.owner)
}

pub fn event(event: &Event) -> Value {
    let kind = event.kind().as_str_name().to_lowercase();
    let mut fields = json!({"event": kind, "revision": event.revision});
    if event.kind() == EventKind::Put {
        fields["token"] = event.token.into();
        fields = with_value(fields, "value", event.r#type(), &event.value);
    }
    if event.kind() == EventKind::Flush { fields } else { with_bytes(fields, "key", &event.key) }
}
