//! The task that keeps one server's connection working.
//!
//! There is one remedy for every trouble: dial again. A connection that has gone silent or gives
//! errors stays in use until its replacement is ready, so a false alarm costs no call its answer.
//! Since the task dials, no caller's deadline cuts a handshake short.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, Interval, sleep, timeout};

use super::connection::{Connection, Health};
use super::dial::{Dialled, dial};
use super::endpoint::Endpoint;
use super::stopwatch::{Stopwatch, patience};
use crate::redis::Unavailable;

/// The least time between dials while there is no connection.
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// The first dial gets this long, or the deadline if that is longer, so a slow handshake succeeds.
const PATIENT_DIAL: Duration = Duration::from_secs(15);
/// Its packets may have been lost, so it is joined by one dial after another of this length.
const QUICK_DIAL: Duration = Duration::from_secs(1);
/// The silence after which a connection is replaced, unless its handshake showed a slower network.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);
/// An idle connection is pinged this often, so that a firewall keeps it or its loss is noticed.
const PING_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Link {
    /// Calls wait. It holds the stopwatch's reading at which the dialling began.
    Connecting(Duration),
    Up(Arc<Connection>),
    /// The last dial failed, so calls fail at once.
    Down(Unavailable),
}

impl Link {
    fn is(&self, connection: &Arc<Connection>) -> bool {
        matches!(self, Self::Up(current) if Arc::ptr_eq(current, connection))
    }
}

/// What the keeper shares with the callers.
pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) deadline: Duration,
    pub(super) link: watch::Sender<Link>,
    pub(super) stopwatch: Stopwatch,
    /// Tells the keeper that the server has failed a call.
    pub(super) doubt: Notify,
    /// Set once the server has said that it belongs to a Cluster.
    pub(super) in_cluster: OnceLock<()>,
}

pub(super) struct Keeper {
    server: Arc<Server>,
    current: Option<Arc<Connection>>,
    /// The current connection's I/O, and that of replaced ones that still owe replies.
    drivers: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Dropping this tells the current connection's driver that it has been replaced.
    in_use: Option<watch::Receiver<()>>,
    dials: FuturesUnordered<BoxFuture<'static, Event>>,
    last_dial: Option<Instant>,
    longest_silence: Duration,
    is_doubted: bool,
}

enum Event {
    /// A connection, and how long its handshake took by the stopwatch.
    Dialled(Dialled, Duration),
    DialFailed(Unavailable),
    Closed(Arc<Connection>),
    Doubt,
    Tick,
    /// Something may have become due.
    Wake,
}

impl Keeper {
    /// Callers wait for a new keeper's answer instead of repeating an old failure. That also drives
    /// a runtime that runs only during calls.
    pub(super) fn new(server: Arc<Server>) -> Self {
        server.link.send_replace(Link::Connecting(server.stopwatch.read()));
        Self {
            server,
            current: None,
            drivers: FuturesUnordered::new(),
            in_use: None,
            dials: FuturesUnordered::new(),
            last_dial: None,
            longest_silence: LONGEST_SILENCE,
            is_doubted: false,
        }
    }

    pub(super) async fn run(mut self) {
        // The stopwatch runs from when a reply is owed until the first tick at which none is.
        let mut ticks = None;
        loop {
            self.tend();
            match self.next_event(&mut ticks).await {
                Event::Dialled(dialled, handshake) => self.adopt(dialled, handshake),
                Event::DialFailed(cause) if self.current.is_none() => {
                    self.server.link.send_replace(Link::Down(cause));
                }
                Event::Closed(closed) => {
                    self.current.take_if(|current| Arc::ptr_eq(current, &closed));
                }
                Event::Doubt => self.is_doubted = true,
                Event::Tick => {
                    // The review comes first, since callers who see the new reading ask for it.
                    let Server { stopwatch, deadline, .. } = &*self.server;
                    if let Some(current) = &self.current {
                        current.review(stopwatch.read() + stopwatch.tick, patience(*deadline));
                    }
                    stopwatch.advance();
                    ticks.take_if(|_| !self.is_waiting());
                }
                Event::DialFailed(_) | Event::Wake => {}
            }
        }
    }

    fn health(&self) -> Option<Health> {
        self.current.as_ref().map(|current| current.health())
    }

    /// Whether a caller may be waiting for the server.
    fn is_waiting(&self) -> bool {
        match self.health() {
            Some(health) => health.owes_reply || self.drivers.len() > 1,
            None => {
                !self.drivers.is_empty()
                    || matches!(*self.server.link.borrow(), Link::Connecting(_))
            }
        }
    }

