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
            witness: false,
            zone: None,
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
        let placement =
            Placement::new(NodeId(1), 0, Rules { mirroring: &mirroring, members: &members, chance: 0 });
        Self { members, mirroring, placement }
    }

    fn rules(&self) -> Rules<'_> {
        Rules { mirroring: &self.mirroring, members: &self.members, chance: 0 }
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

#[test]
fn moved_queue_keeps_its_copies_until_the_new_ones_are_in_sync() {
    let mut cluster = Cluster::new(Copies::Exactly(2));
    assert_eq!(cluster.step(Step::MoveTo(vec![NodeId(3), NodeId(2)])), "1 +2 ?3");
    assert_eq!(cluster.step(Step::Synced(NodeId(3))), "1 +2 +3 >3");
    assert_eq!(cluster.step(Step::HandOver), "3 +2");
    assert_eq!(cluster.placement.destination, []);
}

#[test]
fn move_is_given_up_when_its_node_goes_down() {
    let mut cluster = Cluster::new(Copies::Exactly(1));
    assert_eq!(cluster.step(Step::MoveTo(vec![NodeId(3)])), "1 ?3");
    assert_eq!(cluster.down(3), "1");
    assert_eq!(cluster.restart(3), "1");
}

#[test]
fn copies_go_back_to_different_zones_when_a_zone_returns() {
    let mut cluster = Cluster::new(Copies::Exactly(1));
    for (member, zone) in cluster.members.iter_mut().zip(["east", "east", "west"]) {
        member.zone = Some(zone.into());
    }
    assert_eq!(cluster.policy(Copies::Exactly(2)), "1 ?3");
    cluster.down(3);
    assert_eq!(cluster.step(Step::Synced(NodeId(2))), "1 +2");
    assert_eq!(cluster.restart(3), "1 +2 ?3");
    assert_eq!(cluster.step(Step::Synced(NodeId(3))), "1 +3");
}

#[test]
fn witness_holds_no_copy() {
    let mut cluster = Cluster::new(Copies::Exactly(1));
    cluster.members[1].witness = true;
    assert_eq!(cluster.policy(Copies::All), "1 ?3");
    assert_eq!(cluster.down(3), "1 -3");
    assert_eq!(Placement::new(NodeId(2), 0, cluster.rules()).leader, NodeId(1));
}

#[test]
fn forced_promotion_without_a_copy_starts_empty_and_keeps_the_old_one() {
    let mut cluster = Cluster::new(Copies::Exactly(1));
    assert_eq!(cluster.step(Step::ForcePromotion), "1");
    cluster.down(1);
    assert_eq!(cluster.step(Step::ForcePromotion), "2 -1");
    assert!(cluster.placement.forced);
}

#[test]
fn plan_evens_out_leaders_and_copies() {
    for copies in [1, 2, 3] {
        let mut cluster = Cluster::new(Copies::Exactly(copies));
        let template = cluster.members[0].clone();
        cluster.members.extend((4..=7).map(|id| Candidate { node: NodeId(id), ..template.clone() }));
        cluster.members[0].leads = 70;
        cluster.members[..copies].iter_mut().for_each(|member| member.copies = 70);
        let queues = (0..70).map(|id| (leveret_proto::QueueId(id), &cluster.mirroring, &cluster.placement));
        let mut layouts: Vec<_> =
            balance::plan(&cluster.members, queues).into_iter().map(|(_, to)| to).collect();
        layouts.resize(70, cluster.placement.copies().collect());
        for node in (1..=7).map(NodeId) {
            assert_eq!(layouts.iter().filter(|layout| layout[0] == node).count(), 10);
            let held = layouts.iter().filter(|layout| layout.contains(&node)).count();
            assert!(held.abs_diff(10 * copies) <= 1, "{held} of {copies} copies");
        }
    }
}
