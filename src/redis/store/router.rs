//! Taking a command to the server that owns its key, on a single server, a Cluster or a Sentinel set.
//!
//! The `redis` crate's cluster client sends a command again when a connection drops, which would
//! charge or refund twice. Here a command is repeated only after a reply that says it did not run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Value};
use tokio::time::{Instant, sleep_until};

use super::call::{Call, Expired};
use super::map::Map;
use super::node::Node;
use super::replies::redirection;
use super::task::Task;
use crate::redis::Unavailable;

/// The pause before asking again about a slot that is changing hands.
const RETRY_AFTER: Duration = Duration::from_millis(2);

pub(super) struct Router {
    pub(super) map: Arc<Map>,
    lookups: Task,
}

impl Router {
    pub(super) fn new(map: Map) -> Self {
        Self { map: Arc::new(map), lookups: Task::default() }
    }

    /// Runs `command` on the owner of `slot`. Its argument says to send a script's text, because
    /// the server does not know the hash.
    pub(super) async fn send(
        &self,
        slot: u16,
        call: &mut Call,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<Value, Unavailable> {
        let outcome = self.route(slot, call, command).await;
        if self.map.is_dynamic() {
            // There is a table by now, or none came in time, so a restart makes no call wait longer.
            self.keep_looking(true);
            if outcome.as_ref().is_err_and(Unavailable::is_outage) {
                self.map.stale.notify_one();
            }
        }
        outcome
    }

    async fn route(
        &self,
        slot: u16,
        call: &mut Call,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<Value, Unavailable> {
        let mut node = self.owner(slot, call).await?;
        // A probe also tries the right to `ASKING`, which decisions need only while a slot moves.
        let mut asking = call.is_probe && self.map.is_dynamic() && !self.map.is_sentinel;
        let (mut with_text, mut redirections) = (false, 0);
        loop {
            let error = match node.send(&command(with_text), asking, call).await? {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let mut pause = false;
            match (error.code(), redirection(&error)) {
                (code, Some((host, port))) => {
                    let target = self.map.node(host, port, &node);
                    if code == "MOVED" {
                        self.map.follow_announcements();
                        target.iter().for_each(|owner| self.map.reassign(slot, owner));
                        self.keep_looking(false);
                        self.map.stale.notify_one();
                    }
                    asking = code == "ASK" && target.is_some();
                    // Two servers can point at each other for a moment while a slot changes hands.
                    redirections += 1;
                    pause = redirections > 2 || target.is_none();
                    node = match target {
                        Some(target) => target,
                        None => self.owner(slot, call).await?,
                    };
                }
                ("NOSCRIPT", _) if !with_text => (with_text, call.keeps_turn) = (true, true),
                ("TRYAGAIN", _) => pause = true,
                (code, _) => {
                    // Over RESP2, a server does not say at first that it belongs to a cluster.
                    if code == "CLUSTERDOWN" {
                        node.mark_in_cluster();
                    }
                    node.doubt();
                    return Err(node.endpoint().rejection(&error));
                }
            }
            if pause {
                sleep_until(call.deadline.min(Instant::now() + RETRY_AFTER)).await;
                call.spend(RETRY_AFTER);
                if Instant::now() >= call.deadline {
                    return Err(node.endpoint().rejection(&error));
                }
            }
        }
    }

    async fn owner(&self, slot: u16, call: &mut Call) -> Result<Arc<Node>, Unavailable> {
        if !matches!(*self.map.table.borrow(), Some(Ok(_))) {
            Box::pin(self.first_table(call)).await?;
        }
        let table = self.map.table.borrow();
        let table = table.as_ref().ok_or_else(no_primary)?.as_ref().map_err(Unavailable::clone)?;
        let row = table.get(table.partition_point(|(slots, _)| *slots.end() < slot));
        let owner = row.filter(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node.clone());
        owner.ok_or_else(|| unowned(slot))
    }

    async fn first_table(&self, call: &mut Call) -> Result<(), Unavailable> {
        let Map { table, stopwatch, .. } = &*self.map;
        let has_failed = table.borrow().is_some();
        self.keep_looking(has_failed);
        let (mut tables, began) = (table.subscribe(), stopwatch.read());
        let looked_up = tables.wait_for(Option::is_some).map(drop);
        let outcome = call.wait(looked_up, (stopwatch, &self.lookups), began).await;
        call.spend(stopwatch.read() - began);
        outcome.map_err(|expired| match expired {
            Expired::Waited => no_primary(),
            Expired::Unattended => Unavailable::overload(
                "this node is overloaded: the runtime that finds the primary did not run in time",
            ),
        })
    }

    fn keep_looking(&self, may_restart: bool) {
        self.lookups.ensure(may_restart, || {
            // Callers wait for a new task's answer instead of repeating an old failure.
            self.map.table.send_if_modified(|table| table.take_if(|old| old.is_err()).is_some());
            self.map.clone().keep_current()
        });
    }
}

fn no_primary() -> Unavailable {
    Unavailable::new("no primary was found before the deadline")
}

pub(super) fn unowned(slot: u16) -> Unavailable {
    Unavailable::new(format_args!("the cluster names no server for slot {slot}"))
}
