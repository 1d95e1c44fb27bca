//! What the HTTP layer has to know about a Redis limiter.

use super::RedisLimiter;

impl RedisLimiter {
    pub(crate) fn limit_count(&self) -> usize {
        self.shared.limits.len()
    }

    /// Whether the key is short enough.
    pub(crate) fn takes_key(&self, key: &str) -> bool {
        self.check_key(key.as_bytes()).is_ok()
    }
}
