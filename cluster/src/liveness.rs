//! When to suspect a peer, and when a suspicion may be committed. Pure: the caller brings the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leveret_proto::NodeId;

/// How often the detector expects to be shown the peers.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A longer gap between two looks means that this node was frozen or starved, which is no peer's fault.
const LONGEST_STEP: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_secs(1);
/// How long a majority that has just come together waits for the rest.
const GRACE: Duration = Duration::from_secs(3);

/// What the transport knows of a peer at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sighting {
    /// Rises whenever the peer answers.
    pub replies: u64,
    /// Why the last attempt to connect was turned away.
    pub refusal: Option<String>,
}

#[derive(Default)]
struct Record {
    last: Sighting,
    silence: Duration,
    grace: Duration,
}

impl Record {
    fn suspicion(&self) -> Option<&str> {
        self.last
            .refusal
            .as_deref()
            .or((self.silence >= SILENCE).then_some("it has been silent for a second"))
    }

    fn in_contact(&self) -> bool {
        self.last.replies > 0 && self.suspicion().is_none()
    }
}

pub(crate) struct Detector {
    node: NodeId,
    looked_at: Duration,
    peers: BTreeMap<NodeId, Record>,
    has_majority: bool,
}

impl Detector {
    pub fn new(node: NodeId, now: Duration) -> Self {
        Self { node, looked_at: now, peers: BTreeMap::new(), has_majority: false }
    }

    pub fn observe(
        &mut self,
        now: Duration,
        sightings: BTreeMap<NodeId, Sighting>,
        voters: &BTreeSet<NodeId>,
    ) {
        let step = now.saturating_sub(self.looked_at).min(LONGEST_STEP);
        self.looked_at = now;
        self.peers.retain(|id, _| sightings.contains_key(id));
        for (id, sighting) in sightings {
            let record = self.peers.entry(id).or_default();
            if sighting.replies == record.last.replies {
                record.silence += step;
                record.grace = record.grace.saturating_sub(step);
            } else {
                (record.silence, record.grace) = (Duration::ZERO, Duration::ZERO);
            }
            record.last = sighting;
        }

        let present = |id: &&NodeId| **id == self.node || self.peers.get(id).is_some_and(Record::in_contact);
        let has_majority = is_majority(voters.iter().filter(present).count(), voters);
        if has_majority && !self.has_majority {
            self.peers
                .values_mut()
                .filter(|record| !record.in_contact())
                .for_each(|record| record.grace = GRACE);
        }
        self.has_majority = has_majority;
    }

    pub fn suspects(&self) -> BTreeSet<NodeId> {
        self.peers.iter().filter(|(_, record)| record.suspicion().is_some()).map(|(&id, _)| id).collect()
    }

    /// Why a peer should be marked down. A node that is itself cut off from the majority blames nobody.
    pub fn verdict(&self, peer: NodeId) -> Option<&str> {
        self.peers.get(&peer).filter(|record| self.has_majority && record.grace.is_zero())?.suspicion()
    }
}

pub(crate) fn is_majority(count: usize, voters: &BTreeSet<NodeId>) -> bool {
    count * 2 > voters.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: NodeId = NodeId(2);
    const THIRD: NodeId = NodeId(3);

    #[derive(Clone, Copy)]
    enum Peer {
        Answers,
        Silent,
        Refuses,
    }
    use Peer::{Answers, Refuses, Silent};

    struct Scene {
        detector: Detector,
        now: Duration,
        sightings: BTreeMap<NodeId, Sighting>,
    }

    impl Scene {
        fn new() -> Self {
            let now = Duration::ZERO;
            Self { detector: Detector::new(NodeId(1), now), now, sightings: BTreeMap::new() }
        }

        fn ticks(&mut self, count: u32, second: Peer, third: Peer) -> &Detector {
            for _ in 0..count {
                self.now += TICK;
                for (id, peer) in [(SECOND, second), (THIRD, third)] {
                    let sighting = self.sightings.entry(id).or_default();
                    sighting.replies += u64::from(matches!(peer, Answers));
                    sighting.refusal = matches!(peer, Refuses).then(|| "refused".to_owned());
                }
                self.detector.observe(self.now, self.sightings.clone(), &[NodeId(1), SECOND, THIRD].into());
            }
            &self.detector
        }
    }

    #[test]
    fn refusal_convicts_at_once_and_silence_after_a_second() {
        let mut scene = Scene::new();
        scene.ticks(1, Answers, Answers);
        assert_eq!(scene.ticks(1, Answers, Refuses).verdict(THIRD), Some("refused"));
        assert_eq!(scene.ticks(1, Answers, Answers).verdict(THIRD), None);
        assert_eq!(scene.ticks(9, Answers, Silent).verdict(THIRD), None);
        assert!(scene.ticks(1, Answers, Silent).verdict(THIRD).is_some());
    }

    #[test]
    fn own_freeze_is_not_held_against_peers() {
        let mut scene = Scene::new();
        scene.ticks(1, Answers, Answers);
        scene.now += Duration::from_secs(60);
        assert!(scene.ticks(3, Silent, Silent).suspects().is_empty());
    }

    #[test]
    fn node_without_a_majority_blames_nobody() {
        let mut scene = Scene::new();
        scene.ticks(1, Answers, Answers);
        let detector = scene.ticks(50, Silent, Refuses);
        assert_eq!(detector.suspects().len(), 2);
        assert_eq!((detector.verdict(SECOND), detector.verdict(THIRD)), (None, None));
    }

    #[test]
    fn straggler_gets_three_seconds_from_when_a_majority_is_there() {
        let mut scene = Scene::new();
        scene.ticks(100, Refuses, Refuses);
        assert_eq!(scene.ticks(30, Answers, Refuses).verdict(THIRD), None);
        assert!(scene.ticks(1, Answers, Refuses).verdict(THIRD).is_some());
    }

    #[test]
    fn straggler_that_has_arrived_has_no_more_grace() {
        let mut scene = Scene::new();
        scene.ticks(1, Answers, Refuses);
        scene.ticks(1, Answers, Answers);
        assert!(scene.ticks(1, Answers, Refuses).verdict(THIRD).is_some());
    }
}
