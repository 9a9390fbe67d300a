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
