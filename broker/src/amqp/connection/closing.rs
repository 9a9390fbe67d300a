//! The ways in which a connection ends.

use std::time::Duration;

use leveret_cluster::metadata::state::Command;
use leveret_proto::amqp::{AmqpError, Method};
use tracing::{debug, warn};

use super::{Connection, Phase};
use crate::amqp::{channel::Channel, errors::refusal, handshake::Terms, listener::Service, session::Session};

/// `connection.close` on channel 0, and `channel.close` on any other.
pub fn close_method<'a>(
    channel: u16,
    error: &AmqpError,
    text: &'a str,
    (class_id, method_id): (u16, u16),
) -> Method<'a> {
    let (reply_code, reply_text) = (error.code.number(), text.as_bytes());
    match channel {
        0 => Method::ConnectionClose { reply_code, reply_text, class_id, method_id },
        _ => Method::ChannelClose { reply_code, reply_text, class_id, method_id },
    }
}

impl Connection {
    pub fn service_changed(&mut self, service: Service) {
        let error = match service {
            Service::Stopping => {
                refusal!(ConnectionForced, "broker forced connection closure with reason 'shutdown'")
            }
            Service::CutOff => refusal!(ConnectionForced, "this node is cut off from the cluster's majority"),
            Service::Draining => refusal!(ConnectionForced, "Node was put into maintenance mode"),
            Service::Open => return self.refresh(),
        };
        self.refuse(&error, (0, 0));
    }

    /// Takes up the latest definitions, and ends whatever the user may no longer do.
    pub(super) fn refresh(&mut self) {
        if self.session.refresh() {
            match self.session.visitor.check_admission() {
                Ok(()) => _ = self.with_channels(Channel::has_consumers, Channel::check_consumers),
                Err(error) => self.refuse(&error, (0, 0)),
            }
        }
    }

    pub fn refuse(&mut self, error: &AmqpError, method: (u16, u16)) {
        match self.phase {
            Phase::Open => {
                self.log_close(error);
                self.close_channels();
                self.session.send(0, &close_method(0, error, &error.reply_text(), method));
                self.phase = Phase::Refused;
            }
            Phase::Draining { .. } => self.close_channels(),
            Phase::Settling { .. } | Phase::Refused => {}
        }
    }

    fn log_close(&self, error: &AmqpError) {
        let Terms { user, vhost, .. } = &self.session.terms;
        warn!(peer = %self.peer, ?user, ?vhost, error = ?error.reply_text(), "closing a connection");
    }

    /// Closes without a word to the client.
    pub fn abandon(&mut self, error: &AmqpError) {
        self.log_close(error);
        self.hang_up();
    }

    /// The socket is of no more use.
    pub fn hang_up(&mut self) {
        self.session.output = Default::default();
        self.phase = match self.phase {
            Phase::Open | Phase::Draining { .. } => Phase::Draining { answer: false },
            Phase::Settling { .. } | Phase::Refused => Phase::Settling { answer: false },
        };
    }

    pub(super) fn close_channels(&mut self) {
        for (_, mut channel) in self.channels.drain() {
            channel.release(&mut self.session);
            channel.unlist(&self.session);
        }
        self.held_frame_bytes = 0;
    }

    /// Deletes the exclusive queues, and returns the last bytes for the client.
    pub async fn finish(&mut self) -> Vec<u8> {
        let Session { visitor, exclusive_queues, .. } = &self.session;
        let metadata = &visitor.cluster.metadata;
        let owned = || {
            let state = metadata.state();
            let queues = exclusive_queues.iter().filter_map(|name| state.queue(&visitor.vhost, name));
            queues
                .filter(|queue| queue.spec.owner == Some(visitor.owner))
                .map(|queue| queue.id)
                .collect::<Vec<_>>()
        };
        // A declare that was cut short may commit late. It shows once a later entry has.
        let mut certain = metadata.has_lease() || exclusive_queues.is_empty();
        while !certain || !owned().is_empty() {
            certain = metadata.change(Command::DeleteQueues { queues: owned() }).await.is_ok();
            if !certain {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        debug!(peer = %self.peer, "connection closed");
        if self.was_closed_by_client() {
            self.session.send(0, &Method::ConnectionCloseOk);
        }
        self.session.output.unwritten().to_vec()
    }
}
