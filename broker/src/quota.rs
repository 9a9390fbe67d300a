//! Limits on connections and channels. Each node counts its own, and asks the others only where a limit is set.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use leveret_cluster::{Cluster, metadata::state::Name};
use serde::{Deserialize, Serialize};

use crate::{
    lock,
    queries::{self, Query},
};

const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
/// By then a node that does not answer has been found to be down, and no longer counts.
const DECISION_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Account {
    NodeConnections,
    NodeChannels,
    VhostConnections(Name),
    UserConnections(Name),
    UserChannels(Name),
}

/// An account and its limit, if it has one.
pub type Claim = (Account, Option<u64>);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    taken: u64,
    /// Seats that wait for the other nodes' answers.
    wanted: u64,
}

#[derive(Default)]
pub struct Quotas {
    accounts: Mutex<HashMap<Account, Usage>>,
    /// One decision at a time on each node leaves few rivals for the last seat.
    deciding: tokio::sync::Mutex<()>,
}

/// Counts until it is dropped.
pub struct Seat {
    quotas: Arc<Quotas>,
    accounts: Vec<Account>,
    is_taken: bool,
}

impl Account {
    fn spans_cluster(&self) -> bool {
        !matches!(self, Self::NodeConnections | Self::NodeChannels)
    }
}

/// Whether `Quotas::admit` has to wait for other nodes.
pub fn needs_others(claims: &[Claim]) -> bool {
    claims.iter().any(|(account, limit)| account.spans_cluster() && limit.is_some())
}

impl Quotas {
    pub fn usage(&self, accounts: &[Account]) -> Vec<Usage> {
        let known = lock(&self.accounts);
        accounts.iter().map(|account| known.get(account).copied().unwrap_or_default()).collect()
    }

    /// Fails with the account that is full, and its limit.
    pub async fn admit(
        self: &Arc<Self>,
        cluster: &Cluster,
        claims: &[Claim],
    ) -> Result<Seat, (Account, u64)> {
        if !needs_others(claims) {
            return self.seat(claims, true);
        }
        let (_turn, began) = (self.deciding.lock().await, Instant::now());
        let query = Query::Usage(claims.iter().map(|(account, _)| account.clone()).collect());
        loop {
            // Wanting it before asking means that of two rivals at least one sees the other.
            let mut seat = self.seat(claims, false)?;
            let answers = queries::ask_others::<Vec<Usage>>(cluster, &query, ANSWER_PATIENCE).await;
            let (own, mut doubt) = (self.usage(&seat.accounts), None);
            for (at, (account, limit)) in claims.iter().enumerate() {
                let Some(limit) = limit.filter(|_| account.spans_cluster()) else { continue };
                let all = || answers.iter().flatten().chain([&own]).filter_map(|usage| usage.get(at));
                if all().map(|usage| usage.taken).sum::<u64>() >= limit {
                    return Err((account.clone(), limit));
                }
                if answers.contains(&None)
                    || all().map(|usage| usage.taken + usage.wanted).sum::<u64>() > limit
                {
                    doubt = Some((account.clone(), limit));
                }
            }
            match doubt {
                None => {
                    seat.take();
                    return Ok(seat);
                }
                Some(full) if began.elapsed() > DECISION_PATIENCE => return Err(full),
                Some(_) => drop(seat),
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(1..30))).await;
        }
    }

    /// By this node's counts alone.
    pub fn seat(self: &Arc<Self>, claims: &[Claim], is_taken: bool) -> Result<Seat, (Account, u64)> {
        let mut known = lock(&self.accounts);
        for (account, limit) in claims {
            let Usage { taken, wanted } = known.get(account).copied().unwrap_or_default();
            if let Some(limit) = limit.filter(|limit| taken + wanted >= *limit) {
                return Err((account.clone(), limit));
            }
        }
        let accounts: Vec<_> = claims.iter().map(|(account, _)| account.clone()).collect();
        accounts.iter().for_each(|account| *known.entry(account.clone()).or_default().part(is_taken) += 1);
        Ok(Seat { quotas: self.clone(), accounts, is_taken })
    }
}

impl Usage {
    fn part(&mut self, is_taken: bool) -> &mut u64 {
        if is_taken { &mut self.taken } else { &mut self.wanted }
    }
}

impl Seat {
    fn edit(&self, change: impl Fn(&mut Usage)) {
        let mut known = lock(&self.quotas.accounts);
        for account in &self.accounts {
            known.get_mut(account).map(&change);
            if known.get(account) == Some(&Usage::default()) {
                known.remove(account);
            }
        }
    }

    fn take(&mut self) {
        self.edit(|usage| (usage.taken, usage.wanted) = (usage.taken + 1, usage.wanted - 1));
        self.is_taken = true;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.edit(|usage| *usage.part(self.is_taken) -= 1);
    }
}
