use leveret_proto::amqp::Table;
use serde_json::json;

use super::*;
use crate::placement::Step;

fn apply(state: &mut State, command: Command) {
    state.apply(&command, &mut Changes::default()).unwrap();
}

fn cluster() -> State {
    let mut state = State::default();
    apply(
        &mut state,
        Command::Found { user: "guest".into(), password_hash: String::new(), vhost: "/".into() },
    );
    for id in 1..=3 {
        apply(
            &mut state,
            Command::NodeUp { node: NodeId(id), name: format!("n{id}").into(), boot: 1, traits: None },
        );
    }
    state
}

fn table(json: serde_json::Value) -> Table {
    Table::from_json(&json).unwrap()
}

fn declare(state: &mut State, name: &str, spec: QueueSpec, node: u64) -> QueueId {
    apply(
        state,
        Command::DeclareQueue { vhost: "/".into(), name: name.into(), spec, declared_on: NodeId(node) },
    );
    state.queue("/", name).unwrap().id
}

fn set_policy(state: &mut State, name: &str, priority: i64, definition: serde_json::Value) {
    let pattern = Pattern::new(r"^(?!amq\.)").unwrap();
    let policy = Policy { pattern, apply_to: ApplyTo::All, priority, definition: table(definition) };
    apply(state, Command::SetPolicy { vhost: "/".into(), name: name.into(), policy: Some(policy) });
}

#[test]
fn highest_policy_applies_and_the_lower_limit_wins() {
    let mut state = cluster();
    let arguments = table(json!({"x-max-length": 9, "x-message-ttl": 9, "x-dead-letter-exchange": "mine"}));
    let id = declare(&mut state, "q", QueueSpec { arguments, ..QueueSpec::default() }, 1);
    set_policy(&mut state, "mirrors", 0, json!({"ha-mode": "all"}));
    assert_eq!(state.queues[&id].placement.mirrors.len(), 2);
    set_policy(
        &mut state,
        "limits",
        1,
        json!({"max-length": 5, "message-ttl": 50, "dead-letter-exchange": "theirs"}),
    );
    let Queue { settings, placement, .. } = &*state.queues[&id];
    assert_eq!((settings.max_length, settings.message_ttl_ms), (Some(5), Some(9)));
    assert_eq!(settings.dead_letter_exchange.as_deref(), Some("mine"));
    assert!(placement.mirrors.is_empty());
}

#[test]
fn late_step_is_ignored_once_the_mirror_has_restarted() {
    let mut state = cluster();
    let id = declare(&mut state, "q", QueueSpec { durable: true, ..QueueSpec::default() }, 1);
    set_policy(&mut state, "two", 0, json!({"ha-mode": "nodes", "ha-params": ["n1", "n2"]}));
    let step =
        Command::Place { steps: vec![(id, state.queues[&id].placement.version, Step::Synced(NodeId(2)))] };
    apply(&mut state, Command::NodeUp { node: NodeId(2), name: "n2".into(), boot: 2, traits: None });
    apply(&mut state, step);
    assert!(!state.queues[&id].placement.mirrors[0].synced);
}

#[test]
fn late_clean_up_spares_a_redeclared_transient_queue() {
    let mut state = cluster();
    let (old, forgotten) = (
        declare(&mut state, "q", QueueSpec::default(), 1),
        declare(&mut state, "r", QueueSpec::default(), 1),
    );
    apply(&mut state, Command::NodeDown { node: NodeId(1), boot: 1 });
    assert!(state.queues.contains_key(&old), "a suspicion alone deletes nothing");
    let new = declare(&mut state, "q", QueueSpec::default(), 2);
    apply(&mut state, Command::DropOrphans { node: NodeId(1) });
    assert_eq!([old, forgotten, new].map(|id| state.queues.contains_key(&id)), [false, false, true]);
}

