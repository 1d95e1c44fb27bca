//! The names of Redis keys: `prefix:v1:{name:key}:limit`.
//!
//! The braces are a Cluster hash tag, which puts all limits of one key on one server. In the
//! caller's key `}` is written `%7D`, so that it cannot end the tag, and `%` is written `%25`.

use crate::ConfigError;
use crate::base::ensure;

const MAX_KEY_BYTES: usize = 1024;
const MAX_LABEL_BYTES: usize = 128;

pub(super) fn check_label(what: &str, label: &str) -> Result<(), ConfigError> {
    ensure!(
        (1..=MAX_LABEL_BYTES).contains(&label.len()),
        "the {what} must be 1 to {MAX_LABEL_BYTES} bytes long, not {}",
        label.len()
    );
    ensure!(!label.contains(['{', '}']), "the {what} {label:?} must not contain braces");
    Ok(())
}

pub(super) fn check_key(key: &[u8]) -> Result<(), ConfigError> {
    ensure!(
        key.len() <= MAX_KEY_BYTES,
        "a key is at most {MAX_KEY_BYTES} bytes long, not {}; hash longer ones",
        key.len()
    );
    Ok(())
}

/// What the keys of one limiter start with.
pub(super) struct Namespace {
    head: String,
    tag_start: usize,
}

/// What the keys of one caller start with, and the Cluster slot that they are in.
pub(super) struct Stem {
    bytes: Vec<u8>,
    pub(super) slot: u16,
}

impl Namespace {
    pub(super) fn new(prefix: &str, name: &str) -> Result<Self, ConfigError> {
        check_label("name", name)?;
        // The name `a` with the key `b:c` must differ from the name `a:b` with the key `c`.
        let name = name.replace('%', "%25").replace(':', "%3A");
        let front = format!("{prefix}:v1:{{");
        Ok(Self { head: format!("{front}{name}:"), tag_start: front.len() })
    }

    pub(super) fn stem(&self, key: &[u8]) -> Stem {
        let mut bytes = Vec::with_capacity(self.head.len() + key.len() + 2);
        bytes.extend(self.head.as_bytes());
        for &byte in key {
            match byte {
                b'%' => bytes.extend(b"%25"),
                b'}' => bytes.extend(b"%7D"),
                _ => bytes.push(byte),
            }
        }
        let slot = crc16::State::<crc16::XMODEM>::calculate(&bytes[self.tag_start..]) % 16384;
        bytes.extend(b"}:");
        Stem { bytes, slot }
    }
}

impl Stem {
    pub(super) fn with(&self, suffix: &str) -> Vec<u8> {
        [&self.bytes, suffix.as_bytes()].concat()
    }
}