    /// Starts the ping or the dial that is due.
    fn tend(&mut self) {
        let mut needs_dial = true;
        if let (Some(current), Some(health)) = (&self.current, self.health()) {
            // A keeper that was being replaced may have had the last word.
            if !self.server.link.borrow().is(current) {
                self.server.link.send_replace(Link::Up(current.clone()));
            }
            // Only a reply that comes in time closes the breaker.
            if !health.owes_reply && (health.misses > 0 || health.heard.elapsed() >= PING_AFTER) {
                current.ping();
            }
            needs_dial =
                self.is_doubted || health.rejects_pings || health.silence >= self.longest_silence;
        }
        let is_urgent = self.current.is_none() && self.dials.is_empty();
        let pause = if is_urgent { REDIAL_AFTER } else { QUICK_DIAL };
        if !needs_dial || self.last_dial.is_some_and(|last| last.elapsed() < pause) {
            return;
        }
        (self.last_dial, self.is_doubted) = (Some(Instant::now()), false);
        let (server, is_first) = (self.server.clone(), self.dials.is_empty());
        let limit = if is_first { PATIENT_DIAL.max(server.deadline) } else { QUICK_DIAL };
        self.dials.push(Box::pin(async move {
            let Server { endpoint, stopwatch, .. } = &*server;
            let began = stopwatch.read();
            match timeout(limit, dial(endpoint)).await {
                Ok(Ok(dialled)) => Event::Dialled(dialled, stopwatch.read() - began),
                Ok(Err(cause)) => Event::DialFailed(cause),
                Err(_) if is_first => {
                    Event::DialFailed(endpoint.failure("no reply to a new connection"))
                }
                Err(_) => Event::Wake,
            }
        }));
    }

    async fn next_event(&mut self, ticks: &mut Option<Interval>) -> Event {
        let server = self.server.clone();
        let (mut doubt, mut wake) = (pin!(server.doubt.notified()), pin!(sleep(REDIAL_AFTER)));
        poll_fn(|context| {
            // Replies are read before a tick is counted. A new command wakes its driver, and so this.
            if let Poll::Ready(Some(event)) = self.drivers.poll_next_unpin(context) {
                return Poll::Ready(event);
            }
            if let Poll::Ready(Some(event)) = self.dials.poll_next_unpin(context) {
                return Poll::Ready(event);
            }
            if ticks.is_none() && self.is_waiting() {
                *ticks = Some(server.stopwatch.ticks());
            }
            match ticks.as_mut().map(|ticks| ticks.poll_tick(context)) {
                Some(Poll::Ready(_)) => Poll::Ready(Event::Tick),
                None if wake.as_mut().poll(context).is_ready() => Poll::Ready(Event::Wake),
                _ => doubt.as_mut().poll(context).map(|()| Event::Doubt),
            }
        })
        .await
    }

    fn adopt(&mut self, Dialled { stream, in_cluster }: Dialled, handshake: Duration) {
        let server = self.server.clone();
        if in_cluster {
            server.in_cluster.get_or_init(|| ());
        }
        self.dials.clear();
        (self.longest_silence, self.is_doubted) = (LONGEST_SILENCE.max(2 * handshake), false);
        let connection = Arc::new(Connection::new(server.deadline, server.stopwatch.read()));
        server.link.send_replace(Link::Up(connection.clone()));
        if let Some(replaced) = self.current.replace(connection.clone()) {
            // Those who queue for it move to the new one.
            replaced.places.close();
        }

        let (usage, in_use) = watch::channel(());
        self.in_use = Some(in_use);
        let guard = CloseOnDrop(connection, server);
        self.drivers.push(Box::pin(async move {
            let CloseOnDrop(connection, server) = &guard;
            let drained = async {
                usage.closed().await;
                let end = server.stopwatch.read() + server.deadline;
                while connection.health().owes_reply && server.stopwatch.read() < end {
                    sleep(server.stopwatch.tick).await;
                }
            };
            let cause = match select(pin!(connection.drive(stream)), pin!(drained)).await {
                Either::Left((error, _)) => server.endpoint.failure(error),
                Either::Right(_) => server.endpoint.failure("no reply before the deadline"),
            };
            guard.close(&cause);
            Event::Closed(connection.clone())
        }));
    }
}

/// Ends a connection's calls even if its task is dropped, as when the runtime shuts down.
struct CloseOnDrop(Arc<Connection>, Arc<Server>);

impl CloseOnDrop {
    /// The link changes first, so that a caller who finds the connection closed waits for the next.
    fn close(&self, cause: &Unavailable) {
        let Self(connection, server) = self;
        server.link.send_if_modified(|link| {
            let is_current = link.is(connection);
            if is_current {
                *link = Link::Connecting(server.stopwatch.read());
            }
            is_current
        });
        connection.close(cause);
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.close(&self.1.endpoint.failure("the connection's task has ended"));
    }
}
