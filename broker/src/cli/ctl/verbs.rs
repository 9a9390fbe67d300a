//! The table of verbs. Help and the checks of arguments come from it.

use super::Session;
use super::failure::{self, Failure, Result};
use crate::config::nearest;

pub struct Verb {
    pub name: &'static str,
    /// A word in brackets may be left out, and one with dots repeated.
    arguments: &'static str,
    /// Those of `VERB_OPTIONS` that it takes.
    pub options: &'static [&'static str],
    pub topic: &'static str,
    pub help: &'static str,
    /// What follows the name.
    pub example: &'static str,
    /// Gets as many arguments as `arguments` allows.
    pub run: fn(&Session, &[&str]) -> Result,
}

/// The options that only some verbs take.
pub const VERB_OPTIONS: &[(&str, &str)] = &[
    ("vhost", "-p VHOST"),
    ("apply_to", "--apply-to KIND"),
    ("priority", "--priority N"),
    ("if_empty", "--if-empty"),
    ("if_unused", "--if-unused"),
    ("dry_run", "--dry-run"),
    ("description", "--description TEXT"),
    ("tags", "--tags TAGS"),
    ("default_queue_type", "--default-queue-type TYPE"),
    ("pre_hashed_password", "--pre-hashed-password"),
    ("global", "--global"),
    ("user", "--user USER"),
    ("limit", "--limit N"),
    ("per_connection_delay", "--per-connection-delay MS"),
    ("online", "--online"),
    ("offline", "--offline"),
    ("local", "--local"),
    ("format", "--format json"),
    ("skip_unsupported", "--skip-unsupported"),
    ("pid", "--pid PID"),
    ("idempotent", "--idempotent"),
    ("within", "--within N"),
    ("unit", "--unit UNIT"),
    ("enabled", "--enabled"),
    ("implicitly_enabled", "--implicitly-enabled"),
    ("force", "--force"),
    ("exec", "--exec COMMAND"),
    ("vhost_pattern", "--vhost-pattern REGEX"),
    ("queue_pattern", "--queue-pattern REGEX"),
    ("offset", "--offset N"),
    ("routing_key", "--routing-key KEY"),
    ("header", "--header NAME=VALUE"),
    ("minimal", "--minimal"),
];

macro_rules! verbs {
    ($($module:ident::$name:ident $arguments:literal [$($option:ident),*] $help:literal $(=> $example:literal)?,)*) => {
        pub const VERBS: &[Verb] = &[$(Verb {
            name: stringify!($name),
            arguments: $arguments,
            options: &[$(stringify!($option)),*],
            topic: stringify!($module),
            help: $help,
            example: concat!($($example)?),
            run: super::$module::$name,
        }),*];
    };
}

