//! Carries out a plan.

use std::path::Path;

use anyhow::{Context, bail};
use leveret_cluster::metadata::{self, Metadata, state::Command};
use tracing::{info, warn};

use super::{Document, Plan, Report, Terms};
use crate::{host::Host, node::Node};

/// The Raft log's store keeps larger entries in files of their own, which cost further syncs.
const ENTRY_BYTES: usize = 96 << 10;
const RETRY_AFTER: std::time::Duration = std::time::Duration::from_millis(20);

pub(super) fn batches(commands: Vec<Command>) -> Vec<Command> {
    let (mut batches, mut room) = (Vec::<Vec<Command>>::new(), 0);
    for command in commands {
        let bytes = serde_json::to_vec(&command).map_or(0, |json| json.len()) + 1;
        match batches.last_mut() {
            Some(last) if bytes <= room => {
                last.push(command);
                room -= bytes;
            }
            _ => {
                batches.push(vec![command]);
                room = ENTRY_BYTES.saturating_sub(bytes);
            }
        }
    }
    batches.into_iter().map(|commands| Command::Batch { commands }).collect()
}

/// The plan must have no errors. If this fails midway, the same import again does the rest.
pub async fn import(metadata: &Metadata, plan: Plan) -> Result<Report, metadata::Error> {
    for batch in batches(plan.commands) {
        metadata.change(batch).await?;
    }
    let state = metadata.state();
    for batch in batches(plan.links.iter().filter_map(|link| link.resolve(&state)).collect()) {
        metadata.change(batch).await?;
    }
    let Report { counts, conflicts, warnings, .. } = &plan.report;
    conflicts.iter().chain(warnings).for_each(|remark| warn!("definitions: {remark}"));
    info!(?counts, "definitions imported");
    Ok(plan.report)
}

/// A file, or the `.json` files of a folder in order of name.
pub fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    let cannot = |path: &Path| format!("cannot load the definitions in {}", path.display());
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        files = entries.with_context(|| cannot(path))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.sort();
    }
    let read = |file: &Path| anyhow::Ok(Document::parse(&std::fs::read(file)?)?);
    files.iter().map(|file| read(file).with_context(|| cannot(file))).collect()
}

/// Waits for a majority, however long that takes.
pub async fn load_at_start(host: &Host, documents: &[Document]) -> anyhow::Result<()> {
    for document in documents {
        loop {
            let Some(cluster) = host.node().filter(Node::is_ready).map(|node| node.cluster) else {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            };
            let plan = Plan::new(
                document,
                &cluster.metadata.state(),
                Terms { node: cluster.node, ..Terms::default() },
            );
            if !plan.report.errors.is_empty() {
                bail!("cannot load the definitions:\n{}", plan.report.errors.join("\n"));
            }
            match import(&cluster.metadata, plan).await {
                Ok(_) => break,
                Err(cause) => warn!(%cause, "loading the definitions again"),
            }
        }
    }
    Ok(())
}
