use std::collections::HashMap;
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use leveret_cluster::metadata::state::{Changes, Command, State};
use leveret_cluster::metadata::{Config, DataFolder, Metadata, Observer, StartError, start_thread};
use leveret_cluster::transport::{LinkHandler, LinkSender};
use leveret_proto::NodeId;
use leveret_proto::queue::Batch;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::proxy::Proxy;

pub const SECRET: &str = "a secret of thirty-two characters or more";
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn throughout(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    eventually("the period ends", || {
        assert!(condition(), "after {:?} it is no longer true that {what}", start.elapsed());
        start.elapsed() > period
    });
}

/// The log is shared by all tests.
pub fn logged(text: &str) -> bool {
    String::from_utf8_lossy(&LOG.lock().unwrap()).contains(text)
}

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        eprint!("{}", String::from_utf8_lossy(bytes));
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Below the range of ephemeral ports, so that no outgoing connection takes a stopped node's port. The
/// UDP port of the same number is held as a claim against other tests.
pub fn free_address() -> String {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |address: &String| {
        let claimed = UdpSocket::bind(address).map(|claim| CLAIMS.lock().unwrap().push(claim));
        claimed.is_ok() && TcpListener::bind(address).is_ok()
    };
    (22000..23000).map(|port| format!("127.0.0.1:{port}")).find(claim).unwrap()
}

pub fn add_vhost(name: &str) -> Command {
    Command::AddVhost { name: name.into() }
}

/// What a node's observer and link handler were told.
#[derive(Default)]
pub struct Seen {
    pub states: Vec<(Instant, Arc<State>)>,
    pub links: HashMap<NodeId, LinkSender>,
    pub link_downs: usize,
    pub batches: Vec<Batch>,
    /// Calls that came out of order.
    faults: Vec<&'static str>,
}

#[derive(Default)]
struct Recorder(Mutex<Seen>);

impl Observer for Recorder {
    fn applied(&self, state: &Arc<State>, changes: &Changes) {
        let mut seen = self.0.lock().unwrap();
        if seen.states.is_empty() && !changes.everything {
            seen.faults.push("the first state came as a partial change");
        }
        seen.states.push((Instant::now(), state.clone()));
    }
}

impl LinkHandler for Recorder {
    fn up(&self, peer: NodeId, sender: LinkSender) {
        let mut seen = self.0.lock().unwrap();
        if seen.links.insert(peer, sender).is_some() || seen.states.is_empty() {
            seen.faults.push("up came too early");
        }
    }

    fn receive(&self, peer: NodeId, batch: Batch) {
        let mut seen = self.0.lock().unwrap();
        if !seen.links.contains_key(&peer) {
            seen.faults.push("a batch came without a link");
        }
        seen.batches.push(batch);
    }

    fn down(&self, peer: NodeId) {
        let mut seen = self.0.lock().unwrap();
        seen.link_downs += 1;
        if seen.links.remove(&peer).is_none() {
            seen.faults.push("down came without up");
        }
    }
}

/// How a node is started.
#[derive(Clone)]
pub struct Plan {
    pub name: String,
    pub address: String,
    pub peers: Vec<String>,
    pub secret: Option<String>,
    pub folder: PathBuf,
    pub dial_overrides: HashMap<String, String>,
}

pub struct Node {
    pub id: NodeId,
    pub metadata: Metadata,
    pub runtime: Runtime,
    thread: Runtime,
    recorder: Arc<Recorder>,
}

impl Plan {
    pub fn start(&self) -> Node {
        Node::start(self.config()).unwrap()
    }

    pub fn config(&self) -> Config {
        Config {
            node_name: self.name.clone(),
            traits: Default::default(),
            folder: once_free("the data folder is free", || DataFolder::open(&self.folder).ok()),
            listener: once_free("the port is free", || TcpListener::bind(&self.address).ok()),
            advertise: self.address.clone(),
            peers: self.peers.clone(),
            secret: self.secret.clone(),
            found: Command::Found { user: "guest".into(), password_hash: String::new(), vhost: "/".into() },
            dial_overrides: self.dial_overrides.clone(),
        }
    }
}

/// A killed node's log writer outlives its runtime by a moment.
fn once_free<T>(what: &str, mut take: impl FnMut() -> Option<T>) -> T {
    let mut taken = None;
    eventually(what, || {
        taken = take();
        taken.is_some()
    });
    taken.unwrap()
}

impl Node {
    pub fn start(config: Config) -> Result<Self, StartError> {
        let id = config.folder.node();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (thread, recorder) = (start_thread(|| ()).unwrap(), Arc::new(Recorder::default()));
        let metadata =
            runtime.block_on(Metadata::start(config, thread.handle(), recorder.clone(), recorder.clone()))?;
        Ok(Self { id, metadata, runtime, thread, recorder })
    }

    #[track_caller]
    pub fn add_vhost(&self, name: &str) {
        self.runtime.block_on(self.metadata.change(add_vhost(name))).unwrap();
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        self.metadata.state().vhosts.contains_key(name)
    }

