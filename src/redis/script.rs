//! The Lua script for a list of algorithms, put together from the files in `lua/`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::limit::Algorithm;
use super::unpoisoned;

pub(super) struct Script {
    pub(super) text: String,
    pub(super) hash: String,
}

macro_rules! lua {
    ($($name:literal),*) => {
        &[$(include_str!(concat!("lua/", $name, ".lua"))),*]
    };
}

/// An algorithm's Lua function, and the files that it needs, in order.
fn function(algorithm: Algorithm) -> (&'static str, &'static [&'static str]) {
    match algorithm {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => ("bucket", lua!("bucket")),
        Algorithm::FixedWindow => ("fixed_window", lua!("carry", "fixed_window")),
        Algorithm::SlidingWindow => ("sliding_window", lua!("carry", "pairs", "sliding_window")),
        Algorithm::SlidingLog => {
            ("sliding_log", lua!("carry", "pairs", "log_index", "sliding_log"))
        }
    }
}

impl Script {
    /// Quotas are arguments, so all limiters with the same algorithms share one script.
    pub(super) fn of(algorithms: impl Iterator<Item = Algorithm>) -> Arc<Self> {
        static SCRIPTS: Mutex<BTreeMap<String, Arc<Script>>> = Mutex::new(BTreeMap::new());
        let (names, needs): (Vec<_>, Vec<_>) = algorithms.map(function).unzip();
        let mut scripts = unpoisoned(SCRIPTS.lock());
        let entry = scripts.entry(names.join(", "));
        entry.or_insert_with_key(|names| Arc::new(Self::new(names, &needs.concat()))).clone()
    }

    fn new(names: &str, needs: &[&str]) -> Self {
        let mut files = vec![include_str!("lua/prelude.lua")];
        match names {
            "bucket" => files.push(include_str!("lua/plain_bucket.lua")),
            "sliding_log" => files.push(include_str!("lua/plain_log.lua")),
            _ => {}
        }
        files.push(include_str!("lua/common.lua"));
        for file in needs {
            if !files.contains(file) {
                files.push(file);
            }
        }
        let limits = format!("local limits = {{{names}}}\n");
        files.extend([&limits, include_str!("lua/decide.lua")]);
        let text = files.concat();
        Self { hash: redis::Script::new(&text).get_hash().into(), text }
    }
}
