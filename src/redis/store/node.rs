//! A call to one server, and who is to blame when it gets no answer.
//!
//! An outage is a server that keeps us waiting or refuses us. A call whose time ran out in this
//! node's own queue fails too, but as an overload, to which no outage policy applies.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Cmd, ServerError, Value};
use tokio::sync::{Notify, OwnedSemaphorePermit, TryAcquireError, watch};
use tokio::time::{Instant, timeout_at};

use super::call::{Call, Expired};
use super::connection::{Connection, Reply};
use super::endpoint::Endpoint;
use super::keeper::{Keeper, Link, Server};
use super::stopwatch::Stopwatch;
use super::task::Task;
use crate::redis::Unavailable;

/// Missed deadlines in a row that open the breaker.
const MAX_MISSES: usize = 3;

pub(super) struct Node {
    server: Arc<Server>,
    keeper: Task,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, deadline: Duration) -> Arc<Self> {
        let server = Arc::new(Server {
            endpoint,
            deadline,
            link: watch::Sender::new(Link::Connecting(Duration::ZERO)),
            stopwatch: Stopwatch::new(deadline),
            doubt: Notify::new(),
            in_cluster: OnceLock::new(),
        });
        Arc::new(Self { server, keeper: Task::default() })
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.server.endpoint
    }

    pub(super) fn is_in_cluster(&self) -> bool {
        self.server.in_cluster.get().is_some()
    }

    pub(super) fn mark_in_cluster(&self) {
        self.server.in_cluster.get_or_init(|| ());
    }

    /// Whether the breaker is open.
    pub(super) fn is_down(&self) -> bool {
        self.breaker(&self.link()).is_some()
    }

    /// Has the connection replaced. That cures an expired password, and a host name that has moved
    /// to a new primary while the old one keeps its connections open.
    pub(super) fn doubt(&self) {
        self.server.doubt.notify_one();
    }

    /// Sends a command at most once. The inner error is one that the server replied with.
    ///
    /// `asking` is for a cluster slot that is on its way to this server.
    pub(super) async fn send(
        &self,
        command: &Cmd,
        asking: bool,
        call: &mut Call,
    ) -> Result<Result<Value, ServerError>, Unavailable> {
        loop {
            let connection = match self.link() {
                Link::Up(connection) if connection.health().misses == 0 => connection,
                _ => Box::pin(self.connection(call)).await?,
            };
            // A command sent with no time left would be charged and its answer thrown away.
            if call.is_over() {
                return Err(self.blame(call, Expired::Waited));
            }
            let keeps_turn = std::mem::take(&mut call.keeps_turn);
            let place = match connection.places.clone().try_acquire_owned() {
                Err(TryAcquireError::NoPermits) if !keeps_turn => {
                    Box::pin(self.queue(&connection, call)).await?
                }
                place => place.ok(),
            };
            if place.is_none() && !keeps_turn {
                continue;
            }
            let (reply, sent) = connection.submit(command, asking, place);
            match call.wait(reply, (&self.server.stopwatch, &self.keeper), sent).await {
                Ok(Ok(Reply::Value(value, answered))) => {
                    call.spend(answered - sent);
                    return Ok(match value {
                        Value::ServerError(error) => Err(error),
                        value => Ok(value),
                    });
                }
                Ok(Ok(Reply::Unsent)) => {}
                Ok(Ok(Reply::Lost(cause))) => return Err(cause),
                Ok(Err(closed)) => return Err(self.endpoint().failure(closed)),
                Err(expired) => return Err(self.blame(call, expired)),
            }
        }
    }

    fn link(&self) -> Link {
        self.server.link.borrow().clone()
    }

    fn keep_connected(&self, may_restart: bool) {
        self.keeper.ensure(may_restart, || Keeper::new(self.server.clone()).run());
    }

    /// Why calls fail at once, if they do.
    fn breaker(&self, link: &Link) -> Option<Unavailable> {
        let Server { endpoint, stopwatch, deadline, .. } = &*self.server;
        match link {
            Link::Connecting(since) => (stopwatch.read() >= *since + *deadline)
                .then(|| endpoint.failure("not connected before the deadline")),
            Link::Up(connection) => {
                (connection.health().misses >= MAX_MISSES).then(|| self.timeout())
            }
            Link::Down(cause) => Some(cause.clone()),
        }
    }

    async fn connection(&self, call: &mut Call) -> Result<Arc<Connection>, Unavailable> {
        self.keep_connected(self.is_down());
        let (link, stopwatch) = (self.link(), &self.server.stopwatch);
        if let Some(cause) = self.breaker(&link).filter(|_| !call.is_probe) {
            return Err(cause);
        }
        let (mut links, began) = (self.server.link.subscribe(), stopwatch.read());
        let settled = async {
            let link = links.wait_for(|link| !matches!(link, Link::Connecting(_))).await;
            link.expect("the node holds a sender").clone()
        };
        match call.wait(settled, (stopwatch, &self.keeper), began).await {
            Ok(Link::Up(connection)) => {
                call.spend(connection.opened.saturating_sub(began));
                Ok(connection)
            }
            Ok(Link::Down(cause)) => Err(cause),
            Err(Expired::Waited) if !call.queued => {
                Err(self.endpoint().failure("not connected before the deadline"))
            }
            _ => Err(self.blame(call, Expired::Unattended)),
        }
    }

    /// Waits for a place on the connection. Returns `None` if the connection is no longer in use.
    async fn queue(
        &self,
        connection: &Connection,
        call: &mut Call,
    ) -> Result<Option<OwnedSemaphorePermit>, Unavailable> {
        let (joined, last_start) = (Instant::now(), call.last_start());
        let place = timeout_at(last_start, connection.places.clone().acquire_owned()).await;
        call.queued = true;
        call.spend(joined.elapsed());
        match place {
            Ok(Ok(place)) if Instant::now() < last_start => return Ok(Some(place)),
            Ok(Err(_)) => return Ok(None),
            late => drop(late),
        }
        // If the server has sent nothing since the call began, then it owes a reply from before,
        // which will come or be overdue by the call's deadline.
        let is_judged = |_| {
            let health = connection.health();
            health.misses > 0 || health.heard >= call.began || connection.places.is_closed()
        };
        match self.server.stopwatch.until(&self.keeper, is_judged).await {
            true if connection.places.is_closed() => Ok(None),
            true => Err(self.blame(call, Expired::Waited)),
            false => Err(self.blame(call, Expired::Unattended)),
        }
    }

    /// The error for a call that is out of time.
    fn blame(&self, call: &Call, expired: Expired) -> Unavailable {
        let link = self.link();
        let is_late = matches!(&link, Link::Up(connection) if connection.health().misses > 0);
        let cause = match expired {
            Expired::Waited if is_late || !call.queued => self.timeout(),
            Expired::Waited => self.overload("more calls are waiting than fit in the deadline"),
            Expired::Unattended => self.overload("the connection's runtime did not run in time"),
        };
        // If that runtime has stopped for good, the connection moves to this one.
        if matches!(expired, Expired::Unattended) {
            self.keep_connected(true);
        }
        self.breaker(&link).unwrap_or(cause)
    }

    fn timeout(&self) -> Unavailable {
        self.endpoint().failure("no reply before the deadline")
    }

    fn overload(&self, cause: &str) -> Unavailable {
        Unavailable::overload(format_args!("{}: this node is overloaded: {cause}", self.endpoint()))
    }
}
