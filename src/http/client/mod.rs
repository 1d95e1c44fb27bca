#![doc = include_str!("../../../docs/client.md")]

mod headers;
mod host;
mod hosts;
mod layer;
mod ledger;
mod limit;
mod origin;
mod service;

pub use layer::PaceLayer;
pub use service::Pace;
