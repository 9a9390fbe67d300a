//! What the Raft log adds up to: the state, and the bookkeeping that makes retries and waits safe. Pure.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use leveret_proto::NodeId;
use serde::{Deserialize, Serialize};

use super::state::{Changes, Command, Refusal, State};

/// A command as it stands in the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub origin: NodeId,
    pub boot: u64,
    pub sequence: u64,
    /// The origin no longer waits for any sequence below this one.
    pub floor: u64,
    /// Each node tells the origin when it has applied this.
    pub report: bool,
    pub command: Arc<Command>,
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "request {} of {}", self.sequence, self.origin)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Outcomes {
    boot: u64,
    floor: u64,
    by_sequence: BTreeMap<u64, Result<(), Refusal>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub state: State,
    /// The members that are down or replaced, each with the count of entries at which it stopped routing.
    pub absent: BTreeMap<NodeId, u64>,
    outcomes: BTreeMap<NodeId, Outcomes>,
}

impl Ledger {
    /// Applies the request that is the log's `count`th entry, unless it is a repeat or was given up.
    pub fn apply(&mut self, count: u64, request: &Request, changes: &mut Changes) {
        let outcomes = self.outcomes.entry(request.origin).or_default();
        if request.boot > outcomes.boot {
            *outcomes = Outcomes { boot: request.boot, ..Outcomes::default() };
        }
        if request.boot < outcomes.boot
            || request.sequence < outcomes.floor
            || outcomes.by_sequence.contains_key(&request.sequence)
        {
            return;
        }
        if request.floor > outcomes.floor {
            outcomes.floor = request.floor;
            outcomes.by_sequence = outcomes.by_sequence.split_off(&request.floor);
        }

        let before = self.state.members.clone();
        outcomes.by_sequence.insert(request.sequence, self.state.apply(&request.command, changes));
        let members = &self.state.members;
        if !before.ptr_eq(members) {
            let is_up = |id: &NodeId| members.get(id).is_some_and(|member| member.up);
            self.absent.retain(|id, _| !is_up(id));
            for id in before.keys().filter(|id| !is_up(id)) {
                self.absent.entry(*id).or_insert(count);
            }
        }
    }

    /// The outcomes that an origin may still be waiting for, by sequence.
    pub fn outcomes(&self, origin: NodeId, boot: u64) -> Option<&BTreeMap<u64, Result<(), Refusal>>> {
        self.outcomes
            .get(&origin)
            .filter(|outcomes| outcomes.boot == boot)
            .map(|outcomes| &outcomes.by_sequence)
    }

    pub fn is_founded(&self) -> bool {
        !self.outcomes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: NodeId = NodeId(1);
    const OTHER: NodeId = NodeId(2);

    fn up() -> Command {
        Command::NodeUp { node: OTHER, name: "other".into(), boot: 1, traits: None }
    }

    fn down() -> Command {
        Command::NodeDown { node: OTHER, boot: 1 }
    }

    /// Each request is a boot, a sequence, a floor and a command.
    fn replay(requests: impl IntoIterator<Item = (u64, u64, u64, Command)>) -> Ledger {
        let mut ledger = Ledger::default();
        for (count, (boot, sequence, floor, command)) in (1..).zip(requests) {
            let request =
                Request { origin: ORIGIN, boot, sequence, floor, report: false, command: command.into() };
            ledger.apply(count, &request, &mut Changes::default());
        }
        ledger
    }

    #[test]
    fn repeat_is_not_applied_again() {
        let ledger = replay([(1, 0, 0, up()), (1, 1, 0, down()), (1, 0, 0, up())]);
        assert!(!ledger.state.members[&OTHER].up);
        assert!(ledger.outcomes(ORIGIN, 1).unwrap()[&0].is_ok());
    }

    #[test]
    fn repeat_is_not_applied_after_its_outcome_is_forgotten() {
        let ledger = replay([(1, 0, 0, up()), (1, 1, 1, down()), (1, 0, 0, up())]);
        assert!(!ledger.state.members[&OTHER].up);
        assert_eq!(ledger.outcomes(ORIGIN, 1).unwrap().len(), 1);
    }

    #[test]
    fn request_of_an_earlier_boot_is_dropped() {
        assert!(replay([(2, 0, 0, up()), (1, 7, 0, down())]).state.members[&OTHER].up);
    }

    #[test]
    fn absence_dates_from_the_latest_fall() {
        let mut requests = vec![(1, 0, 0, up()), (1, 1, 0, down()), (1, 2, 0, up())];
        assert!(replay(requests.clone()).absent.is_empty());
        requests.extend([(1, 3, 0, down()), (1, 4, 0, down())]);
        assert_eq!(replay(requests).absent, [(OTHER, 4)].into());
    }
}
