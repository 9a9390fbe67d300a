//! `ha-mode` and `ha-sync-mode` on queues that are in use.

use std::time::Duration;

use crate::harness::*;

#[test]
fn copies_follow_the_policy_as_it_is_set_changed_and_cleared() {
    let cluster = Cluster::start(3);
    let (node, client) = (&cluster["n2"], cluster["n1"].client());
    client.declare("q", &[]);
    let load = Load::start(cluster["n3"].client(), "q");
    assert!(node.queue("q").unwrap().has_copies(1));

    let steps: [(&str, usize, &[&str]); 6] = [
        (TWO_COPIES, 2, &["n1"]),
        (r#"{"ha-mode":"all"}"#, 3, &[]),
        (r#"{"ha-mode":"nodes","ha-params":["n2","rabbit@n3"]}"#, 2, &["n2", "n3"]),
        (r#"{"ha-mode":"nodes","ha-params":["n1"]}"#, 1, &["n1"]),
        (r#"{"ha-mode":"exactly","ha-params":7}"#, 3, &[]),
        (r#"{"ha-mode":"nodes","ha-params":["n3","n2"]}"#, 2, &["n2", "n3"]),
    ];
    for (definition, copies, nodes) in steps {
        node.set_policy("ha", "^q$", definition);
        node.await_queue("q", &format!("follows {definition}"), |queue| {
            queue.has_copies(copies) && nodes.iter().all(|node| queue.is_on(node))
        });
        load.await_progress();
    }
    node.ctl(&["clear_policy", "ha"]).success();
    node.await_copies("q", 1);
    load.finish_unharmed().verify(&client, "q");
}

#[test]
fn only_the_matching_policy_of_highest_priority_applies() {
    let cluster = Cluster::mirrored();
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    let all = r#"{"ha-mode":"all"}"#;
    node.ctl(&["set_policy", "--priority", "2", "--apply-to", "queues", "all", "^(?!plain)", all]).success();
    node.ctl(&["set_policy", "--priority", "9", "--apply-to", "exchanges", "other", "", all]).success();
    node.ctl(&["set_policy", "--priority", "5", "ttl", "short", r#"{"message-ttl":9000}"#]).success();
    for (queue, copies) in [("plain", 2), ("wide", 3), ("a-short-one", 1)] {
        client.declare(queue, &[]);
        assert!(node.queue(queue).unwrap().has_copies(copies), "{:?}", node.queue(queue));
    }
}

#[test]
fn manual_mirror_is_in_sync_only_once_the_backlog_is_consumed() {
    let mut cluster = Cluster::start(3);
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    client.declare("q", &[]);
    client.fill("q", 0..1);
    node.set_policy("ha", "", r#"{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"manual"}"#);
    client.fill("q", 1..50);
    throughout(Duration::from_secs(1), "the mirror is not in sync", || {
        node.queue("q").is_some_and(|queue| queue.mirrors.len() == 1 && queue.synced.is_empty())
    });
    let oldest = client.channel.basic_get("q", Default::default()).wait().unwrap().unwrap();
    oldest.ack(Default::default()).wait().unwrap();
    node.await_copies("q", 2);
    cluster["n1"].kill();
    cluster["n2"].await_queue("q", "fails over", |queue| queue.leader != "n1" && queue.messages.is_some());
    cluster["n2"].client().expect("q", 1..50);
}

#[test]
fn locator_chooses_the_leaders_of_new_queues() {
    let cluster = Cluster::start(3);
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    node.set_policy(
        "spread",
        "^policy",
        r#"{"queue-master-locator":"min-masters","ha-mode":"all","ha-sync-batch-size":50}"#,
    );
    let leaders = |prefix: &str, locator: Option<&str>| {
        let argument =
            locator.map(|name| ("x-queue-leader-locator", lapin::types::AMQPValue::LongString(name.into())));
        let names = (0..6).map(|index| format!("{prefix}{index}"));
        let mut leaders: Vec<_> = names
            .map(|name| {
                client.declare(&name, argument.as_slice());
                node.queue(&name).unwrap().leader
            })
            .collect();
        leaders.sort();
        leaders
    };
    let even = ["n1", "n1", "n2", "n2", "n3", "n3"];
    assert_eq!(leaders("argument", Some("balanced")), even);
    assert_eq!(leaders("policy", None), even);
    assert_eq!(leaders("default", None), ["n1"; 6]);
    let random = leaders("random", Some("random"));
    assert_ne!(random.first(), random.last());
}
