//! The tower layer.

mod client_ip;
mod grpc;
mod headers;
mod layer;
mod servers;
mod support;
