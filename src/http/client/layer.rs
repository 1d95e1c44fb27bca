//! The layer, and how it is set up.

use std::sync::Arc;
use std::time::Duration;

use super::hosts::Hosts;
use super::service::{Pace, Settings};
use crate::base::{ConfigError, Quota};

const DEFAULT_HOSTS: usize = 10_000;
const DEFAULT_PAUSE: Duration = Duration::from_secs(3_600);
/// It can be added to any `Instant`.
const LONGEST_PAUSE: Duration = Duration::from_secs(366 * 86_400);

/// A tower layer that holds each outbound request until its host may have it. See the [module](super).
///
/// Clones, and the services that they make, share what is known about each host.
#[derive(Clone, Debug)]
#[must_use]
pub struct PaceLayer<const STREAMING: bool = false> {
    settings: Settings,
}

impl PaceLayer {
    /// Sends each host at most `quota`, as a token bucket, with at most `max_in_flight` requests at once.
    ///
    /// `Quota::per_second(10).burst(1)` spaces requests 100 ms apart. With [`Quota::UNLIMITED`], only the
    /// hosts' headers set the pace.
    ///
    /// # Errors
    /// If the quota, its burst or `max_in_flight` is zero, the quota is outside the documented limits, or
    /// `max_in_flight` is over 2,147,483,647.
    pub fn new(quota: Quota, max_in_flight: u64) -> Result<Self, ConfigError> {
        let hosts = Arc::new(Hosts::new(quota, max_in_flight)?);
        Ok(Self {
            settings: Settings { hosts, max_hosts: DEFAULT_HOSTS, max_pause: DEFAULT_PAUSE },
        })
    }

    /// Counts a request as in flight until its response's body ends, fails or is dropped, and not just
    /// until the head arrives. The body is wrapped in a [`ResponseBody`](crate::http::ResponseBody).
    ///
    /// Read each body as it comes. With a cap of 8, collecting 9 responses before reading any never ends.
    pub fn streaming(self) -> PaceLayer<true> {
        PaceLayer { settings: self.settings }
    }
}

impl<const STREAMING: bool> PaceLayer<STREAMING> {
    /// Cuts every wait and window that a host names to this. The default is an hour, and the most a year.
    ///
    /// After `Retry-After: 86400`, one request then goes each hour, to ask again.
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.settings.max_pause = max_pause.min(LONGEST_PAUSE);
        self
    }

    /// Sets how many hosts are remembered. The default is 10,000.
    ///
    /// When there are more, half of the idle ones are forgotten: first those whose limits end soonest, and
    /// last those that are paused. A host with a request waiting or in flight is never forgotten, so the
    /// table can grow to twice the number of such hosts.
    pub fn max_hosts(mut self, max_hosts: usize) -> Self {
        self.settings.max_hosts = max_hosts;
        self
    }
}

impl<S, const STREAMING: bool> tower_layer::Layer<S> for PaceLayer<STREAMING> {
    type Service = Pace<S, STREAMING>;

    fn layer(&self, inner: S) -> Self::Service {
        Pace { inner, settings: self.settings.clone() }
    }
}
