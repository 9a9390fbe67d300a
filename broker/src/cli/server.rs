//! `leveret server`: one node, in the foreground.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use leveret_cluster::metadata::DataFolder;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::alarms::allocator;
use crate::config::{Entry, SETTINGS, Setting, Settings};
use crate::definitions::{self, Document};
use crate::door::{self, Lobby};
use crate::host::Host;
use crate::http::{self, Pass};

const QUIET_LIBRARIES: &str = "openraft=off,h2=off,sled=off";
/// Linux's own default for the most descriptors that a process may be allowed.
const MOST_DESCRIPTORS: u64 = 1 << 20;

pub struct Options {
    config: Option<PathBuf>,
    check: bool,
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
        let check = Arg::new("check").long("check").action(ArgAction::SetTrue);
        let command = command
            .arg(check.help(
                "Check the settings and the files that they name, show the outcome, and start nothing",
            ));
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
            values.map(move |value| Entry::new(setting, value, format!("--{}", setting.name)))
        });
        Ok(Self {
            config: matches.get_one("config").cloned(),
            check: matches.get_flag("check"),
            flags: flags.collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

pub fn run(options: Options) -> Result<()> {
    let settings = Settings::load(options.config.as_deref(), options.flags)?;
    start_log(&settings, options.check);
    settings.warn();
    let metadata_thread = leveret_cluster::metadata::start_thread(allocator::before_sleep)?;
    let host = Host::new(settings, metadata_thread.handle().clone())?;
    let documents = host.settings.load_definitions.as_deref().map(definitions::read).transpose()?;
    if options.check {
        println!("{}The settings are valid.", describe(&host));
        return Ok(());
    }
    abort_on_panic();
    raise_descriptor_limit();
    // Whatever the node or a library writes may hold messages or password hashes.
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_park(allocator::before_sleep)
        .build()?;
    let (alarms, handle) = (host.alarms.clone(), runtime.handle().clone());
    std::thread::Builder::new().name("alarms".into()).spawn(move || alarms.keep_measuring(&handle))?;
    let result = runtime.block_on(serve(host, documents));
    // A thread that waits on a hung disk must not keep the process alive.
    runtime.shutdown_background();
    metadata_thread.shutdown_background();
    result
}

/// A check shows warnings whatever the log level.
fn start_log(settings: &Settings, check: bool) {
    let filter = format!("{},{QUIET_LIBRARIES},{}", settings.log_level.unwrap_or("info"), settings.log);
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(if check { "warn" } else { &filter }))
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match settings.log_json {
        _ if check => log.with_ansi(false).without_time().init(),
        true => log.json().flatten_event(true).init(),
        false => log.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

/// Shows no secret.
fn describe(host: &Host) -> String {
    let (settings, resources) = (&host.settings, host.alarms.resources());
    let listeners = |listeners: Vec<_>| {
        Vec::from_iter(listeners.into_iter().map(|at| settings.address(at).to_string())).join(", ")
    };
    let rules = &settings.rules;
    let lines = [
        ("node", host.name.clone()),
        ("cluster name", settings.cluster_name.clone().unwrap_or_default()),
        ("data", host.data_dir.display().to_string()),
        ("amqp", listeners(settings.amqp.values().collect())),
        ("amqps", listeners(settings.amqp_tls.values().collect())),
        ("http", listeners(vec![&settings.http])),
        ("https", listeners(settings.https.iter().collect())),
        ("prometheus", listeners(settings.prometheus.iter().collect())),
        ("cluster", listeners(vec![&settings.cluster])),
        ("peers", settings.peers.join(", ")),
        ("default user", format!("{} in vhost {}", settings.default_user, settings.default_vhost)),
        ("loopback only", Vec::from_iter(settings.loopback_users.clone()).join(", ")),
        ("mechanisms", rules.mechanisms.join(", ")),
        (
            "tuning",
            format!(
                "heartbeat {}, frame_max {}, channel_max {}",
                rules.heartbeat_seconds, rules.frame_max, rules.channel_max
            ),
        ),
        ("largest message", format!("{} bytes", rules.max_message_bytes)),
        ("memory alarm", format!("at {} bytes in use", resources.mem_limit)),
        ("disk alarm", format!("below {} bytes free", resources.disk_free_limit)),
    ];
    lines
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(what, value)| format!("{what:<16} {value}\n"))
        .collect()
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

async fn serve(host: Arc<Host>, documents: Option<Vec<Document>>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (settings, data_dir) = (&host.settings, &host.data_dir);
    // Held until the pass is written, which must not replace that of a running node.
    let folder = DataFolder::open(data_dir)?;
    let http = host.open_web_door("http", &settings.http, "--http-listen")?;
    let https = settings.https.map(|at| host.open_web_door("https", &at, "--https-listen")).transpose()?;
    let metrics = settings
        .prometheus
        .map(|at| host.open_web_door("http/prometheus", &at, "prometheus.tcp.port"))
        .transpose()?;
    let pass = Pass::new(&host.name, http.listener.local_addr()?);
    pass.save(data_dir).with_context(|| format!("cannot write to {}", data_dir.display()))?;
    drop(folder);

    info!(node = host.name, data = %data_dir.display(), "starting Leveret {}", env!("CARGO_PKG_VERSION"));
    host.start_app(None).await?;
    let api = Arc::new(http::Api { host: host.clone(), pass, loading: documents.is_some().into() });
    let (router, lobby) = (http::router(api.clone()), Lobby::new(true));
    if let Some(door) = metrics {
        tokio::spawn(door::http::serve(door, lobby.clone(), http::metrics_router(api.clone())));
    }
    for door in [http].into_iter().chain(https) {
        tokio::spawn(door::http::serve(door, lobby.clone(), router.clone()));
    }
    let supervised = host.clone();
    tokio::spawn(async move { supervised.supervise().await });
    let load = async {
        definitions::load_at_start(&host, &documents.unwrap_or_default()).await?;
        api.loading.store(false, std::sync::atomic::Ordering::Release);
        anyhow::Ok(())
    };
    tokio::select! {
        Err(cause) = load => {
            host.stop_app().await;
            return Err(cause);
        }
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping, as asked by a signal");
    host.stop_app().await.map_or(Ok(()), |cause| Err(anyhow!(cause)))
}
