//! Exchanges, bindings and declarations.

use leveret_proto::amqp::{Method, Properties, Value};

use super::{
    calls::{bind, declare, declare_as, persistent, table, with_headers},
    everywhere,
    wire::Login,
};

everywhere! {
    empty_key_does_not_cross_between_topic_exchanges,
    headers_match_numbers_of_any_type,
    tables_pass_unchanged,
    loop_of_exchanges_gives_one_copy,
    blind_copies_are_routed_and_hidden,
    redeclare_compares_only_what_rabbitmq_does,
    refusals_have_rabbitmqs_words,
}

fn empty_key_does_not_cross_between_topic_exchanges(login: &Login) {
    let mut client = login.connect();
    client.declare_exchange("other", "topic", table! {});
    client.declare("q", table! {});
    client.call(&bind("q", ("amq.topic", ""), table! {}));
    client.publish(("other", ""), &persistent(), "astray");
    client.publish(("amq.topic", ""), &persistent(), "bound");
    assert_eq!(client.drain("q"), ["bound"]);
}

fn headers_match_numbers_of_any_type(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! {});
    client.call(&bind("q", ("amq.headers", ""), table! { "n": Value::I8(7) }));
    for (value, body) in
        [(Value::I64(7), "long"), (Value::U16(7), "short"), (8.into(), "other"), ("7".into(), "text")]
    {
        client.publish(("amq.headers", ""), &with_headers(&table! { "n": value }.to_bytes()), body);
    }
    assert_eq!(client.drain("q"), ["long", "short"]);
}

fn tables_pass_unchanged(login: &Login) {
    let entries: [&[u8]; 7] = [
        b"\x01ss\xff\xfe",
        b"\x01bb\xfe",
        b"\x01BB\xfe",
        b"\x01ll\xff\xff\xff\xff\xff\xff\xff\xfe",
        b"\x01LL\xff\xff\xff\xff\xff\xff\xff\xfe",
        b"\x01ii\xff\xff\xff\xfe",
        b"\x02\xff\xfeV",
    ];
    let (headers, mut client) = (entries.concat(), login.connect());
    let meaning = table! { "s": -2, "b": -2, "B": 254, "l": -2, "L": -2, "i": 0xffff_fffe_i64 };
    client.declare("q", table! {});
    client.call(&bind("q", ("amq.headers", ""), meaning));
    client.publish(("amq.headers", ""), &with_headers(&headers), "");
    assert!(client.get("q").unwrap().properties.windows(headers.len()).any(|bytes| bytes == headers));
}

fn loop_of_exchanges_gives_one_copy(login: &Login) {
    let mut client = login.connect();
    client.declare_exchange("entry", "direct", table! { "alternate-exchange": "one" });
    client.declare("q", table! {});
    for name in ["one", "two"] {
        client.declare_exchange(name, "fanout", table! {});
        client.call(&bind("q", (name, ""), table! {}));
    }
    for (source, destination) in [(b"one", b"two"), (b"two", b"one")] {
        client.call(&Method::ExchangeBind {
            destination,
            source,
            routing_key: b"",
            no_wait: false,
            arguments: table! {},
        });
    }
    client.publish(("entry", "unbound"), &persistent(), "once");
    assert_eq!(client.drain("q"), ["once"]);
}

fn blind_copies_are_routed_and_hidden(login: &Login) {
    let (mut client, queues) = (login.connect(), ["to", "copy", "blind"]);
    queues.iter().for_each(|queue| client.declare(queue, table! {}));
    let headers = table! { "CC": vec![Value::from("copy")], "BCC": vec![Value::from("blind")] };
    client.publish(("", "to"), &with_headers(&headers.to_bytes()), "");
    for queue in queues {
        let message = client.get(queue).unwrap();
        assert_eq!((message.header("CC").as_ref(), message.header("BCC")), (headers.get("CC"), None));
    }
}

fn redeclare_compares_only_what_rabbitmq_does(login: &Login) {
    let mut client = login.connect();
    client.declare("q", table! { "x-max-length": Value::I8(9), "x-ha-policy": "all" });
    client.declare("q", table! { "x-max-length": 9_i64, "x-queue-type": "classic", "x-consumer-timeout": 1 });
    assert!(client.try_call(&declare("q", table! { "x-max-length": 9.0 })).is_err());
    let refusal = client.try_call(&declare("q", table! { "x-max-length": true })).unwrap_err();
    assert!(refusal.text.ends_with("received 'true' but current is '9'"), "{refusal:?}");
    let refusal = client.try_call(&declare("q", table! { "x-max-length": 5 })).unwrap_err();
    assert!(refusal.text.ends_with("received '5' but current is '9'"), "{refusal:?}");
}

fn refusals_have_rabbitmqs_words(login: &Login) {
    let (mut client, mut owner) = (login.connect(), login.connect());
    owner.call(&declare_as("owned", (false, true), table! {}));
    client.declare("q", table! {});
    client.call(&Method::QueueUnbind {
        queue: b"owned",
        exchange: b"amq.direct",
        routing_key: b"",
        arguments: table! {},
    });
    for (method, words) in [
        (declare_as("", (true, false), table! {}), "NOT_FOUND - no queue ''"),
        (bind("owned", ("missing", ""), table! {}), "NOT_FOUND - no exchange 'missing'"),
        (bind("owned", ("amq.direct", ""), table! {}), "RESOURCE_LOCKED - cannot obtain exclusive access"),
        (declare("new", table! { "x-expires": "soon" }), ": \"expected integer, got longstr\""),
        (declare("new", table! { "x-queue-version": 3 }), ": \"unsupported queue version '3'\""),
        (declare("new", table! { "x-dead-letter-exchange": true }), "invalid type 'bool' for arg"),
        (declare("new", table! { "x-queue-type": "stream" }), "does not have streams"),
    ] {
        let refusal = client.try_call(&method).unwrap_err();
        assert!(refusal.text.contains(words), "{refusal:?}");
    }
    for (properties, words) in [
        (Properties { expiration: Some(b"1.5"), ..persistent() }, "{leftover_string,\".5\"}"),
        (Properties { user_id: Some(b"other"), ..persistent() }, "but authenticated user was 'guest'"),
    ] {
        let refusal = client.try_publish(("", "q"), &properties, b"").unwrap_err();
        assert!(refusal.text.ends_with(words), "{refusal:?}");
    }
}
