//! The settings that have a flag and a variable, and how their values are read.

use std::collections::BTreeMap;

use super::{Listen, Secret, Settings, values::*};
use crate::alarms::Watermark;

pub(super) const SECRET: &str = "cluster-secret";
pub(super) const PASSWORD: &str = "default-pass";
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
        name: "zone",
        key: "zone",
        value_name: "NAME",
        help: "This node's rack or zone. A queue's copies go to different ones where they can",
        apply: |settings, value| name(value).map(|zone| settings.traits.zone = Some(zone.into())),
    },
    Setting {
        name: "witness",
        key: "witness",
        value_name: "true|false",
        help: "Vote, and store no messages, so that two other nodes can fail over [default: false]",
        apply: |settings, value| boolean(value).map(|on| settings.traits.witness = on),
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
        apply: |settings, value| only_listener(&mut settings.amqp, value),
    },
    Setting {
        name: "amqps-listen",
        key: "listeners.ssl.default",
        value_name: "[HOST:]PORT",
        help: "Where clients connect with TLS, usually 5671",
        apply: |settings, value| only_listener(&mut settings.amqp_tls, value),
    },
    Setting {
        name: "tls-cert",
        key: "ssl_options.certfile",
        value_name: "FILE",
        help: "That listener's certificate and its chain, in PEM",
        apply: |settings, value| filled(value).map(|path| settings.tls.certificate = Some(path.into())),
    },
    Setting {
        name: "tls-key",
        key: "ssl_options.keyfile",
        value_name: "FILE",
        help: "Its private key, in PEM",
        apply: |settings, value| filled(value).map(|path| settings.tls.key = Some(path.into())),
    },
    Setting {
        name: "proxy-protocol",
        key: "proxy_protocol",
        value_name: "true|false",
        help: "Demand a load balancer's PROXY header on every AMQP connection [default: false]",
        apply: |settings, value| boolean(value).map(|on| settings.proxy_protocol = on),
    },
    Setting {
        name: "http-ip",
        key: "management.tcp.ip",
        value_name: "IP",
        help: "The HTTP listener's address, without its port",
        apply: |settings, value| ip(value).map(|ip| settings.http.ip = Some(ip)),
    },
    Setting {
        name: "http-listen",
        key: "management.tcp.port",
        value_name: "[HOST:]PORT",
        help: "Where the management API listens [default: 127.0.0.1:15672]",
        apply: |settings, value| settings.listen_for_http(value),
    },
    Setting {
        name: "https-listen",
        key: "management.ssl.port",
        value_name: "[HOST:]PORT",
        help: "Where it also listens with TLS, usually 15671. The certificate is management.ssl.certfile, or else --tls-cert",
        apply: |settings, value| listen(settings.https.get_or_insert_default(), value),
    },
    Setting {
        name: "prometheus-listen",
        key: "prometheus.tcp.port",
        value_name: "[HOST:]PORT",
        help: "A port of their own for the metrics, usually 15692",
        apply: |settings, value| listen(settings.prometheus.get_or_insert_default(), value),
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
        name: PASSWORD,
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
        name: "load-definitions",
        key: "load_definitions",
        value_name: "FILE",
        help: "Definitions to import at start",
        apply: |settings, value| filled(value).map(|path| settings.load_definitions = Some(path.into())),
    },
    Setting {
        name: "memory-limit",
        key: "vm_memory_high_watermark.absolute",
        value_name: "SIZE",
        help: "Block publishers while the node uses this much memory [default: 40% of the machine's or the cgroup's]",
        apply: |settings, value| {
            bytes(value).map(|size| settings.watermarks.memory = Watermark::Absolute(size))
        },
    },
    Setting {
        name: "disk-free-limit",
        key: "disk_free_limit.absolute",
        value_name: "SIZE",
        help: "Block publishers while less disk space is free [default: 50MB]",
        apply: |settings, value| {
            bytes(value).map(|size| settings.watermarks.disk = Watermark::Absolute(size))
        },
    },
    Setting {
        name: "log-format",
        key: "log.console.formatter",
        value_name: "plaintext|json",
        help: "The form of log lines [default: plaintext]",
        apply: |settings, value| {
            one_of(value, &["plaintext", "json"]).map(|form| settings.log_json = form == "json")
        },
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

/// A flag or a variable stands in for all of the file's listeners of its kind.
fn only_listener(listeners: &mut BTreeMap<String, Listen>, value: &str) -> Parsed {
    listeners.retain(|label, _| label == "default");
    listen(listeners.entry("default".into()).or_default(), value)
}
