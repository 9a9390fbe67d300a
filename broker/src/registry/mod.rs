//! This node's connections, channels and consumers. Each connection writes its figures here once a turn,
//! so a listing is current and waits for no connection.

mod listing;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use leveret_cluster::metadata::state::{Name, State};
use leveret_proto::ConsumerId;
pub use listing::*;
use tokio::sync::oneshot;

use crate::lock;

#[derive(Default)]
pub struct Registry(Mutex<Book>);

#[derive(Default)]
struct Book {
    last_serial: u64,
    open: BTreeMap<u64, Arc<Mutex<Page>>>,
    /// By vhost.
    closed: HashMap<Name, Totals>,
    of_deleted_vhosts: Totals,
}

struct Page {
    connection: ConnectionInfo,
    channels: BTreeMap<u16, ChannelPage>,
    closed_channels: Totals,
    closer: Option<oneshot::Sender<String>>,
}

#[derive(Default)]
struct ChannelPage {
    figures: ChannelFigures,
    consumers: BTreeMap<ConsumerId, ConsumerTerms>,
}

/// A connection's place in the registry, until it is dropped.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    serial: u64,
    page: Arc<Mutex<Page>>,
}

impl Registry {
    /// The receiver gets the reason if an operator closes the connection.
    pub(crate) fn enter(
        self: &Arc<Self>,
        connection: ConnectionInfo,
    ) -> (Registration, oneshot::Receiver<String>) {
        let (closer, reason) = oneshot::channel();
        let (channels, closed_channels) = Default::default();
        let page = Arc::new(Mutex::new(Page { connection, channels, closed_channels, closer: Some(closer) }));
        let mut book = lock(&self.0);
        book.last_serial += 1;
        let serial = book.last_serial;
        book.open.insert(serial, page.clone());
        (Registration { registry: self.clone(), serial, page }, reason)
    }

    /// Oldest connection first.
    fn gather<T>(&self, mut each: impl FnMut(&mut Page, &mut Vec<T>)) -> Vec<T> {
        let (pages, mut found) = (Vec::from_iter(lock(&self.0).open.values().cloned()), Vec::new());
        pages.iter().for_each(|page| each(&mut lock(page), &mut found));
        found
    }

    pub fn connections(&self) -> Vec<ConnectionInfo> {
        self.gather(|page, found| {
            found.push(ConnectionInfo { channels: page.channels.len(), ..page.connection.clone() });
        })
    }

    pub fn channels(&self) -> Vec<ChannelInfo> {
        self.gather(|page, found| {
            let ConnectionInfo { name, node, user, vhost, peer_host, peer_port, .. } = &page.connection;
            let details =
                ConnectionDetails { name: name.clone(), peer_host: *peer_host, peer_port: *peer_port };
            found.extend(page.channels.iter().map(|(&number, channel)| ChannelInfo {
                name: page.channel_name(number),
                number,
                node: node.clone(),
                user: user.clone(),
                vhost: vhost.clone(),
                connection_details: details.clone(),
                consumer_count: channel.consumers.len(),
                figures: channel.figures,
            }));
        })
    }

    pub fn consumers(&self) -> Vec<ConsumerInfo> {
        self.gather(|page, found| {
            let connection = &page.connection;
            for (&number, channel) in &page.channels {
                found.extend(channel.consumers.values().map(|terms| ConsumerInfo {
                    channel_details: ChannelDetails {
                        name: page.channel_name(number),
                        number,
                        node: connection.node.clone(),
                        user: connection.user.clone(),
                        connection_name: connection.name.clone(),
                        peer_host: connection.peer_host,
                        peer_port: connection.peer_port,
                    },
                    terms: terms.clone(),
                }));
            }
        })
    }

    /// Sends `connection.close` with 320 and the reason to the chosen connections. Returns how many those are.
    pub fn close(&self, reason: &str, chosen: impl Fn(&ConnectionInfo) -> bool) -> usize {
        let closed = self.gather(|page, found| {
            if chosen(&page.connection) {
                found.push(page.closer.take().map(|closer| closer.send(reason.to_owned())));
            }
        });
        closed.len()
    }

    pub fn totals_by_vhost(&self) -> HashMap<Name, Totals> {
        lock(&self.0).by_vhost()
    }

    /// Since the node started.
    pub fn totals(&self) -> Totals {
        let book = lock(&self.0);
        let mut sum = book.of_deleted_vhosts;
        book.by_vhost().into_values().for_each(|totals| sum += totals);
        sum
    }

    pub(crate) fn forget_deleted_vhosts(&self, state: &State) {
        let book = &mut *lock(&self.0);
        for (_, totals) in book.closed.extract_if(|vhost, _| !state.vhosts.contains_key(vhost)) {
            book.of_deleted_vhosts += totals;
        }
    }
}

impl Book {
    fn by_vhost(&self) -> HashMap<Name, Totals> {
        let mut sums = self.closed.clone();
        for page in self.open.values().map(|page| lock(page)) {
            *sums.entry(page.connection.vhost.clone()).or_default() += page.totals();
        }
        sums
    }
}

impl Page {
    fn channel_name(&self, number: u16) -> String {
        format!("{} ({number})", self.connection.name)
    }

    fn totals(&self) -> Totals {
        let Traffic { recv_oct, send_oct, .. } = self.connection.traffic;
        let mut totals = Totals { connections: 1, recv_oct, send_oct, ..self.closed_channels };
        for channel in self.channels.values() {
            totals.channels += 1;
            totals.consumers += channel.consumers.len() as u64;
            totals.publishers += u64::from(channel.figures.message_stats.publish > 0);
            totals.messages += channel.figures.message_stats;
        }
        totals
    }
}

impl Registration {
    pub fn name(&self) -> String {
        lock(&self.page).connection.name.clone()
    }

    pub fn set_traffic(&self, traffic: Traffic) {
        lock(&self.page).connection.traffic = traffic;
    }

    pub fn set_channel(&self, number: u16, figures: ChannelFigures) {
        lock(&self.page).channels.entry(number).or_default().figures = figures;
    }

    pub fn remove_channel(&self, number: u16, messages: MessageCounts) {
        let mut page = lock(&self.page);
        page.channels.remove(&number);
        page.closed_channels += Totals { channels_closed: 1, messages, ..Totals::default() };
    }

    pub fn add_consumer(&self, channel: u16, consumer: ConsumerId, terms: ConsumerTerms) {
        lock(&self.page).channels.entry(channel).or_default().consumers.insert(consumer, terms);
    }

    pub fn remove_consumer(&self, channel: u16, consumer: ConsumerId) {
        if let Some(channel) = lock(&self.page).channels.get_mut(&channel) {
            channel.consumers.remove(&consumer);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut book = lock(&self.registry.0);
        book.open.remove(&self.serial);
        let page = lock(&self.page);
        let last = page.totals();
        *book.closed.entry(page.connection.vhost.clone()).or_default() += Totals {
            connections: 0,
            channels: 0,
            consumers: 0,
            publishers: 0,
            connections_closed: 1,
            channels_closed: last.channels_opened(),
            ..last
        };
    }
}
