//! The manual.

#[doc = include_str!("../docs/promises.md")]
pub mod promises {}
