//! A plan's name, which can be replaced while decisions look it up.

use std::iter;

use crate::versioned::SeqLock;

pub(super) const LONGEST_NAME: usize = 128;

/// The length and then the bytes. An empty name means that the plan was removed.
pub(super) struct Name(SeqLock<{ 1 + LONGEST_NAME / 8 }>);

fn words_of(name: &str) -> impl Iterator<Item = u64> {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    iter::once(name.len() as u64).chain(name.as_bytes().chunks(8).map(word))
}

impl Name {
    pub(super) fn new(name: &str, serial: u64) -> Self {
        let new = Self(SeqLock::new());
        new.set(name, serial);
        new
    }

    /// `serial` must be higher than any that the table has used.
    pub(super) fn set(&self, name: &str, serial: u64) {
        self.0.write(serial, words_of(name));
    }

    /// The serial number under which it is `name`, if it is.
    #[inline]
    pub(super) fn matches(&self, name: &str) -> Option<u64> {
        let read = self.0.read(|words| words.zip(words_of(name)).all(|(own, other)| own == other));
        read.and_then(|(is_same, serial)| is_same.then_some(serial))
    }

    #[inline]
    pub(super) fn has_serial(&self, serial: u64) -> bool {
        self.0.is_at(serial)
    }

    /// `None` if the plan is removed, or is just being named.
    pub(super) fn get(&self) -> Option<String> {
        let (bytes, _) = self.0.read(|mut words| {
            let len = words.next().unwrap_or(0) as usize;
            words.flat_map(u64::to_le_bytes).take(len).collect::<Vec<_>>()
        })?;
        String::from_utf8(bytes).ok().filter(|name| !name.is_empty())
    }
}
