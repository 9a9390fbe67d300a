//! What the management API shows and does.

use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn call(node: &Node, method: &str, path: &str, body: Value) -> Value {
    let (status, answer) = node.api(method, path, &body.to_string());
    assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
    answer
}

#[track_caller]
fn get(node: &Node, path: &str) -> Value {
    let (status, answer) = node.api("GET", path, "");
    assert_eq!(status, 200, "{path}: {answer}");
    answer
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn message_goes_through_topology_that_was_declared_over_http() {
    let cluster = Cluster::start(2);
    let node = &cluster["n1"];
    call(node, "PUT", "exchanges/%2F/events", json!({"type": "topic"}));
    call(
        node,
        "PUT",
        "queues/%2F/a+b",
        json!({"node": "n2", "durable": true, "arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}}),
    );
    assert_eq!(node.queue("a+b").unwrap().leader, "n2");
    let (status, refusal) = node.api("PUT", "queues/%2F/a+b", r#"{"durable":false}"#);
    assert!(
        status == 400 && refusal["reason"].as_str().unwrap().starts_with("inequivalent arg 'durable'"),
        "{refusal}"
    );
    for arguments in [json!({}), json!({"note": 1})] {
        call(
            node,
            "POST",
            "bindings/%2F/e/events/q/a+b",
            json!({"routing_key": "a.#", "arguments": arguments}),
        );
    }
    assert_eq!(column(&get(node, "queues/%2F/a+b/bindings"), "source"), json!(["", "events", "events"]));
    call(node, "DELETE", "bindings/%2F/e/events/q/a+b/a.%2523", json!({}));
    assert_eq!(column(&get(node, "bindings/%2F/e/events/q/a+b"), "arguments"), json!([{"note": 1}]));
    assert_eq!(
        call(node, "POST", "exchanges/%2F/events/route", json!({"routing_key": "a.1"})),
        json!({"queues": ["a+b"]})
    );

    let properties =
        json!({"delivery_mode": 2, "type": "test", "timestamp": 7, "headers": {"list": [1, "two"]}});
    let publish = |key, payload| {
        let message = json!({"routing_key": key, "properties": properties, "payload": payload, "payload_encoding": "base64"});
        node.api("POST", "exchanges/%2F/events/publish", &message.to_string())
    };
    assert_eq!(publish("b", ""), (200, json!({"routed": false})));
    assert_eq!(
        [publish("a.1", "aGVsbG8=").1, publish("a.2", "/w==").1],
        [json!({"routed": true}), json!({"routed": true})]
    );
    assert_eq!(publish("a.3", "").0, 400);
    let take =
        |mode| call(node, "POST", "queues/%2F/a+b/get", json!({"count": 5, "ackmode": mode, "truncate": 4}));
    let peeked = take("ack_requeue_true");
    assert_eq!(column(&peeked, "payload"), json!(["hell", "/w=="]));
    assert_eq!((&peeked[0]["properties"], &peeked[0]["payload_bytes"]), (&properties, &json!(5)));
    assert_eq!(column(&take("ack_requeue_false"), "redelivered"), json!([true, true]));
    assert_eq!(node.queue("a+b").unwrap().messages, Some(0));
    publish("a.4", "");
    call(node, "DELETE", "queues/%2F/a+b/contents", json!({}));
    assert_eq!(take("ack_requeue_false"), json!([]));
}

#[test]
fn lists_are_filtered_sorted_paged_and_cut_to_columns() {
    let cluster = Cluster::start(1);
    let (node, client) = (&cluster["n1"], cluster["n1"].client());
    for (name, count) in [("job-a", 10), ("job-b", 2), ("JOB-c", 9), ("other", 0)] {
        client.declare(name, &[]);
        client.fill(name, 0..count);
    }
    let page = get(
        node,
        "queues?name=job&sort=messages&sort_reverse=true&page=1&page_size=2&columns=name,message_stats.publish",
    );
    let items = json!([{"name": "job-a", "message_stats": {"publish": 10}}, {"name": "JOB-c", "message_stats": {"publish": 9}}]);
    let expected = json!({"total_count": 4, "filtered_count": 3, "item_count": 2, "page": 1, "page_count": 2, "page_size": 2, "items": items});
    assert_eq!(page, expected);
    let found = get(node, "queues/%2F?page=1&use_regex=true&pagination=false&name=-%5Bab%5D$");
    assert_eq!(column(&found["items"], "messages"), json!([10, 2]));
    assert!(found["items"][0]["message_stats"]["publish_details"]["rate"].is_f64());
    eventually("a rate shows", || {
        client.fill("other", 0..50);
        get(node, "queues?sort=message_stats.publish_details.rate&sort_reverse=true")[0]["name"] == "other"
    });
    assert_eq!(get(node, "exchanges?name=nothing&page=1")["items"], json!([]));
    for query in ["page=3", "page=0", "page=x", "page=1&page_size=501", "name=(&use_regex=true"] {
        assert_eq!(node.api("GET", &format!("queues?{query}"), "").0, 400, "{query}");
    }
}

#[test]
fn any_node_shows_and_closes_the_clients_of_all_even_while_one_is_frozen() {
    let mut cluster = Cluster::start(3);
    let clients = ["n2", "n3"].map(|name| cluster[name].client());
    clients[0].declare("turns", &[("x-single-active-consumer", AMQPValue::Boolean(true))]);
    clients[1].declare("far", &[]);
    let consume = |(client, tag): (&Client, _)| {
        client.channel.basic_consume("turns", tag, BasicConsumeOptions::default(), table(&[])).wait().unwrap()
    };
    let _consumers: Vec<_> = clients.iter().zip(["first", "second"]).map(consume).collect();
    let node = &cluster["n1"];
    assert_eq!(column(&get(node, "channels?sort=node"), "node"), json!(["n2", "n3"]));
    assert_eq!(
        column(&get(node, "consumers?sort=consumer_tag"), "activity_status"),
        json!(["single_active", "waiting"])
    );
    assert_eq!(get(node, "queues/%2F/turns")["single_active_consumer_tag"], "first");
    assert_eq!(get(node, "overview")["object_totals"]["consumers"], 2);

    cluster["n3"].freeze();
    let node = &cluster["n1"];
    let connections = get(node, "connections");
    assert_eq!(column(&connections, "node"), json!(["n2"]));
    eventually("the queue says why it is down", || {
        node.api("GET", "queues/%2F/far", "").1["down_reason"]
            == "its leader's node n3 is down, and it has no mirror"
    });
    assert_eq!(column(&get(node, "queues"), "messages"), json!([null, 0]));
    let name = utf8_percent_encode(connections[0]["name"].as_str().unwrap(), NON_ALPHANUMERIC);
    call(node, "DELETE", &format!("connections/{name}"), json!({}));
    eventually("the connection is closed", || !clients[0].connection.status().connected());
    cluster["n3"].thaw();
}

/// The status and the text.
fn fetch(address: impl std::fmt::Display, path: &str) -> (u16, String) {
    let agent =
        ureq::Agent::from(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
    let mut response = agent.get(format!("http://{address}/{path}")).call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn metrics_count_what_each_node_serves_and_what_is_missing() {
    let mut cluster = Cluster::plan(3);
    cluster["n1"].variables.push(("LEVERET_PROMETHEUS_LISTEN", "127.0.0.1:0".into()));
    cluster.start_all();
    cluster["n1"].set_policy("ha", "", r#"{"ha-mode":"all"}"#);
    cluster["n1"].ctl(&["set_cluster_name", "shop"]).success();
    cluster["n1"].client().declare("say \"hi\"", &[]);
    cluster["n2"].client().fill("say \"hi\"", 0..5);
    let has = |node: &Node, line: &str| fetch(node.http, "metrics").1.lines().any(|found| found == line);
    let received = r#"rabbitmq_global_messages_received_total{protocol="amqp091"} 5"#;
    for (line, on) in [
        ("rabbitmq_queue_messages_ready 5", [true, false]),
        ("rabbitmq_queues_created_total 1", [true, false]),
        (received, [false, true]),
    ] {
        assert_eq!(["n1", "n2"].map(|name| has(&cluster[name], line)), on, "{line}");
    }
    assert!(has(
        &cluster["n2"],
        r#"rabbitmq_identity_info{rabbitmq_cluster="shop",rabbitmq_endpoint="aggregated",rabbitmq_node="n2"} 1"#
    ));
    assert!(has(&cluster["n1"], "leveret_queue_copies_missing 0"));
    call(&cluster["n1"], "PUT", "users/ann", json!({"password": "ann", "tags": "policymaker"}));
    let by_queue = |login| fetch(format!("{login}{}", cluster["n1"].http), "metrics/per-object").0;
    assert_eq!(["", "ann:ann@", "guest:guest@"].map(by_queue), [401, 401, 200]);

    cluster["n3"].kill();
    let listeners = get(&cluster["n1"], "node")["listeners"].take();
    let port = &listeners
        .as_array()
        .unwrap()
        .iter()
        .find(|listener| listener["protocol"] == "http/prometheus")
        .unwrap()["port"];
    eventually("a copy is missing", || {
        fetch(format!("127.0.0.1:{port}"), "metrics/per-object")
            .1
            .contains(r#"leveret_queue_copies_missing{queue="say \"hi\"",vhost="/"} 1"#)
    });
    assert_eq!(fetch(format!("127.0.0.1:{port}"), "api/overview").0, 404);
}

#[test]
fn oversized_bodies_and_other_sites_forms_are_refused() {
    let cluster = Cluster::start(1);
    let node = &cluster["n1"];
    let padded = json!({"queues": [], "value": "x".repeat(70_000)}).to_string();
    let (status, refusal) = node.api("PUT", "global-parameters/large", &padded);
    assert!(status == 413 && refusal["reason"].as_str().unwrap().contains("64 KiB"), "{refusal}");
    assert_eq!(node.api("POST", "definitions", &padded).0, 204);
    let properties = json!({"headers": {"large": "x".repeat(140_000)}});
    let message =
        json!({"routing_key": "", "properties": properties, "payload": "", "payload_encoding": "string"});
    assert_eq!(node.api("POST", "exchanges/%2F/amq.topic/publish", &message.to_string()).0, 400);
    let form = "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{\"vhosts\":[{\"name\":\"sent\"}]}\r\n--b--\r\n";
    for (site, expected) in [("cross-site", [400, 404]), ("same-origin", [204, 200])] {
        let agent =
            ureq::Agent::from(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
        let request = agent.post(format!("http://guest:guest@{}/api/definitions", node.http));
        let sent =
            request.header("sec-fetch-site", site).content_type("multipart/form-data; boundary=b").send(form);
        assert_eq!([sent.unwrap().status().as_u16(), node.api("GET", "vhosts/sent", "").0], expected);
    }
}
