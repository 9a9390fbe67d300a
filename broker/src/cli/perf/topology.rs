//! The queues, exchange and policy of one run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use leveret_proto::amqp::{Method, Table};

use super::workload::{Mode, Part, Routing, Shape};
use super::{Options, QueueType};
use crate::cli::client::Connection;
use crate::cli::interrupt;
use crate::cli::management::Management;

const MIRRORED_PATTERN: &str = r"^perf-mirrored\.";

pub struct Topology<'a> {
    options: &'a Options,
    pub shape: Shape,
    /// Unique to the run, so that it neither reads nor deletes anyone else's messages.
    name: String,
    /// The queues that may exist, and so have to be deleted.
    attempted: Cell<usize>,
}

impl<'a> Topology<'a> {
    pub fn new(options: &'a Options, shape: Shape) -> Self {
        let prefix = if shape.mirrored { "perf-mirrored" } else { "perf" };
        Self {
            options,
            shape,
            name: format!("{prefix}.{:06x}", rand::random::<u32>() >> 8),
            attempted: Cell::new(0),
        }
    }

    pub fn queue(&self, index: usize) -> String {
        format!("{}.{index}", self.name)
    }

    /// Empty for the default exchange.
    pub fn exchange(&self) -> &str {
        if self.shape.routing == Routing::Direct && self.shape.mode != Mode::Declare {
            ""
        } else {
            &self.name
        }
    }

    pub fn routing_key(&self, queue: usize) -> String {
        match self.shape.routing {
            Routing::Direct => self.queue(queue),
            Routing::Fanout => String::new(),
            Routing::Topic => format!("shop.{queue}.order.created"),
        }
    }

    fn binding_key(&self, queue: usize) -> String {
        match self.shape.routing {
            Routing::Topic if queue.is_multiple_of(2) => format!("shop.{queue}.#"),
            Routing::Topic => format!("*.{queue}.*.created"),
            _ => self.routing_key(queue),
        }
    }

    fn node(&self, part: Part, index: usize) -> usize {
        self.shape.placement.node(part, index, self.options.urls.len())
    }

    pub fn connect(&self, part: Part, index: usize) -> Result<Connection> {
        Connection::open(&self.options.urls[self.node(part, index)])
    }

    fn needs_policy(&self) -> bool {
        self.shape.mirrored && self.options.queue_type == QueueType::Classic
    }

    fn management(&self) -> Option<Management> {
        let mut endpoint = self.options.management_url.clone().filter(|_| self.needs_policy())?;
        endpoint.login = endpoint.login.or_else(|| self.options.urls[0].login.clone());
        Some(Management::new(&endpoint))
    }

    pub fn set_policy(&self) -> Result<()> {
        if let Some(management) = self.management() {
            management.keep_two_copies(self.options.urls[0].vhost(), "perf-mirrored", MIRRORED_PATTERN)?;
        } else if self.needs_policy() {
            eprintln!(
                "warning: without --management-url, queues are mirrored only if a policy of yours matches \
                 {MIRRORED_PATTERN}, and that is not checked"
            );
        }
        Ok(())
    }

    fn arguments(&self) -> Table {
        let mut arguments = Table::new();
        if self.options.queue_type == QueueType::Quorum {
            arguments.set("x-queue-type", "quorum");
        }
        if self.shape.priorities > 0 {
            arguments.set("x-max-priority", i32::from(self.shape.priorities));
        }
        if self.shape.groups > 0 {
            arguments.set("x-group-header", super::clients::GROUP_HEADER);
        }
        if self.shape.deduplicate {
            arguments.set("x-message-deduplication", true);
        }
        self.options
            .queue_arguments
            .iter()
            .fold(arguments, |table, (key, value)| table.with(key, value.clone()))
    }

    /// Creates everything, and tells how long the queues and bindings took.
    pub fn declare(&self) -> Result<Duration> {
        let mut nodes = self.options.urls.iter().map(Connection::open).collect::<Result<Vec<_>>>()?;
        let exchange = self.exchange().as_bytes();
        if !exchange.is_empty() {
            nodes[0].call(&Method::ExchangeDeclare {
                exchange,
                kind: match self.shape.routing {
                    Routing::Direct => b"direct",
                    Routing::Fanout => b"fanout",
                    Routing::Topic => b"topic",
                },
                passive: false,
                durable: true,
                auto_delete: false,
                internal: false,
                no_wait: false,
                arguments: Table::new(),
            })?;
        }
        let start = Instant::now();
        for index in 0..self.shape.queues {
            self.attempted.set(index + 1);
            interrupt::check()?;
            let (node, queue) = (&mut nodes[self.node(Part::Queue, index)], self.queue(index));
            node.declare_queue(&queue, self.arguments())?;
            if !exchange.is_empty() {
                node.call(&Method::QueueBind {
                    queue: queue.as_bytes(),
                    exchange,
                    routing_key: self.binding_key(index).as_bytes(),
                    no_wait: false,
                    arguments: Table::new(),
                })?;
            }
        }
        let elapsed = start.elapsed();
        nodes.into_iter().try_for_each(Connection::close)?;
        Ok(elapsed)
    }

    pub fn await_mirrors(&self) -> Result<()> {
        let Some(management) = self.management() else { return Ok(()) };
        for queue in (0..self.shape.queues).map(|index| self.queue(index)) {
            let copies = || Ok(management.mirrored_copies(self.options.urls[0].vhost(), &queue));
            interrupt::wait_for("a mirror", self.options.timeout, copies)?;
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        if self.attempted.get() == 0 {
            return Ok(());
        }
        let mut node = self.connect(Part::Queue, 0)?;
        for queue in (0..self.attempted.get()).map(|index| self.queue(index)) {
            let queue = queue.as_bytes();
            node.call(&Method::QueueDelete { queue, if_unused: false, if_empty: false, no_wait: false })?;
        }
        let exchange = self.exchange().as_bytes();
        if !exchange.is_empty() {
            node.call(&Method::ExchangeDelete { exchange, if_unused: false, no_wait: false })?;
        }
        node.close()
    }
}
