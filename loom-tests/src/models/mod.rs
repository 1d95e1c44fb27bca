//! The races, one file for each protocol.

mod combined;
mod concurrency;
mod fixed_window;
mod harness;
mod keyed;
mod leaky_bucket;
mod leases;
mod quota_change;
mod redis_stock;
mod sliding_log;
mod sliding_window;
mod token_bucket;
mod wait_queues;
mod waiters;
mod warm_up;
