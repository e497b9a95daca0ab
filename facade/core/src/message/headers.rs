//! A message's own headers.

use std::{any::Any, cmp::Ordering, fmt, sync::Arc};

use compact_str::CompactString;

/// The value of a header: any bytes, most often text. Two values are equal when their bytes are.
#[derive(Clone)]
pub struct HeaderValue(Repr);

#[derive(Clone)]
enum Repr {
    Text(CompactString),
    Binary(Arc<[u8]>),
    Native(Arc<(HeaderValue, Box<dyn Any + Send + Sync>)>),
}

impl HeaderValue {
    /// The value as text, unless it is not UTF-8.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match &self.0 {
            Repr::Text(text) => Some(text),
            Repr::Binary(_) => None,
            Repr::Native(native) => native.0.as_str(),
        }
    }

    /// The bytes of the value.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Repr::Text(text) => text.as_bytes(),
            Repr::Binary(bytes) => bytes,
            Repr::Native(native) => native.0.as_bytes(),
        }
    }

    /// The text without a copy of it; none if it is not UTF-8.
    pub(crate) fn into_text(self) -> Option<CompactString> {
        match self.0 {
            Repr::Text(text) => Some(text),
            _ => self.as_str().map(Into::into),
        }
    }

    /// For backends: remembers the broker's typed form of this value, to be sent again as it came.
    #[must_use]
    pub fn with_native(self, native: impl Any + Send + Sync) -> Self {
        Self(Repr::Native(Arc::new((self, Box::new(native)))))
    }

    /// For backends: the typed form given to [`with_native`](Self::with_native), if it is a `T`.
    pub fn native<T: Any>(&self) -> Option<&T> {
        match &self.0 {
            Repr::Native(native) => native.1.downcast_ref(),
            _ => None,
        }
    }
}

impl PartialEq for HeaderValue {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for HeaderValue {}

impl fmt::Debug for HeaderValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(text) => text.fmt(f),
            None => write!(f, "b\"{}\"", self.as_bytes().escape_ascii()),
        }
    }
}

impl From<&str> for HeaderValue {
    #[inline]
    fn from(text: &str) -> Self {
        Self(Repr::Text(text.into()))
    }
}

impl From<&String> for HeaderValue {
    #[inline]
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for HeaderValue {
    #[inline]
    fn from(text: String) -> Self {
        Self(Repr::Text(text.into()))
    }
}

impl From<&[u8]> for HeaderValue {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self(Repr::Binary(bytes.into())), Self::from)
    }
}

impl From<Vec<u8>> for HeaderValue {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes)
            .map_or_else(|error| Self(Repr::Binary(error.into_bytes().into())), Self::from)
    }
}

/// Headers by name, in the order of their names. Names are case-sensitive and unique.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Vec<(CompactString, HeaderValue)>);

impl Headers {
    /// The value of one header.
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.find(name).ok().map(|at| &self.0[at].1)
    }

    /// Every name and value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &HeaderValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// How many headers there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn insert(&mut self, name: &str, value: HeaderValue) {
        // A received message's headers come in this order, if anymq has sent it.
        if self.0.last().is_none_or(|(last, _)| compare(last, name).is_lt()) {
            self.0.push((name.into(), value));
        } else {
            self.insert_out_of_order(name, value);
        }
    }

    fn insert_out_of_order(&mut self, name: &str, value: HeaderValue) {
        match self.find(name) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (name.into(), value)),
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Ok(at) = self.find(name) {
            self.0.remove(at);
        }
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| compare(known, name))
    }
}

/// The usual order of text. Most names differ in their first byte, which spares a call.
#[inline]
fn compare(a: &str, b: &str) -> Ordering {
    a.as_bytes().first().cmp(&b.as_bytes().first()).then_with(|| a.cmp(b))
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
