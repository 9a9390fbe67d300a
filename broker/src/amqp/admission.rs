//! What a connection and a channel count against, and RabbitMQ's words for a limit that is reached.

use leveret_cluster::metadata::state::{Limit, State};
use leveret_proto::amqp::AmqpError;

use super::{
    errors::refusal,
    handshake::{Rules, Terms},
};
use crate::quota::{Account, Claim};

pub fn of_connection(Terms { user, vhost, .. }: &Terms, state: &State, rules: &Rules) -> [Claim; 3] {
    [
        (Account::NodeConnections, Some(rules.connections_per_node)),
        (
            Account::VhostConnections(vhost.clone()),
            state.vhosts.get(vhost).and_then(|vhost| vhost.limits.get(Limit::Connections)),
        ),
        (
            Account::UserConnections(user.clone()),
            state.users.get(user).and_then(|user| user.limits.get(Limit::Connections)),
        ),
    ]
}

pub fn of_channel(Terms { user, .. }: &Terms, state: &State, rules: &Rules) -> [Claim; 2] {
    [
        (Account::NodeChannels, Some(rules.channels_per_node)),
        (
            Account::UserChannels(user.clone()),
            state.users.get(user).and_then(|user| user.limits.get(Limit::Channels)),
        ),
    ]
}

pub fn full(user: &str, (account, limit): (Account, u64)) -> AmqpError {
    match account {
        Account::NodeConnections => {
            refusal!(NotAllowed, "connection refused: node connection limit ({limit}) is reached")
        }
        Account::NodeChannels => refusal!(
            NotAllowed,
            "number of channels opened on this node has reached the maximum allowed limit of ({limit})"
        ),
        Account::VhostConnections(vhost) => refusal!(
            NotAllowed,
            "access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached"
        ),
        Account::UserConnections(_) => refusal!(
            NotAllowed,
            "connection refused for user '{user}': user connection limit ({limit}) is reached"
        ),
        Account::UserChannels(_) => refusal!(
            NotAllowed,
            "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
        ),
    }
}
