//! Every setting, and how its value is read.

use std::net::{SocketAddr, ToSocketAddrs};

use super::{Secret, Settings};

pub(super) const SECRET: &str = "cluster-secret";
pub(super) const SECRET_FILE: &str = "cluster-secret-file";

pub struct Setting {
    /// The flag, without its dashes.
    pub name: &'static str,
    /// RabbitMQ's key, where it has one.
    pub key: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub(super) apply: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("LEVERET_{}", self.name.to_uppercase().replace('-', "_"))
    }

    /// Any user of the machine can read a process's flags.
    pub fn has_flag(&self) -> bool {
        self.name != SECRET
    }
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "node-name",
        key: "node_name",
        value_name: "NAME",
        help: "This node's name, unique in its cluster [default: the host name]",
        apply: |settings, value| name(value).map(|name| settings.node_name = Some(name)),
    },
    Setting {
        name: "data-dir",
        key: "data_dir",
        value_name: "DIR",
        help: "Where the node keeps its data [default: leveret in your data folder]",
        apply: |settings, value| filled(value).map(|path| settings.data_dir = Some(path.into())),
    },
    Setting {
        name: "amqp-listen",
        key: "listeners.tcp.default",
        value_name: "[HOST:]PORT",
        help: "Where clients connect [default: 127.0.0.1:5672]",
        apply: |settings, value| listen(&mut settings.amqp, value),
    },
    Setting {
        name: "http-ip",
        key: "management.tcp.ip",
        value_name: "IP",
        help: "The HTTP listener's address, without its port",
        apply: |settings, value| {
            let ip = value.parse().map_err(|_| format!("'{value}' is not an IP address"));
            ip.map(|ip| settings.http.set_ip(ip))
        },
    },
    Setting {
        name: "http-listen",
        key: "management.tcp.port",
        value_name: "[HOST:]PORT",
        help: "Where the management API listens [default: 127.0.0.1:15672]",
        apply: |settings, value| listen(&mut settings.http, value),
    },
    Setting {
        name: "cluster-listen",
        key: "cluster.listen",
        value_name: "[HOST:]PORT",
        help: "Where the other nodes connect [default: 127.0.0.1:25672]",
        apply: |settings, value| listen(&mut settings.cluster, value),
    },
    Setting {
        name: "advertise",
        key: "cluster.advertise",
        value_name: "HOST:PORT",
        help: "The address at which the other nodes reach this one [default: the cluster listener's]",
        apply: |settings, value| remote(value).map(|address| settings.advertise = Some(address)),
    },
    Setting {
        name: "peers",
        key: "cluster.peers",
        value_name: "HOST:PORT,...",
        help: "The first members' cluster addresses, this node's included; for a later node, any members",
        apply: |settings, value| {
            items(value).map(remote).collect::<Result<_, _>>().map(|peers| settings.peers = peers)
        },
    },
    Setting {
        name: SECRET,
        key: "cluster.secret",
        value_name: "SECRET",
        help: "The secret that all nodes share, of 32 characters or more",
        apply: |settings, value| filled(value).map(|text| settings.secret = Some(Secret::Text(text))),
    },
    Setting {
        name: SECRET_FILE,
        key: "cluster.secret_file",
        value_name: "FILE",
        help: "A file with the secret that all nodes share. With peers, this or LEVERET_CLUSTER_SECRET is required",
        apply: |settings, value| filled(value).map(|path| settings.secret = Some(Secret::File(path.into()))),
    },
    Setting {
        name: "dial",
        key: "cluster.dial",
        value_name: "PEER=HOST:PORT",
        help: "Reach a peer, given by name or advertised address, at another address. May be repeated",
        apply: |settings, value| {
            for item in items(value) {
                let (peer, address) =
                    item.split_once('=').ok_or(format!("'{item}' is not PEER=HOST:PORT"))?;
                settings.dial.insert(filled(peer.trim())?, remote(address.trim())?);
            }
            Ok(())
        },
    },
    Setting {
        name: "default-user",
        key: "default_user",
        value_name: "NAME",
        help: "A new cluster's administrator [default: guest, who may connect from loopback only]",
        apply: |settings, value| name(value).map(|name| settings.default_user = name),
    },
    Setting {
        name: "default-pass",
        key: "default_pass",
        value_name: "PASSWORD",
        help: "That administrator's password [default: guest]",
        apply: |settings, value| filled(value).map(|password| settings.default_password = password),
    },
    Setting {
        name: "default-vhost",
        key: "default_vhost",
        value_name: "NAME",
        help: "A new cluster's virtual host [default: /]",
        apply: |settings, value| name(value).map(|name| settings.default_vhost = name),
    },
    Setting {
        name: "log",
        key: "log.filter",
        value_name: "FILTER",
        help: "What to log, such as warn or info,leveret_cluster=debug [default: info]",
        apply: |settings, value| match tracing_subscriber::EnvFilter::builder().parse(value) {
            Ok(_) => filled(value).map(|filter| settings.log = filter),
            Err(cause) => Err(format!("'{value}' is not a log filter: {cause}")),
        },
    },
];

fn filled(value: &str) -> Result<String, String> {
    if value.is_empty() { Err("the value is empty".into()) } else { Ok(value.to_owned()) }
}

fn name(value: &str) -> Result<String, String> {
    if value.len() > 255 { Err("a name has 255 bytes at most".into()) } else { filled(value) }
}

fn items(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A port alone leaves the host as it is, so that nothing opens to the network by accident.
fn listen(address: &mut SocketAddr, value: &str) -> Result<(), String> {
    match value.parse() {
        Ok(port) => address.set_port(port),
        Err(_) => {
            let found = value.to_socket_addrs();
            let found = found.map_err(|cause| format!("'{value}' is not a port or HOST:PORT: {cause}"))?;
            *address = found.min_by_key(SocketAddr::is_ipv6).ok_or(format!("'{value}' has no address"))?;
        }
    }
    Ok(())
}

/// Not looked up: a peer's name may exist only once the peer runs.
fn remote(value: &str) -> Result<String, String> {
    match value.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(value.to_owned()),
        _ => Err(format!("'{value}' is not HOST:PORT")),
    }
}