verbs! {
    status::status "" [unit] "Show one node: versions, alarms, memory, disk and listeners",
    status::cluster_status "" [] "Show the nodes, and which of them run",
    status::alarms "" [] "Show the alarms of all nodes",
    status::listeners "" [] "Show the node's listeners",
    status::version "" [] "Show the RabbitMQ version that this tool stands in for",
    status::server_version "" [] "Show the RabbitMQ version that the node stands in for",

    users::add_user "USER [PASSWORD]" [pre_hashed_password] "Create a user; without PASSWORD, read it from standard input" => "app < password.txt",
    users::delete_user "USER" [] "Delete a user, and close their connections" => "guest",
    users::change_password "USER [PASSWORD]" [] "Set a password; without PASSWORD, read it from standard input" => "app < password.txt",
    users::clear_password "USER" [] "Let no password log a user in" => "app",
    users::authenticate_user "USER [PASSWORD]" [] "Check a user's password" => "app < password.txt",
    users::hash_password "[PASSWORD]" [] "Print a password's hash, for a file of definitions" => "< password.txt",
    users::set_user_tags "USER [TAG...]" [] "Replace the tags: management, policymaker, monitoring, administrator" => "app monitoring",
    users::list_users "" [] "List the users and their tags",

    permissions::set_permissions "USER CONFIGURE WRITE READ" [vhost] "Grant rights, as three regular expressions" => "-p shop app '^app\\.' '.*' '.*'",
    permissions::set_permissions_globally "USER CONFIGURE WRITE READ" [] "Grant rights in every virtual host that exists" => "monitor '^$' '^$' '^$'",
    permissions::clear_permissions "USER" [vhost] "Take away a user's access to a virtual host" => "-p shop app",
    permissions::list_permissions "" [vhost] "List who may do what in a virtual host" => "-p shop",
    permissions::list_user_permissions "USER" [] "List what a user may do where" => "app",
    permissions::set_topic_permissions "USER EXCHANGE WRITE READ" [vhost] "Limit the routing keys of a topic exchange" => "app amq.topic '^{username}\\.' '.*'",
    permissions::clear_topic_permissions "USER [EXCHANGE]" [vhost] "Lift a user's limits on routing keys" => "app amq.topic",
    permissions::list_topic_permissions "" [vhost] "List a virtual host's limits on routing keys" => "-p shop",
    permissions::list_user_topic_permissions "USER" [] "List a user's limits on routing keys" => "app",

    vhosts::add_vhost "VHOST" [description, tags, default_queue_type] "Create a virtual host, in which nobody has permissions yet" => "shop --default-queue-type quorum",
    vhosts::update_vhost_metadata "VHOST" [description, tags, default_queue_type] "Change what add_vhost's options set" => "shop --description 'The web shop'",
    vhosts::set_vhost_tags "VHOST [TAG...]" [] "Replace a virtual host's tags" => "shop production",
    vhosts::delete_vhost "VHOST" [] "Delete a virtual host with all its queues and messages" => "shop",
    vhosts::list_vhosts "[COLUMN...]" [] "List the virtual hosts" => "name tracing",
    vhosts::trace_on "" [vhost] "Copy publishes and deliveries to amq.rabbitmq.trace" => "-p shop",
    vhosts::trace_off "" [vhost] "Stop tracing" => "-p shop",

    policies::set_policy "NAME PATTERN DEFINITION" [vhost, apply_to, priority, dry_run] "Set a policy, and say which queues lose mirrors by it" => r#"ha '^orders' '{"ha-mode":"exactly","ha-params":2}' --dry-run"#,
    policies::clear_policy "NAME" [vhost, dry_run] "Remove a policy" => "ha --dry-run",
    policies::list_policies "" [vhost] "List the policies",
    policies::set_operator_policy "NAME PATTERN DEFINITION" [vhost, apply_to, priority, dry_run] "Bound what policies and arguments may ask for" => r#"cap '.*' '{"max-length":1000000}'"#,
    policies::clear_operator_policy "NAME" [vhost, dry_run] "Remove an operator policy" => "cap",
    policies::list_operator_policies "" [vhost] "List the operator policies",

    parameters::set_vhost_limits "DEFINITION" [vhost] "Replace a virtual host's max-connections and max-queues" => r#"-p shop '{"max-queues":500}'"#,
    parameters::clear_vhost_limits "" [vhost] "Lift a virtual host's limits" => "-p shop",
    parameters::list_vhost_limits "" [vhost, global] "List the limits of a virtual host, or of all" => "--global",
    parameters::set_user_limits "USER DEFINITION" [] "Set a user's max-connections or max-channels" => r#"app '{"max-channels":100}'"#,
    parameters::clear_user_limits "USER LIMIT" [] "Lift one of a user's limits, or all" => "app all",
    parameters::list_user_limits "" [user, global] "List the limits of a user, or of all" => "--user app",
    parameters::set_parameter "COMPONENT NAME VALUE" [vhost] "Set a parameter of vhost-limits or operator_policy" => r#"vhost-limits limits '{"max-queues":500}'"#,
    parameters::clear_parameter "COMPONENT NAME" [vhost] "Remove a parameter" => "vhost-limits limits",
    parameters::list_parameters "" [vhost] "List a virtual host's parameters",
    parameters::set_global_parameter "NAME VALUE" [] "Keep a JSON value under a name" => r#"owner '{"team":"platform"}'"#,
    parameters::clear_global_parameter "NAME" [] "Remove a global parameter" => "owner",
    parameters::list_global_parameters "" [] "List the global parameters",
    parameters::set_cluster_name "NAME" [] "Name the cluster, for clients and dashboards" => "events-prod",

    definitions::export_definitions "FILE" [vhost, format] "Write all definitions, or with -p one virtual host's; - is standard output" => "definitions.json",
    definitions::import_definitions "[FILE]" [vhost, format, dry_run, skip_unsupported] "Check definitions whole and import them; with -p, into that virtual host" => "definitions.json --dry-run",

    queues::list_queues "[COLUMN...]" [vhost, online, offline, local] "List the queues" => "name messages leader synchronised_mirrors",
    queues::list_unresponsive_queues "[COLUMN...]" [vhost, local] "List the queues that are down",
    queues::explain_queue "QUEUE" [vhost] "Show which policy won, where the copies are, and why the queue is down" => "orders",
    queues::quorum_status "QUEUE" [vhost] "List a queue's copies, and how far each mirror is behind" => "orders",
    queues::purge_queue "QUEUE" [vhost] "Drop a queue's ready messages" => "orders",
    queues::delete_queue "QUEUE" [vhost, if_empty, if_unused] "Delete a queue and its messages" => "orders --if-empty",

    backlog::browse_queue "QUEUE [COLUMN...]" [vhost, offset, limit, routing_key, header] "Show messages, and change nothing" => "orders --offset 1000 --header region=eu",
    backlog::move_messages "QUEUE TARGET..." [vhost, offset, limit, routing_key, header] "Move messages to another queue, or spread them over several" => "orders orders.1 orders.2",
    backlog::redrive_queue "QUEUE" [vhost, offset, limit, routing_key, header] "Send dead letters back to the queues in which they died" => "orders.dead --limit 100",

    copies::sync_queue "QUEUE" [vhost] "Have a queue's new mirrors fetch its backlog, and wait for that" => "orders",
    copies::cancel_sync_queue "QUEUE" [vhost] "Undo sync_queue, where ha-sync-mode is manual" => "orders",
    copies::move_queue "QUEUE NODE" [vhost] "Have another node lead a queue, while clients go on" => "orders n3",
    copies::rebalance "[all|classic|quorum]" [vhost_pattern, queue_pattern, dry_run] "Spread leaders and mirrors evenly, and clear draining nodes" => "all --dry-run",
    copies::post_upgrade "" [] "The same as rebalance",
    copies::force_promote "QUEUE" [vhost, force] "Say what a queue that is down would lack; with --force, serve it anyway" => "orders --force",

    topology::list_exchanges "[COLUMN...]" [vhost] "List the exchanges" => "name type policy",
    topology::list_bindings "[COLUMN...]" [vhost] "List the bindings" => "-p shop",

    clients::list_connections "[COLUMN...]" [] "List the connections of all nodes" => "pid user peer_host channels",
    clients::list_channels "[COLUMN...]" [] "List the channels of all nodes" => "name messages_unacknowledged",
    clients::list_consumers "[COLUMN...]" [vhost] "List the consumers" => "-p shop",
    clients::close_connection "CONNECTION REASON" [] "Close a connection, by its pid or its name" => "'127.0.0.1:50412 -> 127.0.0.1:5672' 'stuck'",
    clients::close_all_connections "REASON" [vhost, global, limit, per_connection_delay] "Close a virtual host's connections, or with --global the node's" => "-p shop 'maintenance'",
    clients::close_all_user_connections "USER REASON" [] "Close a user's connections" => "app 'new password'",

    node::stop_app "" [] "Hand queues over and stop the node, but keep its process",
    node::start_app "" [] "Start a node that stop_app has stopped",
    node::stop "[PIDFILE]" [idempotent] "Hand queues over and end the node's process",
    node::shutdown "" [idempotent] "The same as stop",
    node::await_startup "" [] "Wait until the node serves clients" => "--timeout 120",
    node::wait "[PIDFILE]" [pid] "The same as await_startup, but give up if --pid ends" => "--pid 4711",
    node::await_online_nodes "COUNT" [] "Wait until so many nodes run" => "3",
    node::set_vm_memory_high_watermark "[absolute] LIMIT" [] "Block publishers above this much memory, until the process ends" => "absolute 2GB",
    node::set_disk_free_limit "[mem_relative] LIMIT" [] "Block publishers below this much free disk, until the process ends" => "5GB",
    node::list_feature_flags "[COLUMN...]" [] "List the feature flags of RabbitMQ that apply",
    node::enable_feature_flag "FLAG" [] "Succeed if Leveret has the feature" => "all",

    cluster::join_cluster "NODE" [] "Have a stopped node join the member at HOST, HOST:PORT or rabbit@HOST" => "rabbit@n1",
    cluster::reset "" [] "Have a stopped node leave its cluster and delete its data",
    cluster::force_reset "" [] "Delete a stopped node's data, whatever only it has",
    cluster::forget_cluster_node "NODE" [force] "Remove a node that is down, for good" => "n3",
    cluster::drain "[NODE]" [] "Close a node's clients, and move its mirrored queues away" => "n2",
    cluster::revive "[NODE]" [] "End a drain" => "n2",
    cluster::check_if_node_is_safe_to_stop "[NODE]" [] "Check that a majority and every mirrored queue would remain" => "n2",
    cluster::check_if_node_is_quorum_critical "" [] "The same, for the node that is asked",
    cluster::check_if_node_is_mirror_sync_critical "" [] "The same, but for the queues alone",
    cluster::await_online_quorum_plus_one "" [] "Wait until the node is safe to stop" => "--timeout 600",
    cluster::await_online_synchronized_mirror "" [] "Wait until every mirrored queue would remain without the node" => "--timeout 600",
    cluster::rolling_restart "" [exec] "Restart each node in turn, when that is safe" => r#"--exec 'ssh "$NODE" sudo systemctl restart leveret'"#,
    cluster::rebuild_cluster "[LOST_NODE...]" [] "After a majority is lost for good: go on without those named, or say who they are" => "n1 n2",

    diagnostics::ping "" [] "Check that the node's process answers",
    diagnostics::check_running "" [] "Check that the node serves clients",
    diagnostics::node_health_check "" [] "The same as check_running",
    diagnostics::is_running "" [] "Say whether the node serves clients",
    diagnostics::is_booting "" [] "Say whether the node has started and is not ready",
    diagnostics::check_alarms "" [] "Check that no node has an alarm",
    diagnostics::check_local_alarms "" [] "Check that this node has no alarm",
    diagnostics::check_virtual_hosts "" [] "Check that the node serves its virtual hosts",
    diagnostics::check_port_listener "PORT" [] "Check that the node listens on a port" => "5672",
    diagnostics::check_protocol_listener "PROTOCOL" [] "Check that the node listens for a protocol" => "amqp",
    diagnostics::check_port_connectivity "" [] "Connect to each of the node's listeners",
    diagnostics::check_certificate_expiration "" [within, unit] "Check that no certificate expires soon" => "--within 2 --unit weeks",

    plugins::plugins "list|enable|disable|set|is_enabled [PLUGIN...]" [enabled, implicitly_enabled, minimal, online, offline] "What rabbitmq-plugins does: enable succeeds for what is built in" => "enable rabbitmq_management",
    help::completions "SHELL" [] "Print completions for bash, zsh, fish or elvish" => "bash > /etc/bash_completion.d/leveret",
}

pub fn find(name: &str) -> Result<&'static Verb> {
    VERBS.iter().find(|verb| verb.name == name).ok_or_else(|| {
        let nearest = nearest(name, VERBS.iter().map(|verb| verb.name));
        Failure::new(failure::USAGE, format_args!("Command '{name}' not found.\nDid you mean '{nearest}'?"))
    })
}

impl Verb {
    pub fn usage(&self) -> String {
        let options = VERB_OPTIONS.iter().filter(|(option, _)| self.options.contains(option));
        let options: String = options.map(|(_, usage)| format!(" [{usage}]")).collect();
        format!("{}{options} {}", self.name, self.arguments).trim_end().to_owned()
    }

    pub fn check_count(&self, given: usize) -> Result<(), String> {
        let words = || self.arguments.split_whitespace();
        if given < words().filter(|word| !word.starts_with('[')).count() {
            Err("not enough arguments.".into())
        } else if given > words().count() && !self.arguments.contains("...") {
            Err("too many arguments.".into())
        } else {
            Ok(())
        }
    }
}
