//! A node that runs release 0.1.0: that release's scripts, unchanged but for the manual clock.

use std::sync::atomic::Ordering::SeqCst;

use tidegate::Quota;

use crate::relay::{EPOCH_MICROS, Relay};

/// The key tag and Lua function of each algorithm, in the order of `scripts::ALL`.
const ALGORITHMS: [(&str, &str); 5] = [
    ("tb", "bucket"),
    ("lb", "bucket"),
    ("fw", "fixed_window"),
    ("sw", "sliding_window"),
    ("sl", "sliding_log"),
];

const FUNCTIONS: &str = concat!(
    include_str!("release_0_1/prelude.lua"),
    include_str!("release_0_1/carry.lua"),
    include_str!("release_0_1/bucket.lua"),
    include_str!("release_0_1/fixed_window.lua"),
    include_str!("release_0_1/sliding_window.lua"),
    include_str!("release_0_1/sliding_log.lua"),
);

pub struct OldNode<'a> {
    relay: &'a Relay,
    connection: redis::Connection,
    script: redis::Script,
    algorithm: usize,
    quota: Quota,
}

impl<'a> OldNode<'a> {
    /// A node of the limiter `api`. A bucket's permit must cost a whole number of microseconds.
    pub fn new(relay: &'a Relay, algorithm: usize, quota: Quota) -> Self {
        let (function, decide) = (ALGORITHMS[algorithm].1, include_str!("release_0_1/decide.lua"));
        let text = format!("{FUNCTIONS}local limits = {{{function}}}\n{decide}");
        let script = redis::Script::new(&text.replace("call('TIME')", "{0, ARGV[3]}"));
        let connection = redis::Client::open(relay.server.url()).unwrap().get_connection().unwrap();
        Self { relay, connection, script, algorithm, quota }
    }

    /// Gives the wait in microseconds, which is zero for a grant.
    pub fn take(&mut self, key: &str, n: u64) -> u64 {
        self.run(key, 1, n, 0)
    }

    /// Gives a window back `n` permits that were granted at `micros` on the manual clock.
    pub fn refund(&mut self, key: &str, n: u64, micros: u64) {
        self.run(key, 4, n, EPOCH_MICROS + micros);
    }

    fn run(&mut self, key: &str, verb: u64, n: u64, at: u64) -> u64 {
        let (permits, burst) = (self.quota.permits(), self.quota.burst_size());
        let period = self.quota.period().as_micros() as u64;
        let gap = period / permits;
        let rule = match self.algorithm {
            0 => vec![1, gap, burst, period, burst * gap, n * gap, 0, (burst - n) * gap, 0, 0, 0],
            1 => vec![1, gap, burst, period, 0, n * gap, 0, 0, 0, 0, 0],
            _ => vec![permits, period, period.div_ceil(20)],
        };
        let pack = |numbers: &[u64]| -> Vec<u8> {
            numbers.iter().flat_map(|&number| (number as f64).to_le_bytes()).collect()
        };
        let mut call =
            self.script.key(format!("tidegate:v1:{{api:{key}}}:{}0", ALGORITHMS[self.algorithm].0));
        let now = EPOCH_MICROS + self.relay.controls.micros.load(SeqCst);
        call.arg(pack(&[verb, n, at, 0])).arg(pack(&rule)).arg(now);
        let reply: Vec<u8> = call.invoke(&mut self.connection).unwrap();
        f64::from_le_bytes(reply.as_chunks().0[3]) as u64
    }
}

/// The same number for a call to this release.
pub fn wait_micros<T>(verdict: &Result<T, tidegate::redis::Error>) -> u64 {
    let wait = |error: &tidegate::redis::Error| error.denied().expect("a refusal").retry_after();
    verdict.as_ref().err().map_or(0, |error| wait(error).unwrap().as_micros() as u64)
}
