//! Connections, channels and consumers as operators see them. Fields have the names of RabbitMQ's management API.

use std::{net::IpAddr, ops::AddAssign};

use leveret_cluster::metadata::state::Name;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionInfo {
    /// `peer -> local`.
    pub name: String,
    pub node: Name,
    pub user: Name,
    pub vhost: Name,
    pub host: IpAddr,
    pub port: u16,
    pub peer_host: IpAddr,
    pub peer_port: u16,
    pub auth_mechanism: String,
    pub client_properties: Value,
    pub user_provided_name: Option<String>,
    pub ssl: bool,
    #[serde(flatten)]
    pub tls: TlsInfo,
    /// Milliseconds since 1970.
    pub connected_at: u64,
    pub frame_max: u32,
    pub channel_max: u16,
    /// The heartbeat, in seconds.
    pub timeout: u16,
    pub channels: usize,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TlsInfo {
    pub ssl_protocol: Option<String>,
    pub ssl_cipher: Option<String>,
    pub peer_cert_subject: Option<String>,
    pub peer_cert_issuer: Option<String>,
    pub peer_cert_validity: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub state: Activity,
    pub recv_oct: u64,
    pub recv_cnt: u64,
    pub send_oct: u64,
    pub send_cnt: u64,
    /// Bytes that the client has yet to take.
    pub send_pend: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    #[default]
    Running,
    /// It publishes faster than its queues confirm.
    Flow,
    /// There is an alarm, and it has not published since.
    Blocking,
    Blocked,
    Closing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelInfo {
    /// `peer -> local (number)`.
    pub name: String,
    pub number: u16,
    pub node: Name,
    pub user: Name,
    pub vhost: Name,
    pub connection_details: ConnectionDetails,
    pub consumer_count: usize,
    #[serde(flatten)]
    pub figures: ChannelFigures,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionDetails {
    pub name: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ChannelFigures {
    pub state: Activity,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch_count: u16,
    pub global_prefetch_count: u16,
    pub messages_unacknowledged: u64,
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: u64,
    pub acks_uncommitted: u64,
    pub message_stats: MessageCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerInfo {
    pub channel_details: ChannelDetails,
    #[serde(flatten)]
    pub terms: ConsumerTerms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerTerms {
    pub consumer_tag: String,
    pub queue: QueueName,
    pub ack_required: bool,
    pub exclusive: bool,
    pub prefetch_count: u16,
    pub arguments: Value,
    /// In milliseconds.
    pub consumer_timeout: u64,
    /// What the queue's leader calls it, together with the node.
    pub id: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueName {
    pub name: Name,
    pub vhost: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelDetails {
    pub name: String,
    pub number: u16,
    pub node: Name,
    pub user: Name,
    pub connection_name: String,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

macro_rules! message_counts {
    ($($(#[$note:meta])* $field:ident,)*) => {
        /// These only ever grow.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct MessageCounts { $($(#[$note])* pub $field: u64,)* }

        impl AddAssign for MessageCounts {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    };
}

message_counts! {
    publish,
    /// Those published in confirm mode.
    publish_confirm,
    confirm,
    /// Once for each queue that a message was sent to.
    routed,
    drop_unroutable,
    return_unroutable,
    deliver,
    deliver_no_ack,
    get,
    get_no_ack,
    get_empty,
    redeliver,
    ack,
}

impl MessageCounts {
    pub fn deliver_get(&self) -> u64 {
        self.deliver + self.deliver_no_ack + self.get + self.get_no_ack
    }
}

/// Of one vhost on one node. All but the first four include connections that have gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    /// Open channels that have published.
    pub publishers: u64,
    pub connections_closed: u64,
    pub channels_closed: u64,
    pub recv_oct: u64,
    pub send_oct: u64,
    pub messages: MessageCounts,
}

impl Totals {
    pub fn connections_opened(&self) -> u64 {
        self.connections + self.connections_closed
    }

    pub fn channels_opened(&self) -> u64 {
        self.channels + self.channels_closed
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.connections += other.connections;
        self.channels += other.channels;
        self.consumers += other.consumers;
        self.publishers += other.publishers;
        self.connections_closed += other.connections_closed;
        self.channels_closed += other.channels_closed;
        self.recv_oct += other.recv_oct;
        self.send_oct += other.send_oct;
        self.messages += other.messages;
    }
}
