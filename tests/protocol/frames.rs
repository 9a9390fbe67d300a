//! Framing, at its limits and beyond them.

use leveret_proto::amqp::{
    Frame, FrameKind, Method,
    frame::{PROTOCOL_HEADER, write_method},
};

use super::{
    calls::{CLOSE, declare_as, delete, persistent, table, with_headers},
    guest,
    wire::Login,
};
use crate::harness::Cluster;

fn frame(kind: FrameKind, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Frame { kind, channel, payload }.write(&mut bytes);
    bytes
}

fn method(channel: u16, method: &Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_method(&mut bytes, channel, method);
    bytes
}

fn publish() -> Vec<u8> {
    method(1, &Method::BasicPublish { exchange: b"", routing_key: b"q", mandatory: false, immediate: false })
}

fn header(class: u8, body_size: u64, properties: &[u8]) -> Vec<u8> {
    frame(FrameKind::Header, 1, &[&[0, class, 0, 0], &body_size.to_be_bytes()[..], properties].concat())
}

#[test]
fn bad_frame_ends_its_own_connection_only() {
    let cluster = Cluster::start(1);
    let mut bystander = guest(&cluster["n1"]).connect();
    bystander.declare("q", table! {});
    bystander.consume("q", table! {});
    let large = table! { "large": "x".repeat(200_000) }.to_bytes();
    let body = frame(FrameKind::Body, 1, b"body");
    for (what, bytes, code) in [
        ("unknown kind", b"\x09\0\0\0\0\0\0\xce".to_vec(), 501),
        ("wrong end", b"\x08\0\0\0\0\0\0\0".to_vec(), 501),
        ("endless frame", b"\x01\0\x01\xff\xff\xff\xff".to_vec(), 501),
        ("cut method", frame(FrameKind::Method, 1, b"\0\x32\0\x0a\0"), 501),
        ("unknown method", frame(FrameKind::Method, 1, b"\0\x32\0\x63"), 501),
        ("header over frame_max", bystander.publish_frames(("", "q"), &with_headers(&large), b""), 501),
        ("body too long", [publish(), header(60, 1, b"\0\0"), body.clone()].concat(), 501),
        ("cut properties", [publish(), header(60, 0, b"\x80\0")].concat(), 501),
        ("heartbeat on a channel", frame(FrameKind::Heartbeat, 1, b""), 505),
        ("header alone", header(60, 0, b"\0\0"), 505),
        ("body without header", [publish(), body].concat(), 505),
        ("method for header", [publish(), publish()].concat(), 505),
        ("method for body", [publish(), header(60, 1, b"\0\0"), publish()].concat(), 505),
        ("header of another class", [publish(), header(50, 0, b"\0\0")].concat(), 505),
        ("unopened channel", method(2, &Method::TxSelect), 504),
        ("second open", method(1, &Method::ChannelOpen), 504),
        ("channel over channel_max", method(3000, &Method::ChannelOpen), 530),
        ("flow off", method(1, &Method::ChannelFlow { active: false }), 540),
    ] {
        let mut client = guest(&cluster["n1"]).connect();
        client.send_bytes(&bytes);
        let refusal = client.reply().unwrap_err();
        assert_eq!((refusal.code, refusal.ends_connection), (code, true), "{what}: {refusal:?}");
        bystander.put("q", &[what]);
        assert_eq!(bystander.delivery().text(), what);
    }
}

#[test]
fn handshake_refuses_other_protocols_and_large_frames() {
    let cluster = Cluster::start(1);
    let mut client = guest(&cluster["n1"]).dial();
    client.send_bytes(b"AMQP\0\x01\0\0");
    assert_eq!(client.read_to_end(), PROTOCOL_HEADER);
    assert_eq!(
        Login { response: vec![0; 5000], ..guest(&cluster["n1"]) }.try_connect().err().unwrap().code,
        501
    );
    assert_eq!(Login { frame_max: 100, ..guest(&cluster["n1"]) }.try_connect().err().unwrap().code, 530);
}

#[test]
fn oversized_message_is_refused_at_its_header() {
    let cluster = Cluster::start(1);
    let mut client = guest(&cluster["n1"]).connect();
    client.send_bytes(&[publish(), header(60, (128 << 20) + 1, b"\0\0")].concat());
    let refusal = client.reply().unwrap_err();
    assert_eq!((refusal.code, refusal.ends_connection), (406, false));
}

#[test]
fn bodies_of_any_size_pass_between_any_frame_sizes() {
    let cluster = Cluster::start(1);
    let mut clients = [0, 4096].map(|frame_max| Login { frame_max, ..guest(&cluster["n1"]) }.connect());
    clients[0].declare("q", table! {});
    for size in [0, 4088, 4089, 1 << 20] {
        let body = "x".repeat(size);
        clients[0].publish(("", "q"), &persistent(), &body);
        assert!(clients[1].get("q").unwrap().text() == body);
        clients.reverse();
    }
}

#[test]
fn channel_number_is_free_straight_after_close_ok() {
    let cluster = Cluster::start(1);
    let login = guest(&cluster["n1"]);
    login.connect().declare("q", table! {});
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = login.connect();
                for _ in 0..50 {
                    client.flood("q", 1);
                    client.renew_channel();
                }
            });
        }
    });
    // Threads that share a connection use many numbers at once.
    let mut client = login.connect();
    for _ in 0..20 {
        for (step, answer) in [(Method::ChannelOpen, Method::ChannelOpenOk), (CLOSE, Method::ChannelCloseOk)]
        {
            (2..50).for_each(|number| client.send_on(number, &step));
            (2..50).for_each(|_| assert_eq!(client.reply().unwrap().method(), answer));
        }
    }
    assert_eq!(client.ready("q"), 400);
}

#[cfg(target_os = "linux")]
#[test]
fn churn_on_one_connection_leaves_memory_flat() {
    let cluster = Cluster::start(1);
    let mut client = guest(&cluster["n1"]).connect();
    // The ballast makes anything that is left behind show. Queues have none, since the Raft log would keep it.
    let (stem, ballast) = ("q".repeat(240), "x".repeat(100_000));
    let mut churn = |rounds: std::ops::Range<u32>| {
        for name in rounds.map(|round| format!("{stem}{round}")) {
            client.call(&declare_as(&name, (false, true), table! {}));
            client.consume(&name, table! { "ballast": &*ballast });
            client.put(&name, &[&ballast]);
            client.renew_channel();
            client.call(&delete(&name));
        }
        cluster["n1"].memory()
    };
    let (warm, later) = (churn(0..200), churn(200..600));
    assert!(later < warm + (20 << 20), "memory grew from {warm} to {later} bytes");
}
