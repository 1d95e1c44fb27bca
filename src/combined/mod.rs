//! Several limits as one.

mod all_or_none;
mod limits;

pub use limits::Combined;
#[cfg(feature = "redis")]
pub(crate) use limits::Limits;
