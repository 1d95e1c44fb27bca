//! The names of Redis keys: `prefix:v1:{name:key}:limit`.
//!
//! The braces are a Cluster hash tag, which puts all limits of one key on one server. In the
//! caller's key `}` is written `%7D`, so that it cannot end the tag, and `%` is written `%25`.

use sha2::{Digest, Sha256};

use crate::ConfigError;
use crate::base::ensure;

pub(super) const MAX_KEY_BYTES: usize = 1024;
const MAX_DIGESTED_KEY_BYTES: usize = 16 * 1024;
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

/// How a caller's key appears in the names of Redis keys.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum KeyForm {
    #[default]
    Plain,
    /// Its SHA-256 digest, in lowercase hexadecimal.
    Digest,
}

/// What the keys of one limiter start with.
pub(super) struct Namespace {
    head: String,
    tag_start: usize,
    form: KeyForm,
}

/// What the keys of one caller start with, and the Cluster slot that they are in.
pub(super) struct Stem {
    bytes: Vec<u8>,
    pub(super) slot: u16,
}

impl Namespace {
    pub(super) fn new(prefix: &str, name: &str, form: KeyForm) -> Result<Self, ConfigError> {
        check_label("name", name)?;
        // The name `a` with the key `b:c` must differ from the name `a:b` with the key `c`.
        let name = name.replace('%', "%25").replace(':', "%3A");
        let front = format!("{prefix}:v1:{{");
        Ok(Self { head: format!("{front}{name}:"), tag_start: front.len(), form })
    }

    pub(super) fn check(&self, key: &[u8]) -> Result<(), ConfigError> {
        let (most, advice) = match self.form {
            KeyForm::Plain => (MAX_KEY_BYTES, "; digest_keys allows longer ones"),
            KeyForm::Digest => (MAX_DIGESTED_KEY_BYTES, ""),
        };
        ensure!(key.len() <= most, "a key is at most {most} bytes long, not {}{advice}", key.len());
        Ok(())
    }

    pub(super) fn stem(&self, key: &[u8]) -> Stem {
        match self.form {
            KeyForm::Plain => self.stem_of_text(key),
            KeyForm::Digest => self.stem_of_text(format!("{:x}", Sha256::digest(key)).as_bytes()),
        }
    }

    fn stem_of_text(&self, key: &[u8]) -> Stem {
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
