use super::*;

struct Cluster {
    members: Vec<Candidate>,
    mirroring: Mirroring,
    placement: Placement,
}

impl Cluster {
    fn new(copies: Copies) -> Self {
        let member = |id| Candidate {
            node: NodeId(id),
            name: format!("n{id}").into(),
            up: true,
            draining: false,
            leads: 0,
            copies: 0,
        };
        let members: Vec<_> = (1..=3).map(member).collect();
        let mirroring = Mirroring {
            copies,
            locator: Locator::ClientLocal,
            sync_automatically: true,
            force_on_failure: false,
            force_on_shutdown: false,
        };
        let placement = Placement::new(NodeId(1), 0, Rules { mirroring: &mirroring, members: &members });
        Self { members, mirroring, placement }
    }

    fn rules(&self) -> Rules<'_> {
        Rules { mirroring: &self.mirroring, members: &self.members }
    }

    fn down(&mut self, id: usize) -> String {
        self.members[id - 1].up = false;
        self.show(self.placement.reconciled(self.rules(), None))
    }

    fn drain(&mut self, id: usize) -> String {
        self.members[id - 1].draining = true;
        self.show(self.placement.reconciled(self.rules(), None))
    }

    fn restart(&mut self, id: usize) -> String {
        self.members[id - 1].up = true;
        self.show(self.placement.restarted(NodeId(id as u64), true, self.rules()).unwrap())
    }

    fn policy(&mut self, copies: Copies) -> String {
        self.mirroring.copies = copies;
        self.show(self.placement.reconciled(self.rules(), None))
    }

    fn step(&mut self, step: Step) -> String {
        self.show(self.placement.stepped(&step, self.rules()))
    }

    /// The leader, then `+` in sync, `?` joining, `-` retained and `>` successor.
    fn show(&mut self, placement: Placement) -> String {
        let mut words = vec![placement.leader.to_string()];
        words.extend(
            placement
                .mirrors
                .iter()
                .map(|mirror| format!("{}{}", if mirror.synced { '+' } else { '?' }, mirror.node)),
        );
        words.extend(placement.retained.iter().map(|node| format!("-{node}")));
        words.extend(placement.successor.map(|node| format!(">{node}")));
        self.placement = placement;
        words.join(" ")
    }
}

#[test]
fn dead_leader_is_kept_until_its_replacement_is_in_sync() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.down(1), "2 ?3 -1");
    assert_eq!(cluster.placement.epoch, Epoch(2));
    assert_eq!(cluster.step(Step::Synced(NodeId(3))), "2 +3");
    assert_eq!(cluster.restart(1), "2 +3");
}

#[test]
fn returning_copy_displaces_a_replacement_that_is_still_filling() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    cluster.down(1);
    assert_eq!(cluster.restart(1), "2 ?1 -3");
}

#[test]
fn joining_mirror_is_promoted_only_on_request() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    cluster.down(1);
    assert_eq!(cluster.down(2), "2 ?3 -1");
    assert_eq!(cluster.restart(1), "2 ?3 -1");
    cluster.mirroring.force_on_failure = true;
    assert_eq!(cluster.down(2), "3 ?1 -2");
    assert!(cluster.placement.forced);
}

#[test]
fn restarted_leader_yields_to_a_copy_that_stayed_up() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.restart(1), "2 +1");
    assert_eq!(cluster.restart(2), "1 +2");
    assert_eq!(cluster.placement.epoch, Epoch(3));
}

#[test]
fn policy_adds_copies_before_it_removes_any() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.policy(Copies::Nodes(vec!["rabbit@n3".into()])), "1 +2 ?3");
    assert_eq!(cluster.step(Step::Synced(NodeId(3))), "1 +3 >3");
    assert_eq!(cluster.step(Step::HandOver), "3");
    assert_eq!(cluster.policy(Copies::All), "3 ?1 ?2");
}

#[test]
fn unreachable_mirror_is_replaced_but_never_leaves_one_copy() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.step(Step::Shun(NodeId(2))), "1 ?3 -2");
    assert_eq!(cluster.step(Step::Shun(NodeId(3))), "1 ?3 -2");
    assert_eq!(cluster.down(3), "1 ?2 -3");
    assert_eq!(cluster.down(2), "1 -3 -2");
}

#[test]
fn draining_node_hands_over_mirrored_queues_only() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.drain(1), "1 +2 ?3 >2");
    assert_eq!(cluster.step(Step::HandOver), "2 ?3 +1");
    assert_eq!(Cluster::new(Copies::Exactly(1)).drain(1), "1");
}

#[test]
fn transient_queue_goes_with_its_last_copy() {
    let cluster = Cluster::new(Copies::Exactly(1));
    assert_eq!(cluster.placement.restarted(NodeId(1), false, cluster.rules()), None);
}
