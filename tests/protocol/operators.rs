//! What clients see when an operator sets limits, traces, closes connections or stops a node's application.

use std::net::TcpListener;

use leveret_proto::amqp::{Method, Properties, Value};

use super::{
    calls::{CLOSE, bind, declare, persistent, table},
    guest,
    wire::Client,
};
use crate::harness::{Cluster, eventually};

#[test]
fn limits_hold_across_nodes_in_a_rush_and_a_dead_node_frees_its_share() {
    let mut cluster = Cluster::start(3);
    let logins: Vec<_> = cluster.nodes.iter().map(guest).collect();
    cluster["n1"].ctl(&["set_vhost_limits", r#"{"max-connections": 5, "max-queues": 1}"#]).success();
    let mut on_n3 = logins[2].connect();
    let rush = || {
        std::thread::scope(|scope| {
            let attempts: Vec<_> =
                (0..16).map(|at| &logins[at % 2]).map(|login| scope.spawn(|| login.try_connect())).collect();
            let outcomes = attempts.into_iter().map(|attempt| attempt.join().unwrap());
            let check = |refusal: &super::wire::Refusal| {
                assert!(refusal.text.ends_with("connection limit (5) is reached"))
            };
            outcomes.filter_map(|outcome| outcome.inspect_err(check).ok()).collect::<Vec<_>>()
        })
    };
    let mut admitted = rush();
    assert_eq!(admitted.len(), 4);
    admitted[0].declare("first", table! {});
    assert_eq!(on_n3.try_call(&declare("second", table! {})).unwrap_err().code, 406);
    cluster["n3"].kill();
    admitted.extend(rush());
    assert_eq!(admitted.len(), 5);

    cluster["n1"].ctl(&["clear_vhost_limits"]).success();
    cluster["n1"]
        .ctl(&["set_user_limits", "guest", r#"{"max-connections": 5, "max-channels": 6}"#])
        .success();
    assert!(logins[1].try_connect().err().unwrap().text.ends_with("user connection limit (5) is reached"));
    let open = |client: &mut Client| {
        client.send_on(2, &Method::ChannelOpen);
        client.reply().map(drop)
    };
    open(&mut admitted[0]).unwrap();
    admitted[0].send_on(2, &CLOSE);
    admitted[0].reply().unwrap();
    open(&mut admitted[1]).unwrap();
    assert!(open(&mut admitted[2]).unwrap_err().text.ends_with("user limit of (6)"));
}

#[test]
fn firehose_copies_publishes_and_deliveries_on_every_node_but_not_its_own() {
    let cluster = Cluster::start(3);
    let mut client = guest(&cluster["n2"]).connect();
    let long = "q".repeat(255);
    for queue in [&long, "firehose"] {
        client.declare(queue, table! {});
    }
    client.call(&bind(&long, ("amq.direct", "key"), table! {}));
    client.call(&bind("firehose", ("amq.rabbitmq.trace", "#"), table! {}));
    for (verb, body) in [("trace_on", "traced"), ("trace_off", "private")] {
        cluster["n1"].ctl(&[verb]).success();
        client.publish(("amq.direct", "key"), &Properties { app_id: Some(b"till"), ..persistent() }, body);
        assert_eq!(client.drain(&long), [body]);
        if verb == "trace_off" {
            break;
        }
        client.await_ready("firehose", 2);
        for (start, name, value) in [
            ("publish.amq.direct", "routed_queues", Value::Array(vec![long.as_str().into()])),
            ("deliver.qqq", "redelivered", Value::I32(0)),
        ] {
            let copy = client.get("firehose").unwrap();
            assert!(
                matches!(copy.method(), Method::BasicGetOk { routing_key, .. } if routing_key.starts_with(start.as_bytes()))
            );
            assert_eq!(
                (copy.text(), copy.header(name), copy.header("node")),
                (body, Some(value), Some("n2".into()))
            );
            assert_eq!(
                copy.header("properties"),
                Some(table! { "delivery_mode": 2, "app_id": "till" }.into())
            );
        }
    }
    assert_eq!(client.ready("firehose"), 0);
}

#[test]
fn connection_that_reads_nothing_is_listed_and_can_be_closed() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let [mut stuck, mut other] = [(); 2].map(|()| guest(node).connect());
    other.declare("q", table! {});
    other.put("q", &[&"x".repeat(12 << 20)]);
    stuck.send(&super::calls::consume("q", "deaf", false, table! {}));
    other.await_ready("q", 0);
    let channels = || node.api("GET", "channels", "").1;
    eventually("the delivery is listed", || {
        channels()[0]["messages_unacknowledged"] == 1 || channels()[1]["messages_unacknowledged"] == 1
    });
    let consumer = &node.api("GET", "consumers", "").1[0];
    assert_eq!((&consumer["consumer_tag"], &consumer["queue"]["name"]), (&"deaf".into(), &"q".into()));
    node.ctl(&["close_connection", consumer["channel_details"]["connection_name"].as_str().unwrap(), "why"])
        .success();
    other.await_ready("q", 1);
    eventually("it is gone", || node.api("GET", "connections", "").1.as_array().unwrap().len() == 1);
    node.ctl(&["close_all_connections", "for the test"]).success();
    let refusal = other.reply().unwrap_err();
    assert!(refusal.code == 320 && refusal.text.contains("for the test"), "{refusal:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn stopped_application_releases_everything_and_starts_again_with_its_messages() {
    let cluster = Cluster::mirrored();
    let node = &cluster["n1"];
    let ballast = "x".repeat(8 << 20);
    let cycle = |round: u32| {
        let mut client = guest(node).connect();
        client.declare("q", table! {});
        client.put("q", &[&ballast, &round.to_string()]);
        let closing = std::thread::spawn(move || client.reply().unwrap_err().code);
        node.ctl(&["stop_app"]).success();
        assert_eq!(closing.join().unwrap(), 320);
        assert_eq!(node.request(None, "GET", "health/checks/ready-to-serve-clients", "").0, 503);
        drop([node.amqp, node.cluster].map(|address| TcpListener::bind(address).unwrap()));
        std::fs::File::open(node.data_dir.join("lock")).unwrap().try_lock().unwrap();
        eventually("no file or link is left open", || {
            let open = node.descriptors();
            let sockets = open.iter().filter(|target| target.to_string_lossy().starts_with("socket:"));
            // The HTTP listener, tokio's pair for signals, and a copy of one end for each of the two runtimes.
            !open.iter().any(|target| target.starts_with(&node.data_dir))
                && sockets.clone().count() <= 5
                && std::collections::HashSet::<_>::from_iter(sockets).len() <= 3
        });
        node.ctl(&["start_app"]).success();
        eventually("n1 serves", || node.is_ready());
        node.await_copies("q", 2);
        assert!(guest(node).connect().drain("q") == [ballast.clone(), round.to_string()]);
    };
    (0..6).for_each(cycle);
    node.ctl(&["stop_app"]).success();
    eventually("its memory is given back", || node.memory() < 40 << 20);
}
