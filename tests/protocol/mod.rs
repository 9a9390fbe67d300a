//! AMQP as RabbitMQ speaks it. These tests use a client of their own, which can also send what is wrong.

mod access;
mod across_nodes;
mod alarms;
pub mod calls;
mod consumers;
mod frames;
mod lifetimes;
mod operators;
mod restarts;
mod rights;
mod routing;
mod strangers;
mod tls;
pub mod wire;

use self::wire::Login;
use crate::harness::{Cluster, Node};

type Check = (&'static str, fn(&Login));

pub fn guest(node: &Node) -> Login {
    Login::guest(node.amqp, "/")
}

/// Makes tests of checks, which run on one node and again through a remote, mirrored leader.
macro_rules! everywhere {
    ($($check:ident,)*) => {
        const CHECKS: &[super::Check] = &[$((stringify!($check), $check)),*];

        #[test]
        fn on_one_node() {
            super::run_checks(1, CHECKS);
        }

        #[test]
        fn through_a_remote_mirrored_leader() {
            super::run_checks(3, CHECKS);
        }
    };
}
use everywhere;

/// Each check has a virtual host of its own, and a thread whose name a failure shows.
fn run_checks(nodes: usize, checks: &[Check]) {
    let (cluster, mut failed) = (Cluster::start(nodes), Vec::new());
    let node = &cluster["n1"];
    for &(name, check) in checks {
        assert_eq!(node.api("PUT", &format!("vhosts/{name}"), "{}").0, 201);
        if nodes > 1 {
            node.ctl(&[
                "set_policy",
                "-p",
                name,
                "away",
                "",
                r#"{"ha-mode":"nodes","ha-params":["n2","n3"]}"#,
            ])
            .success();
        }
        let login = Login::guest(node.amqp, name);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || check(&login));
        failed.extend(thread.unwrap().join().err().map(|_| name));
    }
    assert!(failed.is_empty(), "failed: {failed:?}");
    let queues = node.queues().unwrap();
    let remote = queues.iter().filter(|queue| !queue.is_on("n1") && queue.has_copies(2)).count();
    assert!(nodes == 1 || remote > queues.len() / 2, "the queues are not remote: {queues:?}");
}
