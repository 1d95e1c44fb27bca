//! Fast, exact, lock-free rate limiters.
#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, missing_debug_implementations, clippy::undocumented_unsafe_blocks)]

mod decision;
mod error;
mod quota;

pub use decision::{Denied, Permit, Status};
pub use error::ConfigError;
pub use quota::Quota;
