//! The methods that declare, bind, purge and delete. Each is checked and then awaited apart from its channel.

mod exchanges;
mod queues;

use futures::{FutureExt, future::BoxFuture};
use leveret_cluster::metadata::{
    Error,
    state::{Command, Destination, ExchangeKind, ExchangeSpec, QueueSpec, Refusal},
};
use leveret_proto::{
    amqp::{Method, Table, Value},
    queue::Close,
};

use super::{
    errors::{Resource, Result, refusal, text},
    generated_name,
    session::Session,
    visitor::Visitor,
};
use crate::{auth::Right, quota::Seat};

pub enum Outcome {
    /// The channel is within its user's limit.
    Admitted(Seat),
    /// `None` for no-wait.
    Reply(Option<Method<'static>>),
    Declared {
        name: String,
        message_count: u32,
        consumer_count: u32,
        no_wait: bool,
    },
}

/// As in RabbitMQ, line breaks are dropped from names.
fn name(bytes: &[u8]) -> Result<String> {
    Ok(text(bytes)?.replace(['\r', '\n'], ""))
}

/// An empty name stands for the channel's last declared queue.
pub fn queue_name(bytes: &[u8], last: &str) -> Result<String> {
    match (bytes, last) {
        ([], "") => Err(refusal!(NotFound, "no previously declared queue")),
        ([], last) => Ok(last.to_owned()),
        _ => name(bytes),
    }
}

type Operation = BoxFuture<'static, Result<Outcome>>;

fn replying(
    no_wait: bool,
    work: impl Future<Output = Result<Method<'static>>> + Send + 'static,
) -> Operation {
    work.map(move |reply| Ok(Outcome::Reply(Some(reply?).filter(|_| !no_wait)))).boxed()
}

pub fn start(method: Method<'_>, last_queue: &str, session: &mut Session) -> Result<Operation> {
    let visitor = session.visitor.clone();
    let queue_link = |queue: &[u8], exchange, key: &[u8], arguments| -> Result<_> {
        let key = if queue.is_empty() && key.is_empty() { last_queue } else { text(key)? }.into();
        Ok(exchanges::Link {
            source: name(exchange)?,
            target: queue_name(queue, last_queue)?,
            to_queue: true,
            key,
            arguments,
        })
    };
    let exchange_link = |destination, source, key, arguments| -> Result<_> {
        Ok(exchanges::Link {
            source: name(source)?,
            target: name(destination)?,
            to_queue: false,
            key: text(key)?.into(),
            arguments,
        })
    };
    Ok(match method {
        Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
            replying(no_wait, exchanges::find(visitor, name(exchange)?))
        }
        Method::ExchangeDeclare {
            exchange,
            kind,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
            ..
        } => {
            let kind = text(kind)?;
            let known = ExchangeKind::ALL.into_iter().find(|known| known.name() == kind);
            let kind = known.ok_or_else(|| refusal!(PreconditionFailed, "unknown exchange type '{kind}'"))?;
            let spec = ExchangeSpec { kind, durable, auto_delete, internal, arguments };
            replying(no_wait, exchanges::declare(visitor, name(exchange)?, spec))
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait } => {
            replying(no_wait, exchanges::delete(visitor, name(exchange)?, if_unused))
        }
        Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => replying(
            no_wait,
            exchange_link(destination, source, routing_key, arguments)?.bind(visitor, Method::ExchangeBindOk),
        ),
        Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => replying(
            no_wait,
            exchange_link(destination, source, routing_key, arguments)?
                .unbind(visitor, Method::ExchangeUnbindOk),
        ),
        Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => replying(
            no_wait,
            queue_link(queue, exchange, routing_key, arguments)?.bind(visitor, Method::QueueBindOk),
        ),
        Method::QueueUnbind { queue, exchange, routing_key, arguments } => replying(
            false,
            queue_link(queue, exchange, routing_key, arguments)?.unbind(visitor, Method::QueueUnbindOk),
        ),
        Method::QueueDeclare { queue, passive: true, no_wait, .. } => {
            queues::find(visitor, name(queue)?, no_wait).boxed()
        }
        Method::QueueDeclare { queue, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
            let named = name(queue)?;
            let (generated, owner) = (named.is_empty(), exclusive.then_some(visitor.owner));
            let name = if generated { generated_name("amq.gen-") } else { named };
            if exclusive {
                session.note_exclusive_queue(name.as_str().into());
            }
            let mut visitor = visitor;
            if session.shared.settings.rules.balances_leaders && !queues::names_locator(&arguments) {
                visitor.declares_on = queues::NO_NODE;
            }
            queues::declare(
                visitor,
                name,
                generated,
                QueueSpec { durable, auto_delete, owner, arguments },
                no_wait,
            )
            .boxed()
        }
        Method::QueuePurge { queue, no_wait } => {
            replying(no_wait, queues::purge(visitor, queue_name(queue, last_queue)?))
        }
        Method::QueueDelete { queue, if_unused, if_empty, no_wait } => replying(
            no_wait,
            queues::delete(visitor, queue_name(queue, last_queue)?, Close { if_empty, if_unused }),
        ),
        method => return Err(refusal!(CommandInvalid, "unexpected method {}", method.name())),
    })
}

