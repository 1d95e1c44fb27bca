//! One connection: the commands that await replies, and how late the server is with them.
//!
//! Only so many commands are under way at once. A crowd of callers then waits in front of the
//! connection, where nothing is charged yet, and a command's time on the wire measures the server.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem};

use futures_util::future::select;
use redis::{Cmd, Value};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::dial::Stream;
use crate::redis::{Unavailable, unpoisoned};

/// One command may be under way for each such part of the deadline: 250 for 100 ms. A script takes
/// tens of microseconds, so a server works through them all in a small part of the deadline.
const DEADLINE_PER_COMMAND: Duration = Duration::from_micros(400);
const FEWEST_UNDER_WAY: u128 = 32;
const MOST_UNDER_WAY: u128 = 4096;

pub(super) struct Connection {
    /// One permit for each command that may be under way.
    pub(super) places: Arc<Semaphore>,
    /// The stopwatch's reading when the connection was made.
    pub(super) opened: Duration,
    pipeline: Mutex<Pipeline>,
    has_output: Notify,
}

struct Pipeline {
    awaited: VecDeque<Awaited>,
    /// The bytes of the last `unsent` entries of `awaited`.
    output: Vec<u8>,
    unsent: usize,
    /// How many of the first entries of `awaited` have been counted in `Health::misses`.
    overdue: usize,
    /// The stopwatch's reading.
    now: Duration,
    /// The first tick at which the server owed a reply, if it has sent none since.
    silent_since: Option<Instant>,
    health: Health,
    is_closed: bool,
}

struct Awaited {
    purpose: Purpose,
    since: Duration,
}

enum Purpose {
    Call {
        caller: oneshot::Sender<Reply>,
        _place: Option<OwnedSemaphorePermit>,
    },
    /// Admits the call behind it to a slot that is on its way to this server.
    Asking,
    Ping,
}

#[derive(Clone, Copy)]
pub(super) struct Health {
    /// How many commands in a row the server has not answered in time.
    pub(super) misses: usize,
    /// How long it has owed a reply and sent none, as of the last tick. This is real time, so
    /// that a busy node does not take longer to replace a lost connection.
    pub(super) silence: Duration,
    /// When it last sent anything.
    pub(super) heard: Instant,
    pub(super) owes_reply: bool,
    /// Whether it answered a ping with an error, as when the password has expired.
    pub(super) rejects_pings: bool,
}

pub(super) enum Reply {
    /// The server's reply, and the stopwatch's reading when it came.
    Value(Value, Duration),
    /// The connection ended first. The command may have run.
    Lost(Unavailable),
    /// The connection ended before the command was written, so it can go on another.
    Unsent,
}

impl Connection {
    pub(super) fn new(deadline: Duration, now: Duration) -> Self {
        let places = deadline.as_nanos() / DEADLINE_PER_COMMAND.as_nanos();
        let health = Health {
            misses: 0,
            silence: Duration::ZERO,
            heard: Instant::now(),
            owes_reply: false,
            rejects_pings: false,
        };
        Self {
            places: Semaphore::new(places.clamp(FEWEST_UNDER_WAY, MOST_UNDER_WAY) as usize).into(),
            opened: now,
            pipeline: Mutex::new(Pipeline {
                awaited: VecDeque::new(),
                output: Vec::new(),
                unsent: 0,
                overdue: 0,
                now,
                silent_since: None,
                health,
                is_closed: false,
            }),
            has_output: Notify::new(),
        }
    }

