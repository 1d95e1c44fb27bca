//! The layer for outbound calls. Time is tokio's, and paused, and no request leaves the process.

mod headers;
mod hosts;
mod ordering;
mod own_server;
mod pacing;
mod support;
