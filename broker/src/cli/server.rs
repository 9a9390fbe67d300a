//! `leveret server`: one node, in the foreground.

use std::io::{IsTerminal, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use leveret_cluster::metadata::{self, DataFolder, state};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};
use tracing_subscriber::EnvFilter;

use crate::config::{self, Entry, SETTINGS, Secret, Setting, Settings};
use crate::http::{self, Pass};
use crate::{auth, node::Node};

const DEFAULT_LOG: &str = "info,openraft=off,h2=off,sled=off";
/// Linux's own default for the most descriptors that a process may be allowed.
const MOST_DESCRIPTORS: u64 = 1 << 20;
const PROBE_BYTES: u64 = 16 << 20;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Options {
    config: Option<PathBuf>,
    flags: Vec<Entry>,
}

fn settings_with_flags() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| setting.has_flag())
}

impl Args for Options {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config").long("config").value_name("FILE").env("LEVERET_CONFIG");
        let config =
            config.help("Settings in the format of rabbitmq.conf. Variables beat them, and flags beat both");
        command.arg(config.value_parser(clap::value_parser!(PathBuf))).args(settings_with_flags().map(
            |setting| {
                let help = format!("{}\n[env: {}] [key: {}]", setting.help, setting.variable(), setting.key);
                let flag = Arg::new(setting.name).long(setting.name).value_name(setting.value_name);
                flag.help(help).action(ArgAction::Append)
            },
        ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = settings_with_flags().flat_map(|setting| {
            let values = matches.get_many::<String>(setting.name).into_iter().flatten().cloned();
            values.map(move |value| Entry { setting, value, origin: format!("--{}", setting.name) })
        });
        Ok(Self { config: matches.get_one("config").cloned(), flags: flags.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

pub fn run(options: Options) -> Result<()> {
    let settings = Settings::load(options.config.as_deref(), options.flags)?;
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("{DEFAULT_LOG},{}", settings.log)))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    abort_on_panic();
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(serve(settings));
    // A thread that waits on a hung disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// A node that has lost one task would look alive to its peers, and its queues would never fail over.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit { current: limit.maximum.or(Some(MOST_DESCRIPTORS)), ..limit };
    if let Err(cause) = setrlimit(Resource::Nofile, raised) {
        warn!(limit = limit.current, %cause, "cannot raise the limit on open files");
    }
}

async fn serve(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let executable = std::env::current_exe()?;
    let secret = settings.secret.as_ref().map(Secret::read).transpose()?;
    let data_dir = settings.data_dir.map_or_else(config::default_data_dir, Ok)?;
    let folder = DataFolder::open(&data_dir)?;
    let amqp = tokio::net::TcpListener::from_std(listen("amqp", settings.amqp)?)?;
    let http = tokio::net::TcpListener::from_std(listen("http", settings.http)?)?;
    let listener = listen("cluster", settings.cluster)?;
    let listeners =
        [("amqp", amqp.local_addr()?), ("http", http.local_addr()?), ("clustering", listener.local_addr()?)];
    let [amqp_address, http_address, cluster_address] = listeners.map(|(_, address)| address);
    let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = settings.node_name.unwrap_or_else(host_name);
    info!(
        node = name, data = %data_dir.display(), amqp = %amqp_address, http = %http_address,
        cluster = %cluster_address, "starting Leveret {}", env!("CARGO_PKG_VERSION")
    );

    let pass = Pass::new(&name, http_address);
    pass.save(&data_dir).with_context(|| format!("cannot write to {}", data_dir.display()))?;
    let config = metadata::Config {
        node_name: name,
        folder: folder.clone(),
        listener,
        advertise: settings.advertise.unwrap_or_else(|| cluster_address.to_string()),
        peers: settings.peers,
        secret,
        found: state::Command::Found {
            user: settings.default_user.into(),
            password_hash: auth::hash_password(settings.default_password.as_bytes()),
            vhost: settings.default_vhost.into(),
        },
        dial_overrides: settings.dial,
    };
    let node = Node::start(config, amqp).await?;
    tokio::spawn(http::serve(http, http::Api { node: node.clone(), pass, listeners }));
    let metadata = node.cluster.metadata.clone();
    tokio::spawn(async move {
        metadata.wait_for_lease().await;
        info!("ready to serve clients");
    });

    let failure = tokio::select! {
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        cause = node.cluster.failed() => Some(cause),
    };
    match &failure {
        None => info!("stopping, as asked by a signal"),
        Some(cause) => error!(cause, "stopping, since this node can no longer keep its data safe"),
    }
    node.shutdown().await;
    info!("stopped");
    let Some(cause) = failure else { return Ok(()) };
    tokio::select! {
        _ = terminate.recv() => Err(anyhow!(cause)),
        _ = interrupt.recv() => Err(anyhow!(cause)),
        () = wait_for_disk(&data_dir) => {
            info!("the disk takes writes again: recovering");
            // The same process, with nothing left in it that the failed write could have misled.
            let error = std::process::Command::new(executable).args(std::env::args_os().skip(1)).exec();
            Err(anyhow!(error).context("cannot start again"))
        }
    }
}

/// Until then the health check fails, and the node's mirrored queues are served by the other nodes.
async fn wait_for_disk(data_dir: &Path) {
    warn!("waiting until {} MiB can be written to the data folder", PROBE_BYTES >> 20);
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let folder = data_dir.to_owned();
        let probe = move || {
            let mut file = tempfile::tempfile_in(folder)?;
            std::io::copy(&mut std::io::repeat(1).take(PROBE_BYTES), &mut file)?;
            file.sync_data()
        };
        if let Ok(Ok(())) = tokio::task::spawn_blocking(probe).await {
            return;
        }
    }
}

fn listen(kind: &str, address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // A dead node's clients all arrive at once.
        socket.listen(4096)?.into_std()
    };
    bind().with_context(|| format!("cannot listen on {address} (--{kind}-listen)"))
}
