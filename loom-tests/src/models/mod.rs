//! The races, one file for each protocol.

mod harness;
mod token_bucket;
