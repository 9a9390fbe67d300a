//! The file by which `ctl` finds a node and acts as its administrator. Only the data's owner can read it.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

const FILE: &str = "ctl.json";

#[derive(Serialize, Deserialize)]
pub struct Pass {
    pub node: String,
    pub http: SocketAddr,
    /// New at each start.
    pub token: String,
}

impl Pass {
    pub fn new(node: &str, mut http: SocketAddr) -> Self {
        if http.ip().is_unspecified() {
            http.set_ip(if http.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Self { node: node.to_owned(), http, token: Alphanumeric.sample_string(&mut rand::rng(), 43) }
    }

    pub fn save(&self, data_dir: &Path) -> io::Result<()> {
        // A temporary file is born with mode 0600.
        let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.persist(data_dir.join(FILE))?;
        Ok(())
    }

    pub fn load(data_dir: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(data_dir.join(FILE))?)?)
    }

    pub(super) fn admits(&self, token: &str) -> bool {
        self.token.as_bytes().ct_eq(token.as_bytes()).into()
    }
}
