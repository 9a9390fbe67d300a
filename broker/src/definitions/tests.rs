use leveret_cluster::metadata::state::{Changes, Command, State};
use leveret_proto::NodeId;
use serde_json::{Value, json};

use super::import::batches;
use super::*;

fn cluster() -> State {
    let mut state = State::default();
    let up = |id| Command::NodeUp {
        node: NodeId(id),
        name: format!("n{id}").into(),
        boot: 1,
        traits: Default::default(),
    };
    for command in [Command::AddVhost { name: "/".into() }, up(1), up(2)] {
        state.apply(&command, &mut Changes::default()).unwrap();
    }
    state
}

fn plan(state: &State, document: &Value, skip_unsupported: bool) -> Plan {
    let document = Document::parse(format!("\u{feff}{document:#}\r\n").as_bytes()).unwrap();
    Plan::new(&document, state, Terms { node: NodeId(1), skip_unsupported, ..Terms::default() })
}

fn apply(state: &mut State, document: &Value) -> Report {
    let plan = plan(state, document, false);
    assert_eq!(plan.report.errors, [""; 0]);
    for command in batches(plan.commands) {
        state.apply(&command, &mut Changes::default()).unwrap();
    }
    for link in plan.links {
        state.apply(&link.resolve(state).unwrap(), &mut Changes::default()).unwrap();
    }
    plan.report
}

#[test]
fn export_of_an_import_imports_to_the_same() {
    let mut state = cluster();
    let cap = json!({"pattern": "", "definition": [["max-length", 9]]});
    let document = json!({
        "vhosts": [{"name": "shop", "limits": [["max-queues", 5]], "metadata": {"default_queue_type": "quorum"}}],
        "users": [{"name": "app", "password": "secret", "tags": "a, b", "limits": {"max-channels": 3}}],
        "permissions": [{"user": "app", "vhost": "shop", "configure": "", "write": "w", "read": "r"}],
        "topic_permissions": [{"user": "app", "vhost": "shop", "exchange": "e", "write": "{username}", "read": ""}],
        "global_parameters": [{"name": "owner", "value": [["floor", 2]]}],
        "parameters": [{"vhost": "shop", "component": "operator_policy", "name": "cap", "value": cap}],
        "exchanges": [{"vhost": "shop", "name": "e", "type": "topic"}],
        "queues": [{"vhost": "shop", "name": "new"}, {"vhost": "shop", "name": "old", "type": "classic"}],
        "bindings": [{"vhost": "shop", "source": "e", "destination": "old", "destination_type": "queue"}],
    });
    apply(&mut state, &document);
    let settings = ["new", "old"].map(|name| &state.queue("shop", name).unwrap().settings);
    assert_eq!(
        settings.map(|settings| (settings.quorum, settings.max_length)),
        [(true, Some(9)), (false, Some(9))]
    );
    let (exported, mut second) = (export(&state, None), cluster());
    assert_eq!(exported["global_parameters"][0]["value"], json!({"floor": 2}));
    assert_eq!(exported["parameters"][0]["value"], json!({"max-queues": 5}));
    assert_eq!(exported["users"][0]["limits"], json!({"max-channels": 3}));
    for _ in 0..2 {
        let report = apply(&mut second, &exported);
        assert!(report.conflicts.is_empty() && report.warnings.is_empty(), "{report:?}");
        assert_eq!((export(&second, None), report.counts["bindings"]), (exported.clone(), 1));
    }
}

#[test]
fn every_fault_is_reported_with_its_item() {
    let document = json!({
        "permissions": [{"user": "nobody", "vhost": "/", "configure": "", "write": "", "read": ""}],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": {}}],
        "queues": [{"vhost": "/", "name": "fine"}, {"vhost": "/", "name": "q", "durable": 1}, {"name": "r"}],
    });
    let causes =
        ["'nobody' does not exist", "component shovel", "\"q\", vhost \"/\"): durable", "vhost is missing"];
    let errors = plan(&cluster(), &document, false).report.errors;
    assert!(
        errors.len() == 4 && errors.iter().zip(causes).all(|(error, cause)| error.contains(cause)),
        "{errors:?}"
    );
    let skipping = plan(&cluster(), &document, true).report;
    assert_eq!((skipping.errors.len(), skipping.warnings.len()), (3, 1));
}

#[test]
fn conflicts_lost_mirrors_and_loose_ends_are_reported() {
    let mut state = cluster();
    let policy = |name, priority, definition| json!({"vhost": "/", "name": name, "pattern": "", "priority": priority, "definition": definition});
    let mirrors = policy("ha", 0, json!({"ha-mode": "nodes", "ha-params": ["x", "y"]}));
    let report = apply(&mut state, &json!({"policies": [mirrors], "queues": [{"vhost": "/", "name": "q"}]}));
    assert!(report.warnings[0].contains("names no node"));
    let document = json!({
        "policies": [policy("ttl", 1, json!({"message-ttl": 5}))],
        "queues": [{"vhost": "/", "name": "q", "durable": false}],
        "bindings": [{"vhost": "/", "source": "gone", "destination": "q", "destination_type": "queue"}],
    });
    let Report { conflicts, warnings, .. } = apply(&mut state, &document);
    assert!(conflicts[0].ends_with("exists with durable true, not false"), "{conflicts:?}");
    assert!(warnings[0].contains("\"gone\" is neither") && warnings[1].ends_with("from 2 copies to 1"));
    assert!(state.queue("/", "q").unwrap().spec.durable);
}

#[test]
fn large_import_takes_few_entries_of_bounded_size() {
    let queues =
        Value::from_iter((0..2000).map(|number| json!({"vhost": "/", "name": format!("queue-{number}")})));
    let entries = batches(plan(&cluster(), &json!({"queues": queues}), false).commands);
    let sizes: Vec<_> = entries.iter().map(|entry| serde_json::to_vec(entry).unwrap().len()).collect();
    assert!(sizes.len() < 6 && sizes.iter().all(|size| *size < 100 << 10), "{sizes:?}");
}
