//! The layer that limits how many requests are in flight.

mod future;
mod layer;
mod service;
mod settings;
mod source;

pub use future::ConcurrencyFuture;
pub use layer::ConcurrencyLayer;
pub use service::Concurrency;
