//! Several limits as one.

mod all_or_none;
mod limits;

#[cfg(any(feature = "macros", feature = "tower"))]
pub(crate) use all_or_none::decide_all;
pub use limits::Combined;
