use std::time::{Duration, Instant};

use bytes::Bytes;
use leveret_proto::queue::{Batch, DirectReply};

use crate::harness::{Cluster, eventually, throughout};

fn batch(number: usize, data: Bytes) -> Batch {
    let reply = DirectReply { address: number.to_string(), data, ..DirectReply::default() };
    Batch { direct_replies: vec![reply], ..Batch::default() }
}

#[test]
fn batches_of_any_size_arrive_in_order_both_ways() {
    let cluster = Cluster::running(2);
    let size = |number| if number == 50 { 40 << 20 } else { number };
    let batches: Vec<_> =
        (0..100).map(|number| batch(number, vec![number as u8; size(number)].into())).collect();
    for (from, to) in [(0, 1), (1, 0)] {
        let sender = cluster[from].seen().links[&cluster[to].id].clone();
        batches.iter().for_each(|batch| sender.send(batch.clone()));
    }
    for node in cluster.live() {
        eventually("all have arrived", || node.seen().batches.len() == batches.len());
        assert!(node.seen().batches == batches);
    }
}

#[test]
fn idle_link_stays_up() {
    let cluster = Cluster::running(2);
    throughout(Duration::from_secs(3), "no link breaks", || {
        cluster.live().all(|node| node.seen().link_downs == 0)
    });
}

#[test]
fn broken_connection_gives_a_new_link_and_no_failover() {
    let cluster = Cluster::proxied();
    let old = cluster[0].seen().links[&cluster[1].id].clone();
    cluster.proxies_of(0).for_each(|proxy| proxy.reset());
    eventually("both ends notice", || cluster[0].seen().link_downs == 2 && cluster[1].seen().link_downs == 1);
    cluster.settle();

    old.send(batch(1, Bytes::new()));
    cluster[0].seen().links[&cluster[1].id].send(batch(2, Bytes::new()));
    eventually("a batch arrives", || !cluster[1].seen().batches.is_empty());
    assert_eq!(cluster[1].seen().batches, [batch(2, Bytes::new())]);
    assert!(cluster.live().all(|node| !cluster[1].ever_saw_down(node.id)));
}

/// Run with `--release -- --ignored --nocapture`.
#[test]
#[ignore = "a measurement"]
fn measure_link_throughput() {
    let cluster = Cluster::running(2);
    let sender = cluster[0].seen().links[&cluster[1].id].clone();
    let (data, count, start) = (Bytes::from(vec![7; 64 << 10]), 50_000, Instant::now());
    (0..count).for_each(|number| sender.send(batch(number, data.clone())));
    let mut received = 0;
    eventually("all have arrived", || {
        received += std::mem::take(&mut cluster[1].seen().batches).len();
        received == count
    });
    println!("link: {:.0} MB/s", (count * data.len()) as f64 / 1e6 / start.elapsed().as_secs_f64());
}