impl Visitor {
    /// Returns once every node routes by the change. `state` then includes it.
    async fn change(&mut self, command: Command) -> Result {
        let result = self.cluster.metadata.change(command).await;
        self.state = self.cluster.metadata.state();
        result.map_err(|error| match error {
            Error::Refused(Refusal::NoExchange(name)) => self.exchange(&name).not_found(),
            Error::Refused(Refusal::ExchangeInUse(name)) => {
                refusal!(PreconditionFailed, "{} in use", self.exchange(&name))
            }
            Error::Refused(refusal @ Refusal::NoQueue) => refusal!(NotFound, "{refusal}"),
            Error::Refused(refusal @ Refusal::QueueLimit { .. }) => refusal!(PreconditionFailed, "{refusal}"),
            error => refusal!(ConnectionForced, "{error}"),
        })
    }

    /// For a call that finds its work done: another client's change may not have reached every node yet.
    async fn unchanged(&self) {
        self.cluster.metadata.barrier().await;
    }

    fn destination(&self, name: &str, is_queue: bool) -> Result<Option<Destination>> {
        Ok(match is_queue {
            true => self.any_queue(name).map(|queue| Destination::Queue(queue.id)),
            false => self.vhost()?.exchanges.contains_key(name).then(|| Destination::Exchange(name.into())),
        })
    }
}

fn check_not_reserved(resource: Resource<'_>) -> Result {
    match resource.name.starts_with("amq.") {
        true => Err(refusal!(
            AccessRefused,
            "{} name '{}' contains reserved prefix 'amq.*'",
            resource.kind,
            resource.name
        )),
        false => Ok(()),
    }
}

/// Naming an exchange to pass messages on to takes the rights to move them there.
fn check_forwarding(visitor: &Visitor, resource: Resource<'_>, name: &str, arguments: &Table) -> Result {
    let Some(value) = arguments.get(name) else { return Ok(()) };
    let exchange = value.as_str().ok_or_else(|| {
        refusal!(PreconditionFailed, "invalid type '{}' for arg '{name}' in {resource}", value.type_name())
    })?;
    visitor.check(Right::Read, resource)?;
    visitor.check(Right::Write, visitor.exchange(exchange))
}

fn check_same<T: PartialEq + std::fmt::Display>(
    resource: Resource<'_>,
    what: &str,
    received: T,
    current: T,
) -> Result {
    if received == current {
        Ok(())
    } else {
        Err(resource.inequivalent(what, format!("'{received}'"), format!("'{current}'")))
    }
}

fn check_same_argument(resource: Resource<'_>, name: &str, received: &Table, current: &Table) -> Result {
    let plain = |value: &Value| {
        format!("'{}'", value.as_str().map_or_else(|| value.to_json().to_string(), str::to_owned))
    };
    let typed = |value: Option<&Value>| {
        value.map_or("none".into(), |value| {
            format!("the value {} of type '{}'", plain(value), value.type_name())
        })
    };
    match (received.get(name), current.get(name)) {
        (None, None) => Ok(()),
        (Some(new), Some(old)) if new.equivalent(old) && new.as_i64() == old.as_i64() => Ok(()),
        (Some(new), Some(old)) => Err(resource.inequivalent(name, plain(new), plain(old))),
        (new, old) => Err(resource.inequivalent(name, typed(new), typed(old))),
    }
}
