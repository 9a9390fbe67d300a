//! `leveret migrate`, from one Leveret to another. `tests/operators/migrate` takes RabbitMQ as the source.

use std::process::Command;

use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;
use rustix::process::Signal;

use crate::harness::*;

/// Two clusters of one node: `n1` is the source, and `n2` the target.
fn brokers() -> Cluster {
    let mut cluster = Cluster::plan(2);
    cluster.nodes.iter_mut().for_each(|node| node.variables.retain(|(name, _)| *name != "LEVERET_PEERS"));
    cluster.start_all();
    cluster
}

fn migrate(cluster: &Cluster, options: &[&str]) -> Command {
    let url = |node: &str| format!("http://guest:guest@{}", cluster[node].http);
    let mut command = leveret(cluster.folder.path());
    command.arg("migrate").args(options).env("LEVERET_MIGRATE_FROM", url("n1")).env("LEVERET_URL", url("n2"));
    command
}

#[test]
fn messages_keep_their_order_envelope_and_properties() {
    let cluster = brokers();
    let (old, new) = (&cluster["n1"], &cluster["n2"]);
    old.ctl(&["add_user", "app", "secret"]).success();
    old.ctl(&["set_permissions", "app", ".*", ".*", ".*"]).success();
    let client = Client::connect(&old.url_as("app:secret", "/")).unwrap();
    client.declare("q", &[("x-max-priority", AMQPValue::LongInt(3))]);
    client.bind("q", "amq.topic", "#");
    client.publish("amq.topic", "low", 0..2500, 16);
    let urgent = persistent().with_priority(2).with_user_id("app".into()).with_expiration("900000".into());
    client.send("amq.topic", "high", &[7; 300_000], urgent.clone()).unwrap().wait().unwrap();
    let fleeting = QueueDeclareOptions { auto_delete: true, ..Default::default() };
    let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
    for (name, options) in [("fleeting", fleeting), ("private", private)] {
        client.channel.queue_declare(name, options, table(&[])).wait().unwrap();
        client.fill(name, 0..1200);
    }

    let report = run(&mut migrate(&cluster, &["--dry-run"])).success();
    assert!(
        report.contains("about 3,701 messages") && report.contains("1200 messages: it is exclusive"),
        "{report}"
    );
    assert!(new.queues().unwrap().is_empty());
    assert!(run(&mut migrate(&cluster, &[])).success().contains("Moved 3,701 messages"));
    assert_eq!(["q", "fleeting", "private"].map(|queue| client.count(queue).unwrap()), [0, 0, 1200]);
    let client = Client::connect(&new.url_as("app:secret", "/")).unwrap();
    let moved = client.drain("q");
    let first = &moved[0];
    assert_eq!((first.exchange.as_str(), first.routing_key.as_str()), ("amq.topic", "high"));
    assert!(first.properties == urgent && first.data == [7; 300_000]);
    assert!(moved[1..].iter().map(number).eq(0..2500));
    client.expect("fleeting", 0..1200);
}

#[test]
fn what_the_target_would_drop_stays_on_the_source() {
    let cluster = brokers();
    let (old, new) = (cluster["n1"].client(), cluster["n2"].client());
    let limits = [
        ("head", r#"{"max-length":6}"#),
        ("tail", r#"{"max-length":6,"overflow":"reject-publish-dlx"}"#),
        ("bytes", r#"{"max-length-bytes":400}"#),
    ];
    for (queue, limit) in limits {
        cluster["n2"].set_policy(queue, queue, limit);
        old.declare(queue, &[]);
        old.fill(queue, 0..10);
    }
    cluster["n2"].set_policy("alike", "alike", r#"{"message-deduplication":true}"#);
    old.declare("alike", &[]);
    for _ in 0..2 {
        old.send("", "alike", b"", persistent().with_message_id("same".into())).unwrap().wait().unwrap();
    }

    let outcome = run(&mut migrate(&cluster, &[]));
    outcome.assert_failure(1, "3 queues may still have messages");
    assert!(
        ["length limit", "Moved 20 messages"].iter().all(|text| outcome.stdout.contains(text)),
        "{outcome:?}"
    );
    limits.iter().for_each(|(queue, _)| new.expect(queue, 0..6));
    run(&mut migrate(&cluster, &["--messages-only"])).success();
    limits.iter().for_each(|(queue, _)| new.expect(queue, 6..10));
    assert_eq!(new.count("alike").unwrap(), 2);
}

#[test]
fn following_outlasts_its_target_and_a_kill_loses_nothing() {
    let mut cluster = brokers();
    let old = cluster["n1"].client();
    old.declare("q", &[]);
    old.fill("q", 0..5000);
    let arrived = |cluster: &Cluster| cluster["n2"].queue("q").and_then(|queue| queue.messages).unwrap_or(0);
    let mut killed = Process::spawn(&mut migrate(&cluster, &["--follow"]));
    eventually("some messages have arrived", || arrived(&cluster) > 0);
    killed.signal(Signal::KILL);
    killed.finish();

    let mut following = Process::spawn(&mut migrate(&cluster, &["--follow"]));
    eventually("it follows", || following.stdout().contains("Following"));
    cluster["n2"].kill();
    old.fill("q", 5000..5100);
    eventually("it misses the target", || following.stdout().contains("Held up"));
    cluster["n2"].start();
    cluster["n1"].await_queue("q", "is empty", |queue| queue.messages == Some(0));
    following.signal(Signal::INT);
    assert!(following.finish().success().contains("No message is left"));
    let (numbers, mut seen) = (cluster["n2"].client().drain("q"), std::collections::HashSet::new());
    assert!(numbers.iter().map(number).filter(|number| seen.insert(*number)).eq(0..5100));
    assert!(numbers.len() <= 6100, "{}", numbers.len());
}

#[test]
fn mistakes_change_nothing_and_show_no_password() {
    let cluster = brokers();
    let (old, new) = (&cluster["n1"], &cluster["n2"]);
    old.client().declare("q", &[]);
    for (arguments, cause) in [
        (format!("--from=http://guest:hunter2@{}", old.http), "refuses the user"),
        (format!("--from=https://guest:hunter2@{}", old.http), "no TLS"),
        (format!("--from=http://guest:hunter2/#@{}", old.http), "cannot read the URL"),
        (format!("http://guest:hunter2@{}", old.http), "--from URL"),
        (format!("--from=http://{}", new.http), "the same node"),
        (format!("--from-amqp=amqp://{}", new.amqp), "is not the broker"),
        ("--vhost=other".into(), "has no vhost"),
    ] {
        let outcome = run(&mut migrate(&cluster, &[&arguments]));
        outcome.assert_failure(1, cause);
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
    assert!(!run(&mut migrate(&cluster, &["--help"])).success().contains("guest:guest"));
    assert!(new.queues().unwrap().is_empty());
    new.client().declare("q", &[]);
    assert_eq!(new.api("POST", "queues/%2F/q/load", "no messages").0, 400);
}

#[test]
fn messages_that_a_consumer_holds_are_reported_as_left() {
    let cluster = brokers();
    let old = cluster["n1"].client();
    old.declare("q", &[]);
    old.fill("q", 0..3);
    let _held = old.channel.basic_get("q", Default::default()).wait().unwrap();
    let outcome = run(&mut migrate(&cluster, &[]));
    outcome.assert_failure(1, "1 queues may still have messages");
    assert!(outcome.stdout.contains("0 ready, and 1 held by consumers"), "{outcome:?}");
    cluster["n2"].client().expect("q", 1..3);
}
