use super::*;

fn load(layers: &[&str]) -> Result<Settings> {
    let layers: Result<Vec<_>> = layers.iter().map(|text| file::parse("node.conf", text)).collect();
    Settings::from_layers(layers?)
}

fn error(text: &str) -> String {
    format!("{:#}", load(&[text]).err().unwrap())
}

#[test]
fn comments_quotes_and_windows_text_are_read() {
    let text = "\u{feff}# first\r\n\r\ndefault_pass = ' a#b=c' # why\r\ndefault_user=o'neil#who\r\n";
    let settings = load(&[text]).unwrap();
    assert_eq!((&*settings.default_password, &*settings.default_user), (" a#b=c", "o'neil"));
}

#[test]
fn port_alone_keeps_the_host() {
    let text = "management.tcp.ip = ::1\nmanagement.tcp.port = 80\nlisteners.tcp.default = 81";
    let settings = load(&[text]).unwrap();
    assert_eq!(
        [settings.http, settings.amqp["default"]].map(|at| settings.address(&at).to_string()),
        ["[::1]:80", "127.0.0.1:81"]
    );
}

#[test]
fn later_layer_replaces_peers_and_the_source_of_the_secret() {
    let first = "cluster.peers = a:1, b:2\ncluster.secret_file = missing";
    let settings = load(&[first, "cluster.peers = c:3\ncluster.secret = text"]).unwrap();
    assert_eq!(settings.peers, ["c:3"]);
    assert_eq!(settings.secret.unwrap().read().unwrap(), "text");
}

#[test]
fn mistakes_are_named_with_their_line() {
    assert_eq!(
        error("\ndefualt_user = me"),
        "node.conf:2: there is no setting 'defualt_user'; the nearest is 'default_user'"
    );
    assert_eq!(error("cluster.peers = a:1,b"), "node.conf:1: cluster.peers: 'b' is not HOST:PORT");
    assert_eq!(error("default_pass = 'open"), "node.conf:1: the closing quote is missing");
    assert_eq!(error("default_pass # = x"), "node.conf:1: expected key = value");
    assert!(error("cluster.secret = a\ncluster.secret_file = b").contains("keep one"));
}

#[test]
fn line_end_is_no_part_of_a_secret() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "secret \r\n").unwrap();
    assert_eq!(Secret::File(file.path().into()).read().unwrap(), "secret ");
}

#[test]
fn setting_that_would_protect_and_is_lacking_stops_the_start() {
    for line in [
        "auth_backends.1 = ldap",
        "auth_mechanisms.1 = RABBIT-CR-DEMO",
        "ssl_options.crl_check = peer",
        "ssl_options.password = hidden",
        "ssl_options.versions.1 = tlsv1",
        "credential_validator.min_length = 30",
        "default_permissions.write = ^$",
        "default_user_tags.management = true",
        "management.disable_basic_auth = true",
        "prometheus.authentication.enabled = true",
        "cluster_formation.peer_discovery_backend = k8s",
    ] {
        let (error, key) = (error(line), line.split(['.', ' ']).next().unwrap());
        assert!(error.contains(key) && !error.contains("hidden") && !error.contains("nearest"), "{error}");
    }
    load(&["auth_backends.1 = internal\ndefault_permissions.write = .*\nssl_options.crl_check = false"])
        .unwrap();
    assert!(error("ssl_option.verify = verify_peer").ends_with("the nearest is 'ssl_options.verify'"));
    assert!(error("loopback_user.app = true").ends_with("the nearest is 'loopback_users.app'"));
}

#[test]
fn sizes_have_rabbitmq_units() {
    let sizes = ["7", "2kB", "2k", "5GB", "1 GiB", "3Mi"].map(|size| parse_bytes(size).unwrap());
    assert_eq!(sizes, [7, 2000, 2048, 5_000_000_000, 1 << 30, 3 << 20]);
    for size in ["", "GB", "1.5GB", "-1", "1,000", "99999999999PB"] {
        assert!(parse_bytes(size).is_err(), "{size}");
    }
}

#[test]
fn list_of_node_names_gives_the_name_the_peers_and_open_listeners() {
    let text = "cluster_formation.classic_config.nodes.10 = rabbit@192.0.2.3:9
        cluster_formation.classic_config.nodes.1 = rabbit@192.0.2.1
        cluster_formation.classic_config.nodes.2 = rabbit@mq-2.example
        listeners.tcp.a = 5000\nlisteners.tcp.b = ::1:5001";
    let mut settings = load(&[text]).unwrap();
    settings.follow_members("MQ-2").unwrap();
    assert_eq!(settings.node_name.as_deref(), Some("rabbit@mq-2.example"));
    assert_eq!(settings.peers, ["192.0.2.1:25672", "mq-2.example:25672", "192.0.2.3:9"]);
    let listeners = settings.amqp.values().chain([&settings.cluster, &settings.http]);
    let addresses: Vec<_> = listeners.map(|at| settings.address(at).to_string()).collect();
    assert_eq!(addresses, ["0.0.0.0:5000", "[::1]:5001", "0.0.0.0:25672", "127.0.0.1:15672"]);
    let stranger = load(&[text]).unwrap().follow_members("laptop").unwrap_err();
    assert!(stranger.to_string().contains("no node on this host, 'laptop'"));
}

#[test]
fn reference_has_every_key_and_flag() {
    let reference = include_str!("../../../docs/settings.md");
    for key in file::effective_keys() {
        let short = ["ssl_options.", "management.ssl."].iter().find_map(|prefix| key.strip_prefix(prefix));
        assert!(
            [Some(&*key), short].iter().flatten().any(|key| reference.contains(&format!("`{key}"))
                || reference.contains(&format!("`{}", key.replace(".default", ".*")))),
            "{key}"
        );
    }
    for setting in SETTINGS.iter().filter(|setting| setting.has_flag()) {
        assert!(reference.contains(&format!("`--{}", setting.name)), "{}", setting.name);
    }
}
