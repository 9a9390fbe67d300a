//! Logins and permissions.

use leveret_proto::amqp::{Method, frame::PROTOCOL_HEADER};

use super::{
    calls::{bind, consume, declare, delete, dying_into, persistent, table},
    guest,
    wire::Login,
};
use crate::harness::Cluster;

fn user(cluster: &Cluster, password: &str) -> Login {
    Login { response: format!("\0name\0{password}").into_bytes(), ..guest(&cluster["n1"]) }
}

#[test]
fn login_needs_the_password_and_a_right_to_the_vhost() {
    let cluster = Cluster::start(1);
    let refused = |login: Login| login.try_connect().err().map(|refusal| refusal.code);
    let amqplain = |password: &str| Login {
        mechanism: "AMQPLAIN",
        response: table! { "LOGIN": "name", "PASSWORD": password }.to_bytes(),
        ..guest(&cluster["n1"])
    };
    assert_eq!(refused(user(&cluster, "secret")), Some(403));
    cluster["n1"].ctl(&["add_user", "name", "secret"]).success();
    assert_eq!(refused(user(&cluster, "secret")), Some(530));
    cluster["n1"].ctl(&["set_permissions", "name", "", "", ""]).success();
    assert_eq!([refused(user(&cluster, "secret")), refused(amqplain("secret"))], [None, None]);
    assert_eq!([refused(user(&cluster, "wrong")), refused(amqplain("wrong"))], [Some(403), Some(403)]);
    assert_eq!(refused(Login { vhost: "missing".into(), ..guest(&cluster["n1"]) }), Some(530));
    assert_eq!(refused(Login { mechanism: "EXTERNAL", ..guest(&cluster["n1"]) }), Some(503));

    let mut old = user(&cluster, "wrong").dial();
    old.send_bytes(&PROTOCOL_HEADER);
    old.reply().unwrap();
    let (mechanism, response) = (b"PLAIN", b"\0name\0wrong");
    old.send_on(
        0,
        &Method::ConnectionStartOk { client_properties: table! {}, mechanism, response, locale: b"" },
    );
    assert_eq!(old.read_to_end(), b"", "a client that has not asked for a reason gets none");
}

#[test]
fn each_call_needs_its_right_and_changes_apply_at_once() {
    let cluster = Cluster::start(1);
    cluster["n1"].ctl(&["add_user", "name", "secret"]).success();
    cluster["n1"].ctl(&["set_permissions", "name", "^mine", "^(mine|amq.topic)", "^mine"]).success();
    guest(&cluster["n1"]).connect().declare("theirs", table! {});
    let mut client = user(&cluster, "secret").connect();
    client.declare("mine", table! {});
    client.consume("mine", table! {});
    for (method, words) in [
        (declare("other", table! {}), "configure access to queue 'other'"),
        (delete("theirs"), "configure access to queue 'theirs'"),
        (consume("theirs", "", true, table! {}), "read access to queue 'theirs'"),
        (Method::BasicGet { queue: b"theirs", no_ack: true }, "read access to queue 'theirs'"),
        (Method::QueuePurge { queue: b"theirs", no_wait: false }, "read access to queue 'theirs'"),
        (bind("theirs", ("amq.topic", ""), table! {}), "write access to queue 'theirs'"),
        (bind("mine", ("amq.topic", ""), table! {}), "read access to exchange 'amq.topic'"),
        (declare("mine too", dying_into("theirs")), "write access to exchange 'amq.default'"),
    ] {
        let refusal = client.try_call(&method).unwrap_err();
        assert_eq!(refusal.text, format!("ACCESS_REFUSED - {words} in vhost '/' refused for user 'name'"));
    }
    assert_eq!(client.try_publish(("", "mine"), &persistent(), b"").unwrap_err().code, 403);
    client.publish(("amq.topic", "key"), &persistent(), "allowed");
    cluster["n1"].ctl(&["set_permissions", "name", "", "", ""]).success();
    assert_eq!(client.try_publish(("amq.topic", "key"), &persistent(), b"").unwrap_err().code, 403);
    cluster["n1"].ctl(&["delete_user", "name"]).success();
    assert_eq!(client.reply().unwrap_err().code, 320);
}
