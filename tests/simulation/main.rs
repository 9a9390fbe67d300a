//! Runs the real queue, replication, queue-client, placement and storage code on a simulated clock,
//! network and disk, with an ordered log in Raft's place. Each seed injects faults, checks the promises
//! throughout, then stops the faults and checks that the cluster heals and gives up every message.
//!
//! `SEEDS=5000..6000` chooses the seeds. With one seed, as in `SEEDS=17`, its history is printed.

mod clients;
mod faults;
mod features;
mod node;
mod promises;
mod world;

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use world::World;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..200 };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number or FROM..TO");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn promises_hold_under_faults_and_the_cluster_heals() {
    let (seeds, mut confirmed, mut faults) = (seeds(), 0, 0);
    for seed in seeds.clone() {
        let mut world = World::new(seed, seeds.end - seeds.start == 1);
        let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
        assert!(outcome.is_ok(), "failed at {} ms: replay it with SEEDS={seed}", world.now);
        confirmed += world.promises.confirmed_count();
        faults += world.faults.count;
    }
    println!("seeds {seeds:?}: {faults} faults, {confirmed} confirmed messages");
    assert!(confirmed > 0 && faults > 0);
}

#[test]
fn same_seed_gives_the_same_history() {
    let history = || {
        let mut world = World::new(3, false);
        world.run();
        (world.now, world.steps, world.log.len(), world.promises.confirmed_count())
    };
    assert_eq!(history(), history());
}
