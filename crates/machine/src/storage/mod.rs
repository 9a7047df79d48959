//! The state as bytes: the `view` that the store gives, the `layout` of what is in it, and the `overlay`
//! of writes that have not been stored yet.

pub mod layout;
pub mod overlay;
pub mod view;

use bytes::Bytes;
use nxkv_proto::state::Meta;
use prost::Message;

pub fn stored_meta(view: &dyn view::View) -> Meta {
    view.get(&[layout::META]).map(decode).unwrap_or_default()
}

/// Stores check what they read, so a record that does not decode is a broken invariant.
pub fn decode<M: Message + Default>(bytes: Bytes) -> M {
    M::decode(bytes).expect("a stored record decodes")
}

/// Whether the counters in `Meta` are known to agree with the records.
#[derive(Clone, Copy, Default)]
pub enum Counts {
    #[default]
    Exact,
    /// In a speculation. The state moves under it, so it may remove a record that its counters, which
    /// it copied at its start, do not include. Its guards then fail.
    Stale,
}

impl Counts {
    pub fn lower<N: Copy + Ord + std::ops::SubAssign>(self, count: &mut N, by: N) {
        assert!(by <= *count || matches!(self, Counts::Stale), "a counter is below what it counts");
        *count -= by.min(*count);
    }
}
