use std::net::SocketAddr;

use leveret::{cli::Script, config::Settings};

pub const SETTINGS: [&str; 3] = [
    include_str!("../../../deploy/leveret.conf"),
    "\u{feff}default_pass = 'a # b' # note\r\nheartbeat=30\r\ndisk_free_limit.absolute = 5GB\r
     vm_memory_high_watermark.relative = 0.4\nloopback_users.guest = false\nauth_mechanisms.1 = EXTERNAL
     log.filter = warn,leveret[span{a=1}]=debug\nlog.console.level = notice\ncluster.dial = a=b:1,c=d:2",
    "listeners.ssl.1 = 5671\nssl_options.versions.1 = tlsv1.2\nmanagement.ssl.depth = 2\nnet_ticktime = 5
     cluster_formation.classic_config.nodes.1 = rabbit@a:1\nauth_backends.1 = internal\nlog.file = false",
];

pub const SCRIPTS: [&str; 5] = [
    include_str!("../../../broker/scripts/kill-leader.chaos"),
    include_str!("../../../broker/scripts/partition.chaos"),
    include_str!("../../../broker/scripts/random.chaos"),
    "nodes 5\nat 1m30s wipe n2 for 500ms\nrolling-restart\nfreeze raft-leader\nthaw # note",
    "node a amqp://u:p@127.0.0.1:1/v http://127.0.0.1:2\ncommand kill echo {node}\ncommand start true\nkill a",
];

/// A file is read or refused by its name, and the same with Windows's line ends and byte order mark.
pub fn settings(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if text.lines().any(may_name_a_host) {
        return;
    }
    let error = |text: &str| Settings::parse("file", text).err().map(|error| format!("{error:#}"));
    let found = error(&text);
    assert!(
        found
            .as_ref()
            .is_none_or(|error| error.starts_with("file:") || error.starts_with("default_user_tags"))
    );
    assert_eq!(found, error(&as_on_windows(&text)));
}

/// A listener's host is looked up, and a test must not send noise to a name server.
fn may_name_a_host(line: &str) -> bool {
    let (key, value) = line.split_once('=').unwrap_or_default();
    (key.contains("listen") || key.contains("port"))
        && value.contains(':')
        && value.trim().parse::<SocketAddr>().is_err()
}

/// A script is read or refused with a line's number, and the same as saved on Windows.
pub fn scripts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let steps = |text: &str| {
        Script::parse(text).map(|script| script.to_string()).map_err(|error| format!("{error:#}"))
    };
    let found = steps(&text);
    assert!(
        found.as_ref().err().is_none_or(|error| error.starts_with("line ") || error.ends_with("no steps"))
    );
    assert_eq!(found, steps(&as_on_windows(&text)));
}

fn as_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}
