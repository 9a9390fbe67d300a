//! A node's settings. One table gives each its flag, its variable and its key in the file.

mod file;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
pub use table::{SETTINGS, Setting};

pub struct Settings {
    pub node_name: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub cluster: SocketAddr,
    pub advertise: Option<String>,
    pub peers: Vec<String>,
    pub secret: Option<Secret>,
    pub dial: HashMap<String, String>,
    pub default_user: String,
    pub default_password: String,
    pub default_vhost: String,
    pub log: String,
}

pub enum Secret {
    Text(String),
    File(PathBuf),
}

/// One value for a setting, and where the operator wrote it.
pub struct Entry {
    pub setting: &'static Setting,
    pub value: String,
    pub origin: String,
}

impl Default for Settings {
    fn default() -> Self {
        let [amqp, http, cluster] = [5672, 15672, 25672].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        Self {
            node_name: None,
            data_dir: None,
            amqp,
            http,
            cluster,
            advertise: None,
            peers: Vec::new(),
            secret: None,
            dial: HashMap::new(),
            default_user: "guest".into(),
            default_password: "guest".into(),
            default_vhost: "/".into(),
            log: String::new(),
        }
    }
}

impl Settings {
    /// Flags beat variables, which beat the file.
    pub fn load(file: Option<&Path>, flags: Vec<Entry>) -> Result<Self> {
        let read = |path: &Path| {
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            file::parse(&path.display().to_string(), &text)
        };
        Self::from_layers([file.map(read).transpose()?.unwrap_or_default(), variables()?, flags])
    }

    fn from_layers(layers: impl IntoIterator<Item = Vec<Entry>>) -> Result<Self> {
        let mut settings = Self::default();
        for layer in layers {
            let find = |name| layer.iter().find(|entry| entry.setting.name == name);
            if let (Some(text), Some(file)) = (find(table::SECRET), find(table::SECRET_FILE)) {
                bail!("{} and {} both give the cluster secret; keep one", text.origin, file.origin);
            }
            for Entry { setting, value, origin } in layer {
                (setting.apply)(&mut settings, &value).map_err(|cause| anyhow!("{origin}: {cause}"))?;
            }
        }
        Ok(settings)
    }
}

/// An empty variable counts as not set.
fn variables() -> Result<Vec<Entry>> {
    let entry = |setting: &'static Setting| {
        let origin = setting.variable();
        let value = std::env::var_os(&origin).filter(|value| !value.is_empty())?;
        Some(match value.into_string() {
            Ok(value) => Ok(Entry { setting, value, origin }),
            Err(_) => Err(anyhow!("{origin} is not UTF-8")),
        })
    };
    SETTINGS.iter().filter_map(entry).collect()
}

impl Secret {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => fs::read_to_string(path)
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .with_context(|| format!("cannot read the cluster secret from {}", path.display())),
        }
    }
}

pub fn default_data_dir() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("you have no home folder; pass --data-dir")?.join("leveret"))
}

/// The known word that a mistyped one is most like.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let likeness = |other| strsim::jaro_winkler(word, other);
    known.into_iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right))).unwrap_or_default()
}
