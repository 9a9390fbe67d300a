//! The limits of a vhost or a user.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "max-channels")]
    Channels,
    #[serde(rename = "max-connections")]
    Connections,
    #[serde(rename = "max-queues")]
    Queues,
}

impl Limit {
    pub const OF_VHOST: [Self; 2] = [Self::Connections, Self::Queues];
    pub const OF_USER: [Self; 2] = [Self::Channels, Self::Connections];

    pub fn name(self) -> &'static str {
        match self {
            Self::Channels => "max-channels",
            Self::Connections => "max-connections",
            Self::Queues => "max-queues",
        }
    }
}

/// As an operator gave them: a negative number stands for no limit, and is shown as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits(pub OrdMap<Limit, i64>);

impl Limits {
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0.get(&limit).and_then(|value| u64::try_from(*value).ok())
    }

    pub(super) fn set(&mut self, limit: Limit, value: Option<i64>) {
        match value {
            Some(value) => self.0.insert(limit, value),
            None => self.0.remove(&limit),
        };
    }
}
