//! Every option, since any may come before its verb. `verbs` says which verb takes which.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(
    about = "Manage a cluster, with the verbs of rabbitmqctl",
    args_override_self = true,
    disable_help_flag = true
)]
pub struct Options {
    /// The verb and its arguments. Put -- before an argument that starts with a dash
    #[arg(value_name = "VERB", allow_negative_numbers = true)]
    pub words: Vec<String>,
    /// The node to ask, of those that `leveret local` runs
    #[arg(short, long)]
    pub node: Option<String>,
    /// A node's data folder, or that of a `leveret local`. No password is needed then
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Any node's management API, as http://user:password@host:port
    #[arg(long, env = "LEVERET_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Print results only
    #[arg(short, long)]
    pub quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long)]
    pub silent: bool,
    /// Leave out the names of columns
    #[arg(long)]
    pub no_table_headers: bool,
    /// By default, tables are aligned on a terminal and have tabs elsewhere
    #[arg(long, value_enum)]
    pub formatter: Option<Formatter>,
    /// How long to wait for an answer
    #[arg(short, long, value_name = "SECONDS", default_value_t = 60)]
    pub timeout: u32,
    /// Show this, or a verb's options and an example
    #[arg(short, long, short_alias = '?')]
    pub help: bool,
    /// Scripts pass these, which change nothing here.
    #[arg(short, long, alias = "table-headers", hide = true)]
    longnames: bool,

    /// The virtual host
    #[arg(short = 'p', long, default_value = "/")]
    pub vhost: String,
    #[arg(skip)]
    pub names_vhost: bool,
    /// What a policy applies to: all, exchanges, queues, classic_queues or quorum_queues
    #[arg(long, value_name = "KIND")]
    pub apply_to: Option<String>,
    /// Of the policies that match, the one with the highest priority applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i64,
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Delete the queue only if it has no ready messages
    #[arg(short = 'e', long)]
    pub if_empty: bool,
    /// Delete the queue only if it has no consumers
    #[arg(short = 'u', long)]
    pub if_unused: bool,
    /// What the virtual host is for
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// The virtual host's tags, with commas between them
    #[arg(long)]
    pub tags: Option<String>,
    /// For queues that name no type: classic or quorum
    #[arg(long, value_name = "TYPE")]
    pub default_queue_type: Option<String>,
    /// The password is a hash, as hash_password prints one
    #[arg(long)]
    pub pre_hashed_password: bool,
    /// Of all virtual hosts, or of all users
    #[arg(long)]
    pub global: bool,
    /// Whose limits to list
    #[arg(long)]
    pub user: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Pause between connections
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    pub per_connection_delay: u64,
    /// Only queues that run
    #[arg(long)]
    pub online: bool,
    /// Only queues that are down
    #[arg(long)]
    pub offline: bool,
    /// Only queues that this node leads
    #[arg(long)]
    pub local: bool,
    /// The file's format, which is JSON
    #[arg(long, value_parser = ["json"])]
    format: Option<String>,
    /// Leave out what needs a feature that Leveret lacks, and import the rest
    #[arg(long)]
    pub skip_unsupported: bool,
    /// The node's process id
    #[arg(short = 'P', long)]
    pub pid: Option<i32>,
    /// Succeed if the node does not run
    #[arg(long)]
    pub idempotent: bool,
    /// How many units ahead to look
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub within: u16,
    /// For certificates days, weeks, months or years; for memory bytes, mb or gb
    #[arg(long)]
    pub unit: Option<String>,
    /// Only plugins that count as enabled by name
    #[arg(short = 'E', long)]
    pub enabled: bool,
    /// All enabled plugins
    #[arg(long)]
    implicitly_enabled: bool,
    /// Go ahead, although messages may be lost
    #[arg(long)]
    pub force: bool,
    /// Restart each node by this shell command, which finds the node's name in $NODE
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,
    /// Only in virtual hosts that match
    #[arg(long, value_name = "REGEX", default_value = "")]
    pub vhost_pattern: String,
    /// Only queues that match
    #[arg(long, value_name = "REGEX", default_value = "")]
    pub queue_pattern: String,
    /// Pass over this many messages first
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub offset: u64,
    /// Only messages with this routing key
    #[arg(long, value_name = "KEY")]
    pub routing_key: Option<String>,
    /// Only messages with this header; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    pub header: Vec<String>,
    /// Only the plugins' names
    #[arg(short, long)]
    pub minimal: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Formatter {
    Table,
    PrettyTable,
    Json,
    Csv,
    Erlang,
}
