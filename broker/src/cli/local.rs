//! `leveret local`: a cluster on loopback, to try things on.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};

use super::interrupt;
use super::layout::Layout;
use super::management::Management;
use super::processes::{Processes, START_LIMIT, check_ports};

/// The extension of the file by which `local start` asks the running `local` for a node, so that one
/// process owns all of them and stops them together.
const START_REQUEST: &str = "start";

#[derive(Args)]
pub struct Options {
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=32))]
    nodes: u16,
    /// Where the nodes keep their data and logs between runs [default: leveret-local in your data folder]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// The first node's AMQP port; the others count up from it
    #[arg(long, value_name = "PORT", default_value_t = 5672)]
    amqp_port: u16,
    /// The first node's HTTP port
    #[arg(long, value_name = "PORT", default_value_t = 15672)]
    http_port: u16,
    /// The first node's port for the other nodes
    #[arg(long, value_name = "PORT", default_value_t = 25672)]
    cluster_port: u16,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Start a stopped node of the running local cluster again
    Start {
        /// The node's name, such as n1
        node: String,
    },
}

/// The folder of a `leveret local` without `--data-dir`. [`Layout::running`] tells what runs there.
pub fn default_folder() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("you have no home folder; pass --data-dir")?.join("leveret-local"))
}

pub fn run(options: Options) -> Result<()> {
    let folder =
        options.data_dir.as_ref().map_or_else(default_folder, |folder| Ok(std::path::absolute(folder)?))?;
    if let Some(Action::Start { node }) = &options.action {
        return request_start(&folder, node);
    }
    let layout =
        Layout::new(folder, options.nodes, [options.amqp_port, options.http_port, options.cluster_port])?;
    let _lock = layout.lock()?;
    check_same_members(&layout)?;
    for node in 0..layout.nodes.len() {
        check_ports(&layout, node).map_err(|error| {
            anyhow!("{error:#}\nStop what uses it, or move with --amqp-port, --http-port or --cluster-port.")
        })?;
        let _ = fs::remove_file(layout.file(node, START_REQUEST));
    }
    layout.save()?;

    interrupt::catch()?;
    let mut processes = Processes::launch(layout)?;
    let folder = processes.layout.folder.display().to_string();
    let folder_flag =
        options.data_dir.map(|_| format!(" --data-dir {}", quoted(&folder))).unwrap_or_default();
    introduce(&processes, &folder_flag);
    supervise(&mut processes, &folder_flag);
    drop(processes);
    println!("Stopped. The data stays in {folder}");
    Ok(())
}

/// Stored data names its members and their addresses, so other ones would never form a cluster.
fn check_same_members(layout: &Layout) -> Result<()> {
    let Some(saved) = Layout::load(&layout.folder)? else { return Ok(()) };
    let Some(first) = saved.nodes.first() else { return Ok(()) };
    ensure!(
        saved.peers() == layout.peers(),
        "{} holds a cluster made with --nodes {} --cluster-port {}. Pass those, choose another --data-dir, \
         or delete the folder to start afresh.",
        layout.folder.display(),
        saved.nodes.len(),
        first.cluster.port()
    );
    Ok(())
}

fn quoted(word: &str) -> String {
    let plain = word.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn introduce(processes: &Processes, folder_flag: &str) {
    let layout = &processes.layout;
    println!("The cluster is ready. Log in as guest, with the password guest.\n");
    for (index, node) in layout.nodes.iter().enumerate() {
        let (pid, log) = (processes.pid(index).unwrap_or_default(), layout.file(index, "log"));
        println!(
            "  {}  amqp://{}  http://{}  pid {pid}  log {}",
            node.name,
            node.amqp,
            node.http,
            log.display()
        );
    }
    let (first, last) = (&layout.nodes[0], layout.nodes.len() - 1);
    println!("\nTry, in another terminal:\n");
    println!("  leveret ctl cluster_status{folder_flag}");
    match last {
        0 => println!("  leveret perf --url amqp://{}", first.amqp),
        _ => println!(
            "  leveret perf mirrored --url amqp://{} --management-url http://{}",
            first.amqp, first.http
        ),
    }
    println!("  kill -9 {}", processes.pid(last).unwrap_or_default());
    println!("  leveret local start {}{folder_flag}", layout.nodes[last].name);
    println!("\nCtrl-C stops the cluster and keeps its data.");
}

fn supervise(processes: &mut Processes, folder_flag: &str) {
    let layout = processes.layout.clone();
    while !interrupt::requested() {
        // Ctrl-C reaches the nodes too, and their exits are then no news.
        while let Some((node, status)) = processes.next_exit().filter(|_| !interrupt::requested()) {
            let name = &layout.nodes[node].name;
            println!("{name} stopped ({status}); its log is {}", layout.file(node, "log").display());
            println!("  To start it again: leveret local start {name}{folder_flag}");
        }
        for (index, node) in layout.nodes.iter().enumerate() {
            let request = layout.file(index, START_REQUEST);
            if request.exists() {
                match processes.start(index) {
                    Ok(()) => {
                        println!("{} started, pid {}", node.name, processes.pid(index).unwrap_or_default())
                    }
                    Err(error) => println!("{error:#}"),
                }
                let _ = fs::remove_file(request);
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn request_start(folder: &Path, name: &str) -> Result<()> {
    let layout = Layout::running(folder)?;
    let layout = layout.with_context(|| format!("no `leveret local` is running in {}", folder.display()))?;
    let node = layout.index_of(name)?;
    let (request, pid_file) = (layout.file(node, START_REQUEST), layout.file(node, "pid"));
    fs::write(&request, "").with_context(|| format!("cannot write {}", request.display()))?;

    let management = Management::new(&layout.nodes[node].http.into());
    interrupt::wait_for(&format!("{name} to be ready"), START_LIMIT, || {
        if request.exists() {
            return Ok(Err(anyhow!("`leveret local` has not taken the request")));
        }
        if !pid_file.exists() {
            check_ports(&layout, node)?;
            return Err(anyhow!("{name} stopped again; see {}", layout.file(node, "log").display()));
        }
        Ok(management.check_ready())
    })?;
    println!("{name} is ready, pid {}", fs::read_to_string(pid_file)?.trim());
    Ok(())
}
