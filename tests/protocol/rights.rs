//! Every operation, for every kind of user.

use leveret_proto::amqp::{Method, Properties, Table, Value};

use super::{
    calls::{bind, consume, declare, declare_as, delete, persistent, table, with_headers},
    guest,
    wire::{Client, Login, Refusal},
};
use crate::harness::Cluster;

/// What an operation needs: c, w or r and the start of a name; or `topic-w`, `topic-r` or `impersonator`.
type Operation = (&'static str, &'static [&'static str], fn(&mut Client) -> Result<(), Refusal>);

fn call(client: &mut Client, method: Method<'_>) -> Result<(), Refusal> {
    client.try_call(&method).map(drop)
}

fn publish(client: &mut Client, to: (&str, &str), properties: Properties<'_>) -> Result<(), Refusal> {
    client.try_publish(to, &properties, b"").map(drop)
}

fn exchange(name: &str, passive: bool, arguments: Table) -> Method<'_> {
    let (exchange, kind) = (name.as_bytes(), b"topic");
    Method::ExchangeDeclare {
        exchange,
        kind,
        passive,
        durable: true,
        auto_delete: false,
        internal: false,
        no_wait: false,
        arguments,
    }
}

const OPERATIONS: &[Operation] = &[
    ("find a queue", &[], |client| call(client, declare_as("q", (true, false), table! {}))),
    ("find an exchange", &[], |client| call(client, exchange("x", true, table! {}))),
    ("declare a queue", &["c q"], |client| call(client, declare("q-new", table! {}))),
    ("declare a queue again", &["c q"], |client| call(client, declare("q", table! {}))),
    ("declare a server-named queue", &["c amq"], |client| {
        call(client, declare_as("", (false, true), table! {}))
    }),
    ("name a dead-letter exchange", &["c q", "r q", "w x"], |client| {
        call(client, declare("q-dying", table! { "x-dead-letter-exchange": "x" }))
    }),
    ("delete a queue", &["c q"], |client| call(client, delete("q-new"))),
    ("purge", &["r q"], |client| call(client, Method::QueuePurge { queue: b"q", no_wait: false })),
    ("get", &["r q"], |client| call(client, Method::BasicGet { queue: b"q", no_ack: true })),
    ("consume", &["r q"], |client| call(client, consume("q", "", true, table! {}))),
    ("declare an exchange", &["c x"], |client| call(client, exchange("x-new", false, table! {}))),
    ("name an alternate exchange", &["c x", "r x", "w y"], |client| {
        call(client, exchange("x-passing", false, table! { "alternate-exchange": "y" }))
    }),
    ("delete an exchange", &["c x"], |client| {
        call(client, Method::ExchangeDelete { exchange: b"x-new", if_unused: false, no_wait: false })
    }),
    ("bind a queue", &["w q", "r x", "topic-r"], |client| {
        call(client, bind("q", ("x", "other.#"), table! {}))
    }),
    ("bind to one's own topic", &["w q", "r x"], |client| {
        call(client, bind("q", ("x", "user.#"), table! {}))
    }),
    ("unbind a queue", &["w q", "r x", "topic-r"], |client| {
        call(
            client,
            Method::QueueUnbind {
                queue: b"q",
                exchange: b"x",
                routing_key: b"other.#",
                arguments: table! {},
            },
        )
    }),
    ("bind an exchange", &["w y", "r x", "topic-r"], |client| {
        call(
            client,
            Method::ExchangeBind {
                destination: b"y",
                source: b"x",
                routing_key: b"#",
                no_wait: false,
                arguments: table! {},
            },
        )
    }),
    ("unbind an exchange", &["w y", "r x", "topic-r"], |client| {
        call(
            client,
            Method::ExchangeUnbind {
                destination: b"y",
                source: b"x",
                routing_key: b"#",
                no_wait: false,
                arguments: table! {},
            },
        )
    }),
    ("publish to a queue", &["w amq"], |client| publish(client, ("", "q"), persistent())),
    ("publish to one's own topic", &["w x"], |client| publish(client, ("x", "user.news"), persistent())),
    ("publish to another topic", &["w x", "topic-w"], |client| {
        publish(client, ("x", "other.news"), persistent())
    }),
    ("copy to another topic", &["w x", "topic-w"], |client| {
        publish(
            client,
            ("x", "user.news"),
            with_headers(&table! { "BCC": vec![Value::from("other.news")] }.to_bytes()),
        )
    }),
    ("publish in one's own name", &["w y"], |client| {
        publish(client, ("y", ""), Properties { user_id: Some(b"user"), ..persistent() })
    }),
    ("publish in another's name", &["w y", "impersonator"], |client| {
        publish(client, ("y", ""), Properties { user_id: Some(b"guest"), ..persistent() })
    }),
];

/// Every kind of user lacks one of these, or all, or none.
const RIGHTS: [&str; 13] = [
    "c q",
    "c x",
    "c amq",
    "w q",
    "w x",
    "w y",
    "w amq",
    "r q",
    "r x",
    "r y",
    "topic-w",
    "topic-r",
    "impersonator",
];

#[test]
fn each_operation_needs_just_its_rights_and_a_change_counts_at_once_on_another_node() {
    let cluster = Cluster::start(3);
    let put = |path: &str, body: serde_json::Value| {
        assert!(cluster["n1"].api("PUT", path, &body.to_string()).0 < 300, "{path}")
    };
    let grant = |held: &[&str]| {
        let pattern = |right| {
            Vec::from_iter(held.iter().filter_map(|held| Some(format!("^{}", held.strip_prefix(right)?))))
                .join("|")
        };
        let topic = |right| if held.contains(&right) { ".*" } else { r"^{username}\." };
        // No tag stands in for a right.
        let tags = if held.contains(&"impersonator") {
            "impersonator"
        } else {
            "administrator,monitoring,policymaker"
        };
        put("users/user", serde_json::json!({"password": "secret", "tags": tags}));
        put(
            "permissions/%2F/user",
            serde_json::json!({"configure": pattern("c "), "write": pattern("w "), "read": pattern("r ")}),
        );
        put(
            "topic-permissions/%2F/user",
            serde_json::json!({"exchange": "x", "write": topic("topic-w"), "read": topic("topic-r")}),
        );
    };
    let mut owner = guest(&cluster["n1"]).connect();
    owner.declare("q", table! {});
    owner.declare_exchange("x", "topic", table! {});
    owner.declare_exchange("y", "topic", table! {});
    grant(&RIGHTS);
    let mut client = Login { response: b"\0user\0secret".into(), ..guest(&cluster["n2"]) }.connect();

    let lacking_one = RIGHTS.map(|lacking| RIGHTS.into_iter().filter(|right| *right != lacking).collect());
    for held in [RIGHTS.to_vec(), Vec::new()].into_iter().chain(lacking_one) {
        owner.call(&delete("q-dying"));
        owner.call(&Method::ExchangeDelete { exchange: b"x-passing", if_unused: false, no_wait: false });
        client.renew_channel();
        grant(&held);
        for (what, needed, operation) in OPERATIONS {
            let lacking = needed.iter().find(|right| !held.contains(right));
            let expected = lacking.map(|right| if *right == "impersonator" { 406 } else { 403 });
            assert_eq!(
                operation(&mut client).err().map(|refusal| refusal.code),
                expected,
                "{what}, with {held:?}"
            );
        }
    }
}

#[test]
fn revoked_consumer_is_closed_and_sees_no_other_vhost() {
    let cluster = Cluster::start(3);
    let ctl = |line: &[&str]| cluster["n1"].ctl(line).success();
    let mut owner = guest(&cluster["n1"]).connect();
    owner.declare("q", table! {});
    ctl(&["add_user", "user", "secret"]);
    ctl(&["add_vhost", "other"]);
    ctl(&["set_permissions", "-p", "other", "user", ".*", ".*", ".*"]);
    let login = Login { response: b"\0user\0secret".into(), ..guest(&cluster["n2"]) };
    assert_eq!(login.try_connect().err().unwrap().code, 530);
    let mut elsewhere = Login { vhost: "other".into(), ..login.clone() }.connect();
    elsewhere.put("q", &["astray"]);
    assert_eq!(elsewhere.try_call(&declare_as("q", (true, false), table! {})).unwrap_err().code, 404);

    for (revoke, code) in [
        (&["set_permissions", "user", ".*", ".*", "^other"][..], 403),
        (&["clear_permissions", "user"], 320),
        (&["delete_user", "user"], 320),
    ] {
        ctl(&["set_permissions", "user", "", "", "^q$"]);
        let mut consumer = login.connect();
        consumer.call(&consume("q", "", true, table! {}));
        ctl(revoke);
        assert_eq!(consumer.wait_for(|_| true).unwrap_err().code, code);
        crate::harness::eventually("the consumer is gone", || {
            cluster["n1"].api("GET", "queues/%2F/q", "").1["consumers"] == 0
        });
        owner.put("q", &["secret"]);
        assert_eq!(owner.drain("q"), ["secret"]);
    }
}
