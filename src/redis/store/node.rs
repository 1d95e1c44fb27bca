//! One server: its connection and its breaker.
//!
//! A task keeps the connection, so no caller's deadline cuts a handshake short and no caller has to
//! be the probe. While the breaker is open, calls fail at once and the task tries to connect.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisError, RedisResult, Value};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::endpoint::Endpoint;
use super::task::Task;
use crate::redis::Unavailable;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// Missed deadlines in a row that open the breaker.
const MAX_TIMEOUTS: u32 = 3;

pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    state: watch::Sender<State>,
    keeper: Task,
}

#[derive(Clone)]
enum State {
    /// Calls wait, up to their deadline.
    Connecting,
    Up(MultiplexedConnection, Arc<Health>),
    /// The breaker is open.
    Down(Unavailable),
}

/// One connection's record. Its address tells that connection from its successors.
#[derive(Default)]
struct Health {
    timeouts: AtomicU32,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint) -> Arc<Self> {
        let state = watch::Sender::new(State::Connecting);
        Arc::new(Self { endpoint, state, keeper: Task::default() })
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(*self.state.borrow(), State::Down(_))
    }

    /// Sends a command at most once. The inner error is one that a working server replied with.
    ///
    /// `asking` is for a cluster slot that is on its way to this server.
    pub(super) async fn send(
        &self,
        command: &Cmd,
        asking: bool,
        deadline: Instant,
    ) -> Result<RedisResult<Value>, Unavailable> {
        let (mut connection, health) = self.connection(deadline).await?;
        let reply = timeout_at(deadline, async {
            if !asking {
                return connection.send_packed_command(command).await;
            }
            let mut pair = redis::pipe();
            pair.cmd("ASKING").add_command(command.clone());
            Ok(connection.send_packed_commands(&pair, 1, 1).await?.pop().unwrap_or(Value::Nil))
        });
        match reply.await.map(|reply| reply.map(Value::extract_error)) {
            // A demoted primary keeps its connections open, though its name may have moved on.
            Ok(Ok(Err(error))) if matches!(error.code(), Some("READONLY" | "MASTERDOWN")) => {
                let cause = self.endpoint.failure(error);
                retire(&self.state, &health, State::Down(cause.clone()));
                Err(cause)
            }
            Ok(Ok(reply)) => {
                health.timeouts.store(0, Relaxed);
                Ok(reply)
            }
            Ok(Err(error)) => {
                retire(&self.state, &health, State::Connecting);
                Err(self.endpoint.failure(error))
            }
            Err(_) => {
                let cause = self.endpoint.failure("no reply before the deadline");
                if health.timeouts.fetch_add(1, Relaxed) >= MAX_TIMEOUTS - 1 {
                    retire(&self.state, &health, State::Down(cause.clone()));
                }
                Err(cause)
            }
        }
    }

    async fn connection(
        &self,
        deadline: Instant,
    ) -> Result<(MultiplexedConnection, Arc<Health>), Unavailable> {
        loop {
            if let State::Up(connection, health) = &*self.state.borrow() {
                return Ok((connection.clone(), health.clone()));
            }
            self.keeper.ensure(|| {
                // Waiting for a new task also drives a runtime that runs only during calls.
                replace_if(&self.state, State::Connecting, |state| matches!(state, State::Down(_)));
                keep_connected(self.endpoint.clone(), self.state.clone())
            });
            if let State::Down(cause) = &*self.state.borrow() {
                return Err(cause.clone());
            }
            let mut changes = self.state.subscribe();
            let settled = changes.wait_for(|state| !matches!(state, State::Connecting));
            if timeout_at(deadline, settled).await.is_err() {
                let cause = self.endpoint.failure("not connected before the deadline");
                let down = State::Down(cause.clone());
                replace_if(&self.state, down, |state| matches!(state, State::Connecting));
                return Err(cause);
            }
        }
    }
}

/// Gives up the connection that `health` belongs to, unless it has been replaced already.
fn retire(state: &watch::Sender<State>, health: &Arc<Health>, next: State) {
    replace_if(state, next, |state| matches!(state, State::Up(_, own) if Arc::ptr_eq(own, health)));
}

fn replace_if(state: &watch::Sender<State>, mut next: State, holds: impl Fn(&State) -> bool) {
    // A connection is dropped after the lock is released, since its `Hangup` comes back here.
    state.send_if_modified(|state| {
        let current = holds(state);
        if current {
            std::mem::swap(state, &mut next);
        }
        current
    });
}

/// Retires a connection when the client lets go of it: the server closed it, or its runtime ended.
/// The next call then waits for a new connection instead of failing on the dead one.
struct Hangup(watch::Sender<State>, Arc<Health>);

impl redis::aio::AsyncPushSender for Hangup {
    fn send(&self, _: redis::PushInfo) -> Result<(), redis::aio::SendError> {
        Ok(())
    }
}

impl Drop for Hangup {
    fn drop(&mut self) {
        retire(&self.0, &self.1, State::Connecting);
    }
}

async fn keep_connected(endpoint: Endpoint, state: watch::Sender<State>) {
    // The connection holds the state through its `Hangup`, so the cycle must be cut on the way out.
    struct Disconnect(watch::Sender<State>);
    impl Drop for Disconnect {
        fn drop(&mut self) {
            self.0.send_replace(State::Connecting);
        }
    }
    let _disconnect = Disconnect(state.clone());

    loop {
        let started = Instant::now();
        let health = Arc::new(Health::default());
        let hangup = Hangup(state.clone(), health.clone());
        state.send_replace(match timeout(CONNECT_TIMEOUT, connect(&endpoint, hangup)).await {
            Ok(Ok(connection)) => State::Up(connection, health),
            Ok(Err(error)) => State::Down(endpoint.failure(error)),
            Err(_) => State::Down(endpoint.failure("no reply to a new connection")),
        });
        let _ = state.subscribe().wait_for(|state| !matches!(state, State::Up(..))).await;
        sleep_until(started + RECONNECT_INTERVAL).await;
    }
}

/// The handshake includes `HELLO`, so a frozen server, whose kernel still accepts, does not pass.
async fn connect(endpoint: &Endpoint, hangup: Hangup) -> Result<MultiplexedConnection, RedisError> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_push_sender(hangup);
    endpoint.client()?.get_multiplexed_async_connection_with_config(&config).await
}
