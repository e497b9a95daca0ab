//! How a message is kept. Its size decides how many fit a CPU's cache, so what few messages have is kept apart.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use compact_str::CompactString;

use super::{headers::Headers, origin::Origin};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Fields {
    pub(crate) message_id: CompactString,
    pub(crate) id_is_stand_in: Remark,
    pub(crate) payload: Option<Bytes>,
    pub(crate) key: Option<CompactString>,
    pub(crate) content_type: Option<CompactString>,
    pub(crate) app_id: Option<CompactString>,
    pub(crate) producer: Option<CompactString>,
    pub(crate) timestamp_ms: Option<u64>,
    pub(crate) expires_at_ms: Option<u64>,
    pub(crate) deliver_at_ms: Option<u64>,
    pub(crate) delay_level: Option<u8>,
    pub(crate) priority: u8,
    pub(crate) transient: bool,
    pub(crate) flag: i32,
    pub(crate) headers: Headers,
    pub(crate) rare: Sparse,
}

/// A fact about a message that does not make it differ from another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remark(pub(crate) bool);

impl PartialEq for Remark {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Remark {}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Rare {
    pub(crate) error_code: i32,
    pub(crate) error_msg: CompactString,
    pub(crate) tag: Option<CompactString>,
    pub(crate) index_keys: Vec<String>,
    pub(crate) correlation_id: Option<CompactString>,
    pub(crate) reply_to: Option<CompactString>,
    /// These two count from the publish, which turns them into absolute times.
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) delay_ms: Option<u64>,
    pub(crate) transaction_id: Option<CompactString>,
    pub(crate) origin: Option<Box<Origin>>,
    pub(crate) only_group: Option<CompactString>,
    /// These two are the engine's own JSON, which it removes before a handler sees the message.
    pub(crate) retry: Option<Box<str>>,
    pub(crate) signal: Option<Box<str>>,
}

static UNSET: Rare = Rare {
    error_code: 0,
    error_msg: CompactString::const_new(""),
    tag: None,
    index_keys: Vec::new(),
    correlation_id: None,
    reply_to: None,
    ttl_ms: None,
    delay_ms: None,
    transaction_id: None,
    origin: None,
    only_group: None,
    retry: None,
    signal: None,
};

/// A [`Rare`] that is allocated by the first write.
#[derive(Clone, Default)]
pub(crate) struct Sparse(Option<Box<Rare>>);

impl Sparse {
    /// None while every field has its default, though not always then.
    pub(crate) fn written(&self) -> Option<&Rare> {
        self.0.as_deref()
    }

    /// For a change that does nothing to the defaults.
    pub(crate) fn written_mut(&mut self) -> Option<&mut Rare> {
        self.0.as_deref_mut()
    }
}

impl From<Rare> for Sparse {
    fn from(rare: Rare) -> Self {
        Self((rare != UNSET).then(|| Box::new(rare)))
    }
}

impl Deref for Sparse {
    type Target = Rare;

    #[inline]
    fn deref(&self) -> &Rare {
        self.written().unwrap_or(&UNSET)
    }
}

impl DerefMut for Sparse {
    fn deref_mut(&mut self) -> &mut Rare {
        self.0.get_or_insert_with(|| Box::new(UNSET.clone()))
    }
}

impl PartialEq for Sparse {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Sparse {}
