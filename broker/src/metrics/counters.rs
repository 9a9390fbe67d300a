//! The figures that have rates, under the management API's names.

use leveret_cluster::figures::Traffic;
use leveret_cluster::metadata::state::Churn;

use super::rates::Counters;
use crate::registry::{MessageCounts, Totals};

pub fn lengths(ready: u64, unacked: u64, retrying: u64) -> Counters {
    vec![
        ("messages", ready + unacked + retrying),
        ("messages_ready", ready),
        ("messages_unacknowledged", unacked),
    ]
}

pub fn queue_traffic(traffic: &Traffic) -> Counters {
    vec![
        ("publish", traffic.published),
        ("deliver_get", traffic.delivered),
        ("redeliver", traffic.redelivered),
        ("ack", traffic.acked),
        ("dead_letter", traffic.dead_lettered),
    ]
}

pub fn messages(counts: &MessageCounts) -> Counters {
    vec![
        ("publish", counts.publish),
        ("confirm", counts.confirm),
        ("drop_unroutable", counts.drop_unroutable),
        ("return_unroutable", counts.return_unroutable),
        ("deliver", counts.deliver),
        ("deliver_no_ack", counts.deliver_no_ack),
        ("get", counts.get),
        ("get_no_ack", counts.get_no_ack),
        ("get_empty", counts.get_empty),
        ("deliver_get", counts.deliver_get()),
        ("redeliver", counts.redeliver),
        ("ack", counts.ack),
    ]
}

pub fn octets(received: u64, sent: u64) -> Counters {
    vec![("recv_oct", received), ("send_oct", sent)]
}

pub fn client_churn(totals: &Totals) -> Counters {
    vec![
        ("connection_created", totals.connections_opened()),
        ("connection_closed", totals.connections_closed),
        ("channel_created", totals.channels_opened()),
        ("channel_closed", totals.channels_closed),
    ]
}

/// A declare that finds its queue is not counted.
pub fn queue_churn(churn: Churn) -> Counters {
    vec![
        ("queue_declared", churn.created),
        ("queue_created", churn.created),
        ("queue_deleted", churn.deleted),
    ]
}