#[test]
fn chain_of_auto_delete_exchanges_goes_with_its_queue_even_from_a_snapshot() {
    let mut state = cluster();
    let mut destination = Destination::Queue(declare(&mut state, "q", QueueSpec::default(), 1));
    for name in ["near", "far"] {
        let spec = ExchangeSpec {
            kind: ExchangeKind::Topic,
            durable: true,
            auto_delete: true,
            internal: false,
            arguments: Table::new(),
        };
        apply(&mut state, Command::DeclareExchange { vhost: "/".into(), name: name.into(), spec });
        let route = Route { key: "#".into(), destination, arguments: Table::new().into() };
        apply(
            &mut state,
            Command::Bind { vhost: "/".into(), binding: Binding { source: name.into(), route } },
        );
        destination = Destination::Exchange(name.into());
    }
    let mut state: State = serde_json::from_slice(&serde_json::to_vec(&state).unwrap()).unwrap();
    assert!(state.vhosts["/"].exchanges.contains_key("far"));
    apply(&mut state, Command::DeleteQueues { queues: vec![QueueId(1)] });
    assert!(state.vhosts["/"].exchanges.keys().all(|name| name.is_empty() || name.starts_with("amq.")));
}

#[test]
fn bad_policies_are_refused_with_their_cause() {
    for (definition, cause) in [
        (json!({}), "no policy"),
        (json!({"ha-mood": "all"}), "'ha-mood' is not"),
        (json!({"max-priority": 1}), "'max-priority' is not"),
        (json!({"ha-mode": "exactly", "ha-params": 0}), "positive integer"),
        (json!({"ha-mode": "all", "ha-params": 2}), "does not take"),
        (json!({"ha-mode": "nodes", "ha-params": [1]}), "list of node names"),
        (json!({"ha-sync-mode": "automatic"}), "ha-mode must be specified"),
        (json!({"message-ttl": "5"}), "message-ttl must be a whole number"),
    ] {
        let refusal = settings::check_policy(&table(definition)).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn operator_policy_lowers_limits_and_raises_copies() {
    let mut state = cluster();
    let id = declare(&mut state, "q", QueueSpec::default(), 1);
    let own = json!({"max-length": 5, "message-ttl": 50, "ha-mode": "exactly", "ha-params": 2});
    set_policy(&mut state, "own", 0, own);
    let definition = table(json!({"max-length": 9, "message-ttl": 9, "ha-mode": "all"}));
    let policy =
        Policy { pattern: Pattern::new("").unwrap(), apply_to: ApplyTo::All, priority: 0, definition };
    apply(
        &mut state,
        Command::SetOperatorPolicy { vhost: "/".into(), name: "cap".into(), policy: Some(policy) },
    );
    let Queue { settings, placement, .. } = &*state.queues[&id];
    assert_eq!(
        (settings.max_length, settings.message_ttl_ms, placement.mirrors.len()),
        (Some(5), Some(9), 2)
    );
}

#[test]
fn batch_that_passes_the_queue_limit_changes_nothing() {
    let mut state = cluster();
    apply(&mut state, Command::SetVhostLimit { vhost: "/".into(), limit: Limit::Queues, value: Some(1) });
    let declare = |name: &str| Command::DeclareQueue {
        vhost: "/".into(),
        name: name.into(),
        spec: QueueSpec::default(),
        declared_on: NodeId(1),
    };
    let batch = Command::Batch { commands: vec![declare("q"), declare("r")] };
    let refusal = state.apply(&batch, &mut Changes::default());
    assert!(matches!(refusal, Err(Refusal::QueueLimit { limit: 1, .. })) && state.queues.is_empty());
    apply(&mut state, Command::Batch { commands: vec![declare("q"), declare("q")] });
    assert_eq!(state.queues.len(), 1);
}

#[test]
fn names_in_a_topic_pattern_match_as_plain_text() {
    let pattern = TopicPattern::try_from(r"^{vhost}\.{username}$".to_owned()).unwrap();
    let pattern = pattern.expand(".*{vhost}", "shop").unwrap();
    assert!(pattern.matches("shop..*{vhost}") && !pattern.matches("shop.other-shop"));
}

#[test]
fn deleting_a_queue_is_quick_only_while_it_has_few_bindings() {
    let mut state = cluster();
    let queue = declare(&mut state, "q", QueueSpec::default(), 1);
    let deletion = Command::DeleteQueues { queues: vec![queue] };
    assert!(deletion.is_quick_to_apply(&state));
    for key in 0..100 {
        let route = Route {
            key: key.to_string().into(),
            destination: Destination::Queue(queue),
            arguments: <_>::default(),
        };
        apply(
            &mut state,
            Command::Bind { vhost: "/".into(), binding: Binding { source: "amq.topic".into(), route } },
        );
    }
    assert!(!deletion.is_quick_to_apply(&state));
}
