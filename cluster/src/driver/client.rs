//! How a connection, or anything else in the broker, talks to queues.

use std::sync::Arc;

use leveret_proto::{
    ConsumerId, QueueId,
    queue::{Steer, request, steer},
};
use tokio::sync::mpsc;

use super::switchboard::Switchboard;
use crate::{
    context::{Event, Port, Token},
    shard::{Command, Input},
};

/// Commands to one queue take effect in order. They leave in batches, at `flush`.
pub struct Client {
    switchboard: Arc<Switchboard>,
    port: Port,
    by_shard: Vec<Vec<(QueueId, Command)>>,
    events: mpsc::UnboundedReceiver<Vec<Event>>,
}

impl Client {
    pub(super) fn new(switchboard: Arc<Switchboard>) -> Self {
        let (port, events) = switchboard.open_port();
        Self {
            by_shard: (0..switchboard.shard_count()).map(|_| Vec::new()).collect(),
            switchboard,
            port,
            events,
        }
    }

    pub fn port(&self) -> Port {
        self.port
    }

    pub fn new_consumer_id(&self) -> ConsumerId {
        ConsumerId(self.switchboard.serial())
    }

    pub fn request(&mut self, queue: QueueId, kind: request::Kind, token: Option<Token>) {
        self.push(queue, Command::Request(kind, token));
    }

    pub fn steer(&mut self, queue: QueueId, consumer: ConsumerId, kind: steer::Kind) {
        self.push(queue, Command::Steer(Steer { consumer, kind: Some(kind) }));
    }

    fn push(&mut self, queue: QueueId, command: Command) {
        self.by_shard[self.switchboard.shard_of(queue)].push((queue, command));
    }

    pub fn flush(&mut self) {
        for (shard, commands) in
            self.by_shard.iter_mut().enumerate().filter(|(_, commands)| !commands.is_empty())
        {
            self.switchboard.tell(shard, Input::Commands(self.port, std::mem::take(commands)));
        }
    }

    /// Safe to cancel.
    pub async fn events(&mut self) -> Vec<Event> {
        self.events.recv().await.expect("the port is open as long as its client lives")
    }

    pub fn ready_events(&mut self) -> Option<Vec<Event>> {
        self.events.try_recv().ok()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.flush();
        self.switchboard.close_port(self.port);
    }
}
