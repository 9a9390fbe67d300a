//! Files of definitions, through `ctl` and at start.

use serde_json::{Value, json};

use crate::harness::*;

fn shop() -> Value {
    let rights = json!({"user": "old", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"});
    json!({
        "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        // MD5 of the salt "salt" and the password "secret".
        "users": [{"name": "old", "password_hash": "c2FsdNQqD3Qv/Bvk4cwIRcJCnJc=", "hashing_algorithm": "rabbit_password_hashing_md5", "tags": ""}],
        "permissions": [rights],
        "queues": [{"vhost": "shop", "name": "orders"}],
        "bindings": [{"vhost": "shop", "source": "amq.topic", "destination": "orders", "destination_type": "queue", "routing_key": "#"}],
    })
}

fn save(node: &Node, document: &Value) -> String {
    let file = node.home.join("definitions.json");
    std::fs::write(&file, document.to_string()).unwrap();
    file.to_str().unwrap().into()
}

#[test]
fn import_is_all_or_nothing_and_its_vhost_can_be_copied() {
    let cluster = Cluster::start(1);
    let (node, mut document) = (&cluster["n1"], shop());
    document["exchanges"] = json!([{"vhost": "shop", "name": "later", "type": "x-random"}]);
    let file = save(node, &document);
    node.ctl(&["import_definitions", &file]).assert_failure(65, "does not have the exchange type x-random");
    assert_eq!(node.api("POST", "definitions", &document.to_string()).0, 400);
    assert!(
        node.ctl(&["import_definitions", &file, "--skip-unsupported", "--dry-run"])
            .success()
            .contains("would import 1 bindings")
    );
    assert_eq!(node.api("GET", "vhosts/shop", "").0, 404);

    assert!(
        node.ctl(&["import_definitions", &file, "--skip-unsupported"])
            .success()
            .contains("Warning: exchanges[0]")
    );
    let client = Client::connect(&node.url_as("old:secret", "shop")).unwrap();
    client.declare("orders", &[]);
    client.publish("amq.topic", "any", 0..2, 8);
    client.expect("orders", 0..2);
    node.ctl(&["export_definitions", "-p", "shop", &file]).success();
    node.ctl(&["import_definitions", "-p", "/", &file]).success();
    assert_eq!(node.ctl(&["list_queues", "-s", "name", "type"]).success(), "orders\tquorum\n");
}

#[test]
fn definitions_are_loaded_before_the_node_is_ready_and_a_bad_file_stops_it() {
    let mut cluster = Cluster::plan(1);
    let node = &mut cluster["n1"];
    let file = save(node, &shop());
    node.variables.push(("LEVERET_LOAD_DEFINITIONS", file));
    for kept in [0, 1] {
        node.start();
        assert_eq!(node.queue_in("shop", "orders").unwrap().messages, Some(kept));
        Client::connect(&node.url_as("old:secret", "shop")).unwrap().fill("orders", 0..1);
        node.stop();
    }
    save(node, &json!({"queues": [{"vhost": "nowhere", "name": "q"}]}));
    node.spawn();
    node.finish().assert_failure(1, "'nowhere' does not exist");
}
