//! Waiting for permits, and streams that do so.

#[cfg(feature = "tokio")]
mod async_chunk;
#[cfg(feature = "tokio")]
mod async_io;
mod chunk;
#[cfg(feature = "tokio")]
mod future;
mod io;
mod limits;
mod queued;
#[cfg(feature = "tokio")]
mod stream;
mod verbs;
mod waiter;

#[cfg(feature = "tokio")]
pub use future::Acquire;
pub use io::Throttled;
#[cfg(feature = "tower")]
pub(crate) use limits::has_queue;
#[cfg(feature = "tokio")]
pub use stream::ThrottledStream;
pub use verbs::Wait;
