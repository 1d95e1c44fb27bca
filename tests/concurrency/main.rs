//! The concurrency limiters, through the public API.

mod adaptive;
mod fixed;
mod keyed;
mod scenarios;
mod server;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;
