//! A node's settings. One table gives the main ones a flag, a variable and a key in the file, and another
//! has the rest of RabbitMQ's keys.

mod file;
mod foreign;
mod keys;
mod members;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_cluster::metadata::state::Traits;
pub use table::{SETTINGS, Setting};
use tracing::warn;
pub use values::bytes as parse_bytes;

use crate::{alarms::Watermarks, amqp::Rules, door::TlsSettings};

pub struct Settings {
    pub node_name: Option<String>,
    pub traits: Traits,
    pub cluster_name: Option<String>,
    pub data_dir: Option<PathBuf>,
    /// By the last word of their keys, as are those with TLS.
    pub amqp: BTreeMap<String, Listen>,
    pub amqp_tls: BTreeMap<String, Listen>,
    pub http: Listen,
    pub https: Option<Listen>,
    pub prometheus: Option<Listen>,
    pub cluster: Listen,
    /// For listeners that name no host.
    pub default_ip: IpAddr,
    pub tls: TlsSettings,
    pub https_tls: TlsSettings,
    pub tls_handshake_timeout: Duration,
    pub proxy_protocol: bool,
    pub advertise: Option<String>,
    pub peers: Vec<String>,
    pub secret: Option<Secret>,
    pub dial: HashMap<String, String>,
    pub default_user: String,
    pub default_password: String,
    pub default_vhost: String,
    pub loopback_users: BTreeSet<String>,
    pub load_definitions: Option<PathBuf>,
    pub rules: Rules,
    pub watermarks: Watermarks,
    pub log: String,
    pub log_level: Option<&'static str>,
    pub log_json: bool,
    erlang_only: Vec<String>,
    without_effect: Vec<String>,
    /// The file, if it holds a password or the secret.
    file_with_secret: Option<PathBuf>,
    given: Given,
}

/// What the operator has written, where that matters beyond the value.
#[derive(Default)]
struct Given {
    amqp: bool,
    http: bool,
    mechanisms: bool,
    is_administrator: Option<bool>,
    members: BTreeMap<(u64, String), members::Member>,
}

#[derive(Clone, Copy, Default)]
pub struct Listen {
    pub ip: Option<IpAddr>,
    pub port: u16,
}

pub enum Secret {
    Text(String),
    File(PathBuf),
}

type Apply = Box<dyn Fn(&mut Settings, &str) -> values::Parsed>;

/// One value for a setting, and where the operator wrote it.
pub struct Entry {
    /// The flag, if there is one.
    name: &'static str,
    apply: Apply,
    value: String,
    origin: String,
}

impl Entry {
    pub fn new(setting: &'static Setting, value: String, origin: String) -> Self {
        Self { name: setting.name, apply: Box::new(setting.apply), value, origin }
    }
}

impl Listen {
    const fn on(port: u16) -> Self {
        Self { ip: None, port }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node_name: None,
            traits: Traits::default(),
            cluster_name: None,
            data_dir: None,
            amqp: [("default".into(), Listen::on(5672))].into(),
            amqp_tls: BTreeMap::new(),
            http: Listen::on(15672),
            https: None,
            prometheus: None,
            cluster: Listen::on(25672),
            default_ip: Ipv4Addr::LOCALHOST.into(),
            tls: TlsSettings::default(),
            https_tls: TlsSettings::default(),
            tls_handshake_timeout: Duration::from_secs(5),
            proxy_protocol: false,
            advertise: None,
            peers: Vec::new(),
            secret: None,
            dial: HashMap::new(),
            default_user: "guest".into(),
            default_password: "guest".into(),
            default_vhost: "/".into(),
            loopback_users: ["guest".into()].into(),
            load_definitions: None,
            rules: Rules::default(),
            watermarks: Watermarks::default(),
            log: String::new(),
            log_level: None,
            log_json: false,
            erlang_only: Vec::new(),
            without_effect: Vec::new(),
            file_with_secret: None,
            given: Given::default(),
        }
    }
}

