//! The keys of `rabbitmq.conf` that Leveret has nothing for. A `*` stands for the rest of a key.

/// They tune the Erlang machine, Mnesia or RabbitMQ's own stores and processes.
pub(super) const ERLANG_ONLY: &str = "
    background_gc_enabled background_gc_target_interval classic_queue.default_version cluster_keepalive_interval
    cluster_formation.discovery_retry_interval cluster_formation.discovery_retry_limit
    cluster_formation.internal_lock_retries cluster_formation.lock_retry_limit cluster_formation.lock_retry_timeout
    cluster_formation.node_type cluster_formation.randomized_startup_delay_range.*
    cluster_formation.target_cluster_size_hint collect_statistics collect_statistics_interval
    default_worker_pool_size delegate_count deprecated_features.permit.* distribution.listener.port_range.max
    erlang.K hipe_compile management.db_cache_multiplier memory_monitor_interval message_store_shutdown_timeout
    metadata_store.* mirroring_sync_batch_size mnesia_table_loading_retry_limit mnesia_table_loading_retry_timeout
    net_ticktime num_acceptors.ssl num_acceptors.tcp queue_index_embed_msgs_below quorum_queue.compute_checksums
    raft.* socket_writer.gc_threshold ssl_options.bypass_pem_cache ssl_options.log_alert ssl_options.log_level
    sysmon_handler.* tcp_listen_options.buffer tcp_listen_options.delay_send tcp_listen_options.exit_on_close
    tcp_listen_options.high_msgq_watermark tcp_listen_options.high_watermark tcp_listen_options.low_msgq_watermark
    tcp_listen_options.low_watermark vhost_restart_strategy vm_memory_calculation_strategy
    vm_memory_high_watermark_paging_ratio";

/// Leveret has one way of its own for these, and that opens nothing which the key would have closed.
pub(super) const WITHOUT_EFFECT: &str = "
    cluster_partition_handling cluster_partition_handling.pause_if_all_down.* definitions.hashing.algorithm
    definitions.skip_if_unchanged initial_frame_max log.channel.* log.connection.* log.console
    log.console.color_esc_seqs.* log.console.formatter.* log.console.stdio log.console.use_colors
    log.default.rotation.* log.dir log.exchange log.exchange.* log.federation.* log.file log.file.formatter
    log.file.formatter.* log.file.level log.file.rotation.* log.journald log.journald.* log.mirroring.* log.queue.*
    log.ra.* log.syslog log.syslog.* log.upgrade.* management.cors.allow_origins management.cors.allow_origins.*
    management.cors.max_age management.disable_stats management.enable_queue_totals management.http_log_dir
    management.listener.server.* management.rates_mode management.sample_retention_policies.*
    management.ssl.backlog management.ssl.compress management.ssl.idle_timeout management.ssl.inactivity_timeout
    management.ssl.max_keepalive management.ssl.request_timeout management.ssl.shutdown_timeout
    management.tcp.compress management.tcp.idle_timeout management.tcp.inactivity_timeout
    management.tcp.max_keepalive management.tcp.request_timeout management.tcp.shutdown_timeout management_agent.*
    mirroring_sync_max_throughput motd_file product.name product.version prometheus.return_per_object_metrics
    prometheus.tcp.compress prometheus.tcp.idle_timeout prometheus.tcp.inactivity_timeout
    prometheus.tcp.max_keepalive prometheus.tcp.request_timeout prometheus.tcp.shutdown_timeout
    quorum_queue.continuous_membership_reconciliation.*
    reverse_dns_lookups ssl_options.dh ssl_options.dhfile tcp_listen_options.backlog tcp_listen_options.dontroute
    tcp_listen_options.keepalive tcp_listen_options.linger.on tcp_listen_options.linger.timeout
    tcp_listen_options.nodelay tcp_listen_options.priority tcp_listen_options.recbuf
    tcp_listen_options.send_timeout tcp_listen_options.send_timeout_close tcp_listen_options.sndbuf
    tcp_listen_options.tos";

/// Keys, the values that ask for nothing but what Leveret does anyway, and why any other stops the start.
pub(super) const LACKING: &[(&str, &[&str], &str)] = &[
    (
        "auth_backends.* auth_cache.* auth_http.* auth_ldap.* auth_oauth2.*",
        &["internal", "rabbit_auth_backend_internal"],
        "Leveret knows only its own users: it has no LDAP, HTTP or OAuth backend",
    ),
    ("management.oauth_*", &[], "Leveret has no OAuth"),
    ("credential_validator.*", &[], "Leveret does not check the strength of passwords"),
    (
        "password_hashing_module",
        &["rabbit_password_hashing_sha256"],
        "Leveret hashes new passwords with SHA-256",
    ),
    (
        "default_permissions.configure default_permissions.read default_permissions.write",
        &[".*"],
        "the default user has every right; to start with other users, set load_definitions",
    ),
    (
        "default_users.* default_limits.* default_policies.*",
        &[],
        "Leveret gives a new vhost no users, limits or policies; put them in load_definitions",
    ),
    ("default_queue_type", &["classic"], "Leveret takes the default type from the vhost alone"),
    (
        "cluster_queue_limit vhost_max runtime_parameters.limits.* management.http.max_body_size",
        &["infinity"],
        "Leveret cannot set this limit",
    ),
    ("ssl_options.crl_check", &["false"], "Leveret does not check revocation lists"),
    (
        "ssl_options.password management.ssl.password",
        &[],
        "Leveret reads no encrypted keys; decrypt the key with `openssl pkey`",
    ),
    (
        "ssl_options.cert ssl_options.cacerts.* ssl_options.key.* ssl_options.psk_identity",
        &[],
        "Leveret reads certificates and keys from PEM files only",
    ),
    ("ssl_allow_poodle_attack", &["false"], "Leveret offers TLS 1.2 and 1.3 only"),
    (
        "management.listener.ssl management.listener.ssl_opts.*",
        &["false"],
        "write this with the keys under management.ssl",
    ),
    ("prometheus.ssl.*", &[], "the port for metrics has no TLS; /metrics is on management.ssl.port too"),
    (
        "prometheus.authentication.enabled management.disable_basic_auth management.restrictions.*
         management.login_session_timeout management.csp.policy management.hsts.policy management.headers.*",
        &["false"],
        "Leveret lacks this restriction on HTTP",
    ),
    ("management.path_prefix", &[], "Leveret serves HTTP under / only"),
    ("prometheus.path", &["/metrics"], "Leveret serves metrics at /metrics only"),
    (
        "definitions.import_backend definitions.https.url definitions.tls.*",
        &["local_filesystem"],
        "Leveret loads definitions from local files only",
    ),
    (
        "cluster_formation.aws.* cluster_formation.consul.* cluster_formation.dns.* cluster_formation.etcd.*
         cluster_formation.k8s.* cluster_formation.node_cleanup.*",
        &[],
        "Leveret finds its peers from a list only; set cluster.peers",
    ),
    ("message_interceptors.*", &[], "Leveret adds no time stamps or headers to messages"),
    (
        "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration",
        &["false"],
        "Leveret compares the type when a queue is declared again",
    ),
    ("amqp1_0.* mqtt.* stomp.* stream.* web_mqtt.* web_stomp.*", &[], "Leveret speaks only AMQP 0-9-1"),
];