    pub fn sees_up(&self, node: NodeId) -> bool {
        self.metadata.state().members.get(&node).is_some_and(|member| member.up)
    }

    pub fn ever_saw_down(&self, node: NodeId) -> bool {
        self.seen().states.iter().any(|(_, state)| state.members.get(&node).is_some_and(|member| !member.up))
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.recorder.0.lock().unwrap()
    }

    pub fn voters(&self) -> Vec<NodeId> {
        self.metadata
            .status()
            .members
            .iter()
            .filter(|member| member.voter)
            .map(|member| member.node)
            .collect()
    }

    /// The node thaws when the result is dropped.
    pub fn freeze(&self) -> impl Sized + use<> {
        (block(&self.thread), block(&self.runtime))
    }
}

/// Holds the runtime's one worker until the result is dropped.
pub fn block(runtime: &Runtime) -> impl Sized + use<> {
    let (thaw, thawed) = std::sync::mpsc::channel::<()>();
    let (freezing, frozen) = std::sync::mpsc::channel();
    runtime.spawn(async move { (freezing.send(()), thawed.recv()) });
    frozen.recv().unwrap();
    thaw
}

pub struct Cluster {
    nodes: Vec<Option<Node>>,
    pub plans: Vec<Plan>,
    proxies: Vec<((usize, usize), Proxy)>,
    root: TempDir,
}

impl Cluster {
    /// The first node has the first address, so it is the founder.
    pub fn plan(size: usize) -> Self {
        static LOGGING: Once = Once::new();
        LOGGING.call_once(|| {
            let filter = std::env::var("RUST_LOG").unwrap_or("leveret=info".to_owned());
            tracing_subscriber::fmt()
                .with_env_filter(filter)
                .with_ansi(false)
                .with_writer(|| LogWriter)
                .init();
        });
        let root = tempfile::tempdir().unwrap();
        let mut cluster = Self { nodes: Vec::new(), plans: Vec::new(), proxies: Vec::new(), root };
        let mut peers: Vec<_> = (0..size).map(|_| free_address()).collect();
        peers.sort();
        for address in &peers {
            cluster.add(address.clone(), peers.clone());
        }
        cluster
    }

    pub fn running(size: usize) -> Self {
        Self::plan(size).start_all()
    }

    /// Three nodes with a proxy on every path.
    pub fn proxied() -> Self {
        let mut cluster = Self::plan(3);
        for (from, to) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            let target = cluster.plans[to].address.clone();
            let proxy = Proxy::to(target.clone());
            cluster.plans[from].dial_overrides.insert(target, proxy.address.clone());
            cluster.proxies.push(((from, to), proxy));
        }
        cluster.start_all()
    }

    pub fn add(&mut self, address: String, peers: Vec<String>) -> usize {
        let name = format!("n{}", self.plans.len());
        let folder = self.root.path().join(&name);
        let secret = Some(SECRET.to_owned());
        self.plans.push(Plan { name, address, peers, secret, folder, dial_overrides: HashMap::new() });
        self.nodes.push(None);
        self.nodes.len() - 1
    }

    pub fn start(&mut self, index: usize) {
        self.nodes[index] = Some(self.plans[index].start());
    }

    #[track_caller]
    pub fn start_all(mut self) -> Self {
        (0..self.plans.len()).for_each(|index| self.start(index));
        self.settle();
        self
    }

    pub fn kill(&mut self, index: usize) {
        let Node { runtime, recorder, .. } = self.nodes[index].take().unwrap();
        drop(runtime);
        assert_eq!(recorder.0.lock().unwrap().faults, [""; 0]);
    }

    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        self.plans[index].folder.as_mut_os_string().push("-wiped");
    }

    pub fn live(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flatten()
    }

    /// Waits until the running nodes all route, agree on a leader and are linked to each other.
    #[track_caller]
    pub fn settle(&self) {
        eventually("the cluster has settled", || {
            let leader = self.live().next().unwrap().metadata.status().leader;
            self.live().any(|node| Some(node.id) == leader)
                && self.live().all(|node| {
                    let linked =
                        |other: &Node| other.id == node.id || node.seen().links.contains_key(&other.id);
                    node.metadata.has_lease()
                        && node.metadata.status().leader == leader
                        && self.live().all(|other| node.sees_up(other.id) && linked(other))
                })
        });
    }

    /// The leader of three, and the two others.
    pub fn roles(&self) -> [usize; 3] {
        let leader = self.live().next().unwrap().metadata.status().leader;
        let index = self.nodes.iter().position(|node| node.as_ref().map(|node| node.id) == leader).unwrap();
        [index, (index + 1) % 3, (index + 2) % 3]
    }

    pub fn proxies_of(&self, index: usize) -> impl Iterator<Item = &Proxy> {
        self.proxies
            .iter()
            .filter(move |((from, to), _)| [from, to].contains(&&index))
            .map(|(_, proxy)| proxy)
    }
}

impl std::ops::Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        self.nodes[index].as_ref().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for index in 0..self.nodes.len() {
            if self.nodes[index].is_some() && !std::thread::panicking() {
                self.kill(index);
            }
        }
    }
}