    fn pipeline(&self) -> MutexGuard<'_, Pipeline> {
        unpoisoned(self.pipeline.lock())
    }

    pub(super) fn health(&self) -> Health {
        self.pipeline().health
    }

    /// Queues a command for writing, and returns the stopwatch's reading.
    pub(super) fn submit(
        &self,
        command: &Cmd,
        asking: bool,
        place: Option<OwnedSemaphorePermit>,
    ) -> (oneshot::Receiver<Reply>, Duration) {
        let (caller, reply) = oneshot::channel();
        let mut pipeline = self.pipeline();
        let (now, was_flushed) = (pipeline.now, pipeline.unsent == 0);
        if pipeline.is_closed {
            let _ = caller.send(Reply::Unsent);
            return (reply, now);
        }
        if asking {
            pipeline.push(&redis::cmd("ASKING"), Purpose::Asking);
        }
        pipeline.push(command, Purpose::Call { caller, _place: place });
        drop(pipeline);
        if was_flushed {
            self.has_output.notify_one();
        }
        (reply, now)
    }

    pub(super) fn ping(&self) {
        self.pipeline().push(&redis::cmd("PING"), Purpose::Ping);
        self.has_output.notify_one();
    }

    /// Moves on to the stopwatch's next reading, and counts the commands that have become overdue.
    pub(super) fn review(&self, now: Duration, patience: Duration) {
        let pipeline = &mut *self.pipeline();
        pipeline.now = now;
        if pipeline.health.owes_reply {
            pipeline.health.silence =
                pipeline.silent_since.get_or_insert_with(Instant::now).elapsed();
        }
        let overdue = pipeline.awaited.partition_point(|command| command.since + patience <= now);
        pipeline.health.misses += overdue - mem::replace(&mut pipeline.overdue, overdue);
    }

    /// Writes commands and hands out replies, until the stream fails.
    pub(super) async fn drive(&self, stream: Box<dyn Stream>) -> io::Error {
        let (reader, writer) = tokio::io::split(stream);
        select(pin!(self.read(reader)), pin!(self.write(writer))).await.factor_first().0
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Error {
        let mut bytes = Vec::new();
        loop {
            self.has_output.notified().await;
            bytes.clear();
            {
                let mut pipeline = self.pipeline();
                mem::swap(&mut bytes, &mut pipeline.output);
                pipeline.unsent = 0;
            }
            if let Err(error) = writer.write_all(&bytes).await {
                return error;
            }
            if let Err(error) = writer.flush().await {
                return error;
            }
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> io::Error {
        let (mut decoder, mut refused_asking) = (Default::default(), None);
        loop {
            let value = match redis::parse_redis_value_async(&mut decoder, &mut reader).await {
                Ok(Value::Push { .. }) => continue,
                Ok(value) => value,
                Err(error) => return io::Error::other(format!("the connection ended: {error}")),
            };
            let mut pipeline = self.pipeline();
            let (now, Some(answered)) = (pipeline.now, pipeline.pop()) else {
                return io::Error::other("the server sent a reply to no command");
            };
            match answered.purpose {
                Purpose::Call { caller, .. } => {
                    drop(pipeline);
                    let _ = caller.send(Reply::Value(refused_asking.take().unwrap_or(value), now));
                }
                Purpose::Asking => {
                    refused_asking = matches!(value, Value::ServerError(_)).then_some(value)
                }
                // A user needs no right to ping: that refusal shows just as well that all is in order.
                Purpose::Ping => {
                    pipeline.health.rejects_pings =
                        matches!(value, Value::ServerError(error) if error.code() != "NOPERM")
                }
            }
        }
    }

    /// Ends every call that waits on this connection.
    pub(super) fn close(&self, cause: &Unavailable) {
        self.places.close();
        let mut pipeline = self.pipeline();
        pipeline.is_closed = true;
        let written = pipeline.awaited.len() - mem::take(&mut pipeline.unsent);
        let awaited = mem::take(&mut pipeline.awaited);
        drop(pipeline);
        for (index, command) in awaited.into_iter().enumerate() {
            let reply = if index < written { Reply::Lost(cause.clone()) } else { Reply::Unsent };
            if let Purpose::Call { caller, .. } = command.purpose {
                let _ = caller.send(reply);
            }
        }
    }
}

impl Pipeline {
    fn push(&mut self, command: &Cmd, purpose: Purpose) {
        command.write_packed_command(&mut self.output);
        self.awaited.push_back(Awaited { purpose, since: self.now });
        self.unsent += 1;
        self.health.owes_reply = true;
    }

    /// Takes the command that a reply has come for.
    fn pop(&mut self) -> Option<Awaited> {
        if self.awaited.len() == self.unsent {
            return None;
        }
        match self.overdue.checked_sub(1) {
            Some(others) => self.overdue = others,
            None => self.health.misses = 0,
        }
        let answered = self.awaited.pop_front();
        (self.health.heard, self.health.silence) = (Instant::now(), Duration::ZERO);
        self.silent_since = None;
        self.health.owes_reply = !self.awaited.is_empty();
        answered
    }
}
