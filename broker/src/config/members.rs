//! Turns RabbitMQ's list of node names, the same in every node's file, into this node's name and peers.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs},
    str::FromStr,
};

use anyhow::{Result, bail, ensure};

use super::Settings;

const KEY: &str = "cluster_formation.classic_config.nodes";

/// `rabbit@host`, or `rabbit@host:port` where nodes differ in their cluster ports.
pub struct Member {
    name: String,
    host: String,
    port: Option<u16>,
}

impl FromStr for Member {
    type Err = String;

    fn from_str(value: &str) -> Result<Self, String> {
        let (name, port) =
            value.split_once(':').map_or((value, None), |(name, port)| (name, Some(port.parse())));
        let is_host = |host: &str| {
            !host.is_empty() && host.chars().all(|mark| mark.is_ascii_alphanumeric() || "-._".contains(mark))
        };
        match (name.split_once('@'), port.transpose()) {
            (Some((_, host)), Ok(port)) if is_host(host) => {
                Ok(Self { name: name.into(), host: host.into(), port })
            }
            _ => Err(format!("'{value}' is not a node name, such as rabbit@mq-01")),
        }
    }
}

impl Member {
    /// A host name may be known by its first label alone, on either side.
    fn is_on(&self, host: &str) -> bool {
        let is_short_for = |short: &str, long: &str| {
            long.split('.').next().is_some_and(|label| label.eq_ignore_ascii_case(short))
        };
        self.host.eq_ignore_ascii_case(host)
            || is_short_for(host, &self.host)
            || is_short_for(&self.host, host)
    }

    fn loopback_address(&self) -> Option<IpAddr> {
        let addresses = (self.host.as_str(), 0).to_socket_addrs().ok()?;
        addresses.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6).filter(IpAddr::is_loopback)
    }
}

impl Settings {
    pub(super) fn follow_members(&mut self, host_name: &str) -> Result<()> {
        let members: Vec<_> = std::mem::take(&mut self.given.members).into_values().collect();
        if members.is_empty() {
            return Ok(());
        }
        let own = self.node_name.as_deref().unwrap_or(host_name);
        let named = members.iter().find(|member| member.name == own);
        let mut hosted = members.iter().filter(|member| member.is_on(own));
        let unlisted = own.parse().or_else(|_| format!("rabbit@{host_name}").parse()).ok();
        let own = match (named.or_else(|| hosted.next()), hosted.next(), &unlisted) {
            (Some(member), None, _) => member,
            (None, _, Some(later)) if self.node_name.is_some() => later,
            (None, ..) => bail!("{KEY} has no node on this host, '{own}'; name this node with --node-name"),
            _ => bail!("{KEY} has several nodes on the host '{own}'; name this node with --node-name"),
        };
        self.cluster.port = own.port.unwrap_or(self.cluster.port);
        let address =
            |member: &Member| format!("{}:{}", member.host, member.port.unwrap_or(self.cluster.port));
        if self.peers.is_empty() {
            for member in &members {
                let address = address(member);
                ensure!(
                    !self.peers.contains(&address),
                    "{KEY} has two nodes at {address}; write each as NAME@HOST:PORT"
                );
                self.peers.push(address);
            }
        }
        self.advertise.get_or_insert_with(|| address(own));
        self.node_name.get_or_insert_with(|| own.name.clone());
        // Debian gives a machine's own name a loopback address, so all of the hosts are asked.
        let is_local = members.iter().all(|member| member.loopback_address().is_some());
        let everywhere = match self.cluster.ip {
            Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        self.default_ip =
            if is_local { own.loopback_address().unwrap_or(self.default_ip) } else { everywhere };
        if !is_local && !self.given.http {
            self.http.ip.get_or_insert(Ipv4Addr::LOCALHOST.into());
        }
        Ok(())
    }
}