impl Settings {
    /// Flags beat variables, which beat the file.
    pub fn load(path: Option<&Path>, flags: Vec<Entry>) -> Result<Self> {
        let read = |path: &Path| file::parse(&path.display().to_string(), &read_text(path)?);
        let file = path.map(read).transpose()?.unwrap_or_default();
        let has_secret = file.iter().any(|entry| [table::SECRET, table::PASSWORD].contains(&entry.name));
        let mut settings = Self::from_layers([file, variables()?, flags])?;
        settings.file_with_secret = path.filter(|_| has_secret).map(Path::to_owned);
        settings.follow_members(&host_name())?;
        Ok(settings)
    }

    /// From a file's text alone, without regard to the machine that is to use them.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        Self::from_layers([file::parse(name, text)?])
    }

    fn from_layers(layers: impl IntoIterator<Item = Vec<Entry>>) -> Result<Self> {
        let mut settings = Self::default();
        for layer in layers {
            let find = |name| layer.iter().find(|entry| entry.name == name);
            if let (Some(text), Some(file)) = (find(table::SECRET), find(table::SECRET_FILE)) {
                bail!("{} and {} both give the cluster secret; keep one", text.origin, file.origin);
            }
            for Entry { apply, value, origin, .. } in layer {
                apply(&mut settings, &value).map_err(|cause| anyhow!("{origin}: {cause}"))?;
            }
        }
        ensure!(
            settings.given.is_administrator != Some(false),
            "default_user_tags: the default user is always an administrator; to start with other users, set load_definitions"
        );
        Ok(settings)
    }

    pub fn address(&self, at: &Listen) -> SocketAddr {
        SocketAddr::new(at.ip.unwrap_or(self.default_ip), at.port)
    }

    fn listen_for_http(&mut self, value: &str) -> values::Parsed {
        self.given.http = true;
        values::listen(&mut self.http, value)
    }

    /// What the operator should know about these settings, once there is a log.
    pub fn warn(&self) {
        for (keys, what) in [
            (&self.erlang_only, "mean something only to Erlang"),
            (&self.without_effect, "have no effect in Leveret"),
        ] {
            if !keys.is_empty() {
                warn!("ignoring keys that {what}: {}", keys.join(", "));
            }
        }
        self.file_with_secret.iter().for_each(|path| warn_if_open(path));
        if self.rules.mechanisms.contains(&"EXTERNAL") && !self.tls.verify_peer {
            warn!("nobody can log in by EXTERNAL without ssl_options.verify = verify_peer");
        }
        if self.default_password == "guest" && !self.loopback_users.contains(&self.default_user) {
            warn!(
                "a new cluster's administrator, '{}', can log in from anywhere with the default password",
                self.default_user
            );
        }
    }
}

/// An empty variable counts as not set.
fn variables() -> Result<Vec<Entry>> {
    let entry = |setting: &'static Setting| {
        let origin = setting.variable();
        let value = std::env::var_os(&origin).filter(|value| !value.is_empty())?;
        Some(match value.into_string() {
            Ok(value) => Ok(Entry::new(setting, value, origin)),
            Err(_) => Err(anyhow!("{origin} is not UTF-8")),
        })
    };
    SETTINGS.iter().filter_map(entry).collect()
}

impl Secret {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => read_secret(path)
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .with_context(|| format!("cannot read the cluster secret from {}", path.display())),
        }
    }
}

/// UTF-8, with or without a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn read_secret(path: &Path) -> Result<String> {
    warn_if_open(path);
    read_text(path)
}

/// Not an error, since container platforms mount secrets for all to read.
fn warn_if_open(path: &Path) {
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
        warn!("every user of this machine can read the secret in {}: run chmod 600 on it", path.display());
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn default_data_dir() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("you have no home folder; pass --data-dir")?.join("leveret"))
}

/// The known word that a mistyped one is most like.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let likeness = |other| strsim::jaro_winkler(word, other);
    known.into_iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right))).unwrap_or_default()
}
