//! The concurrency limiters, through the public API.

mod adaptive;
mod fixed;
mod keyed;
#[cfg(feature = "axum")]
mod layer;
mod recovery;
mod scenarios;
mod server;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;
