//! Finds the node to talk to.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use leveret_cluster::placement::names_node;

use super::Options;
use super::failure::{self, Failure, Result};
use crate::cli::{endpoint::Endpoint, layout::Layout, local, management::Management};
use crate::{config, http::Pass};

/// A frozen node accepts the connection and never answers.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);
/// What RabbitMQ's tools call the node unless they are told otherwise.
const USUAL_NODE: &str = "rabbit";

pub fn find(options: &Options) -> Result<Management> {
    let node = options.node.as_deref();
    let mut management = match (&options.url, &options.data_dir) {
        (Some(_), _) if node.is_some() => {
            return Err(Failure::usage("--url names the node, so leave out -n"));
        }
        (Some(url), _) => {
            Management::new(&Endpoint::http(url).map_err(|cause| Failure::usage(format!("--url: {cause}")))?)
        }
        (None, Some(folder)) => match Layout::load(folder)? {
            Some(layout) => in_layout(&layout, node)?,
            None => in_folder(folder, node)?,
        },
        (None, None) => match Layout::running(&local::default_folder()?)? {
            Some(layout) => in_layout(&layout, node)?,
            None => in_folder(&config::default_data_dir()?, node)?,
        },
    };
    management.timeout = Duration::from_secs(options.timeout.into());
    Ok(management)
}

fn in_layout(layout: &Layout, node: Option<&str>) -> Result<Management> {
    if let Some(node) = node.filter(|node| *node != USUAL_NODE) {
        let name = node.trim_start_matches("rabbit@").trim_end_matches("@localhost");
        return in_folder(&layout.data_dir(layout.index_of(name)?), None);
    }
    let mut nodes = (0..layout.nodes.len()).filter_map(|node| in_folder(&layout.data_dir(node), None).ok());
    let ready = nodes.find_map(|mut management| {
        management.timeout = PROBE_PATIENCE;
        management.check_ready().is_ok().then_some(management)
    });
    let folder = layout.folder.display();
    Ok(ready.with_context(|| format!("no node of the cluster in {folder} is ready; a majority must run"))?)
}

fn in_folder(folder: &Path, node: Option<&str>) -> Result<Management> {
    let shown = folder.display();
    let pass = Pass::load(folder).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => {
            anyhow!("no node has run in {shown}; name one with --data-dir or --url").into()
        }
        ErrorKind::PermissionDenied => Failure::error(
            failure::NO_PERMISSION,
            format_args!(
                "only the owner of {shown} may do without a password; run as that user, or pass --url"
            ),
        ),
        _ => anyhow!("cannot read how to reach the node in {shown}: {cause}").into(),
    })?;
    // RabbitMQ's tools add this machine's name to a name without a host.
    let is_meant = |node| {
        node == USUAL_NODE || names_node(node, &pass.node) || pass.node.split('@').next() == Some(node)
    };
    match node {
        Some(node) if !is_meant(node) => {
            Err(anyhow!("the node in {shown} is {}, not {node}", pass.node).into())
        }
        _ => Ok(Management::with_pass(&pass)),
    }
}
