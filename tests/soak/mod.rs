//! Connections, channels, queues and consumers come and go under load. `tests/soak/run` runs it.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use leveret_proto::amqp::Method;

use crate::{
    harness::{Cluster, Node, TWO_COPIES, files_under},
    protocol::{
        calls::{bind, cancel, consume, declare_as, delete, dying_into, persistent, table},
        guest,
    },
};

const CAP_BYTES: u64 = 256 << 20;
const PERIODS: usize = 30;
/// What is measured, and by how much the last third's peak may pass the middle third's.
/// The journal grows and shrinks by whole files of 32 MiB.
const GAUGES: [(&str, u64); 3] = [("memory in KiB", 8 << 10), ("descriptors", 8), ("disk in KiB", 40 << 10)];

fn measure(node: &Node) -> [u64; 3] {
    let files = files_under(&node.data_dir);
    let disk: u64 = files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    [node.memory() >> 10, node.descriptors().len() as u64, disk >> 10]
}

/// Ends the run when any of its threads ends, by a failure too.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn paced(per_second: u32, (done, count): (&AtomicBool, &AtomicU64), mut work: impl FnMut(usize)) {
    let (_finish, began) = (Finish(done), Instant::now());
    for round in (0..).take_while(|_| !done.load(Relaxed)) {
        work(round as usize);
        count.fetch_add(1, Relaxed);
        std::thread::sleep((Duration::from_secs(1) * round / per_second).saturating_sub(began.elapsed()));
    }
}

/// One connection's life, which on odd rounds ends without a goodbye.
fn churn(node: &Node, round: usize) {
    let (mut client, name) = (guest(node).connect(), format!("churn-{round}"));
    let exclusive = round % 3 == 1;
    client.call(&declare_as(&name, (false, exclusive), dying_into("nowhere")));
    client.call(&bind(&name, ("amq.topic", &format!("{name}.#")), table! {}));
    for requeue in [true, false] {
        client.consume(&name, table! {});
        client.publish(("amq.topic", &name), &persistent(), &name);
        let delivery = client.delivery();
        client.call(&cancel(&name));
        client.reject(&delivery, requeue);
        client.renew_channel();
    }
    client.call(&consume("idle", "", false, table! {}));
    if !exclusive {
        client.call(&delete(&name));
    }
    if round.is_multiple_of(2) {
        client.send_on(
            0,
            &Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
        );
        client.reply().unwrap();
    }
}

#[test]
#[ignore = "run it through tests/soak/run"]
fn churn_under_load_leaves_memory_descriptors_and_disk_flat() {
    let seconds = std::env::var("LEVERET_SOAK_SECONDS").unwrap().parse().expect("a number of seconds");
    let passed_on = ["LEVERET_SOAK_GROUP", "LEVERET_SOAK_SYSTEMD"];
    let passed_on: Vec<_> =
        passed_on.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
    let mut cluster = Cluster::plan(3);
    for node in &mut cluster.nodes {
        node.launcher =
            vec![concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/soak/run").into(), "--capped".into()];
        node.variables.extend(passed_on.clone());
        if passed_on.is_empty() {
            node.configure(&format!("total_memory_available_override_value = {CAP_BYTES}"));
        }
        let seen = crate::harness::run(node.command().arg("--check")).success();
        assert!(
            seen.contains(&format!("at {} bytes", CAP_BYTES * 2 / 5)),
            "the node does not see its cap: {seen}"
        );
    }
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", TWO_COPIES);
    guest(&cluster["n1"]).connect().declare("idle", table! {});

    let (nodes, done, [messages, connections]) =
        (&cluster.nodes, &AtomicBool::new(false), &[0, 0].map(AtomicU64::new));
    let samples: Vec<Vec<_>> = std::thread::scope(|scope| {
        for (at, node) in nodes.iter().enumerate() {
            scope.spawn(move || {
                let [mut publisher, mut consumer] =
                    [node, &nodes[(at + 1) % 3]].map(|node| guest(node).connect());
                let body = |round: usize| format!("{round:>16}").repeat(1024);
                publisher.declare(&node.name, table! {});
                consumer.consume(&node.name, table! {});
                paced(15, (done, messages), |round| {
                    publisher.put(&node.name, &[&body(round)]);
                    let delivery = consumer.delivery();
                    assert!(delivery.text() == body(round), "message {round} is not next in {}", node.name);
                    consumer.ack(&delivery);
                });
            });
        }
        scope.spawn(|| paced(2, (done, connections), |round| churn(&nodes[round / 6 % 3], round)));
        let _finish = Finish(done);
        let period = |number| {
            std::thread::sleep(Duration::from_secs(seconds) / PERIODS as u32);
            let sample: Vec<_> = nodes.iter().map(measure).collect();
            println!("{:>5} s: {sample:?}", seconds * (number as u64 + 1) / PERIODS as u64);
            sample
        };
        (0..PERIODS).take_while(|_| !done.load(Relaxed)).map(period).collect()
    });

    println!("{messages:?} messages and {connections:?} connections");
    for (at, node) in nodes.iter().enumerate() {
        for (gauge, (what, slack)) in GAUGES.into_iter().enumerate() {
            let peaks = samples
                .chunks(PERIODS / 3)
                .map(|third| third.iter().map(|sample| sample[at][gauge]).max().unwrap());
            let peaks: Vec<_> = peaks.collect();
            println!("{}: the peak {what} of each third is {peaks:?}", node.name);
            assert!(peaks[2] <= peaks[1] + slack, "{what} grows on {}", node.name);
        }
        assert!(!node.log().contains("memory alarm"), "{} has come near its cap", node.name);
    }
}
