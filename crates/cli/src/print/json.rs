//! JSON for programs. Bytes that are not UTF-8 go under `NAME_hex` instead of `NAME`.

use nxkv_client::{Event, EventKind, HeldLock, Item};
use serde_json::{Value, json};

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

pub fn key(item: &Item) -> Value {
    let fields = json!({"ttl_ms": item.ttl_ms, "revision": item.revision, "token": item.token});
    with_bytes(fields, "key", &item.key)
}

pub fn item(item: &Item) -> Value {
    with_bytes(key(item), "value", &item.value)
}

pub fn lock(lock: &HeldLock) -> Value {
    let fields = json!({"token": lock.token, "ttl_ms": lock.ttl_ms, "waiters": lock.waiters});
    with_bytes(with_bytes(fields, "key", &lock.key), "owner", &lock.owner)
}

pub fn event(event: &Event) -> Value {
    let kind = event.kind().as_str_name().to_lowercase();
    let mut fields = json!({"event": kind, "revision": event.revision});
    if event.kind() == EventKind::Put {
        fields["token"] = event.token.into();
        fields = with_bytes(fields, "value", &event.value);
    }
    if event.kind() == EventKind::Flush { fields } else { with_bytes(fields, "key", &event.key) }
}
