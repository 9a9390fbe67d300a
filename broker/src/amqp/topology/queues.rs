//! Declaring, purging and deleting queues.

use leveret_cluster::{
    context::Failure,
    metadata::state::{Command, Queue, QueueSpec, settings},
};
use leveret_proto::{
    NodeId,
    amqp::{Method, Table},
    queue::{Close, Counts, Empty, Inspect, Objection, reply::Answer, request},
};

use super::{Outcome, check_forwarding, check_not_reserved, check_same, check_same_argument};
use crate::{
    amqp::{
        direct_reply,
        errors::{Resource, Result, refusal},
        visitor::Visitor,
    },
    auth::Right,
};

/// A queue that is declared on no member goes to the one that leads the fewest.
pub const NO_NODE: NodeId = NodeId(0);

pub fn names_locator(arguments: &Table) -> bool {
    ["x-queue-leader-locator", "x-queue-master-locator"].iter().any(|name| arguments.get(name).is_some())
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn declared(name: String, counts: Counts, no_wait: bool) -> Outcome {
    Outcome::Declared {
        name,
        message_count: narrow(counts.ready),
        consumer_count: narrow(counts.consumers),
        no_wait,
    }
}

/// `None` if the queue has been deleted meanwhile.
async fn renew(visitor: &Visitor, queue: &Queue) -> Result<Option<Counts>> {
    match visitor.cluster.ask(queue.id, request::Kind::Inspect(Inspect { renew: true })).await {
        Ok(Answer::Counts(counts)) => {
            visitor.unchanged().await;
            Ok(Some(counts))
        }
        Err(Failure::Deleted) => Ok(None),
        _ => Err(visitor.absent(queue)),
    }
}

pub async fn find(visitor: Visitor, name: String, no_wait: bool) -> Result<Outcome> {
    let counts = if is_pseudo_queue(&name) {
        let exists =
            name == direct_reply::PSEUDO_QUEUE || direct_reply::exists(&visitor.cluster, &name).await;
        exists.then_some(Counts { consumers: 1, ..Counts::default() })
    } else {
        renew(&visitor, &*visitor.existing_queue(&name)?).await?
    };
    let counts = counts.ok_or_else(|| visitor.queue(&name).not_found())?;
    Ok(declared(name, counts, no_wait))
}

fn is_pseudo_queue(name: &str) -> bool {
    name == direct_reply::PSEUDO_QUEUE || direct_reply::is_address(name.as_bytes())
}

pub async fn declare(
    mut visitor: Visitor,
    name: String,
    generated: bool,
    spec: QueueSpec,
    no_wait: bool,
) -> Result<Outcome> {
    if is_pseudo_queue(&name) {
        return find(visitor, name, no_wait).await;
    }
    if !generated {
        check_not_reserved(visitor.queue(&name))?;
    }
    visitor.check(Right::Configure, visitor.queue(&name))?;
    let spec = if generated { spec } else { visitor.vhost()?.with_default_type(spec) };
    loop {
        let mut is_new = false;
        if visitor.find_queue(&name)?.is_none() {
            check_spec(&visitor, visitor.queue(&name), &spec, generated)?;
            let (vhost, declared_on) = (visitor.vhost.clone(), visitor.declares_on);
            visitor
                .change(Command::DeclareQueue {
                    vhost,
                    name: name.as_str().into(),
                    spec: spec.clone(),
                    declared_on,
                })
                .await?;
            is_new = true;
        }
        if let Some(queue) = visitor.find_queue(&name)? {
            let equivalent = check_equivalent(visitor.queue(&name), &spec, &queue.spec);
            // A queue that is being deleted is no reason to refuse another of its name.
            if let Some(counts) =
                if is_new { Some(Counts::default()) } else { renew(&visitor, &queue).await? }
            {
                return equivalent.map(|()| declared(name, counts, no_wait));
            }
        }
        visitor.cluster.metadata.barrier().await;
        visitor.state = visitor.cluster.metadata.state();
    }
}

fn check_spec(visitor: &Visitor, resource: Resource<'_>, spec: &QueueSpec, generated: bool) -> Result {
    check_forwarding(visitor, resource, "x-dead-letter-exchange", &spec.arguments)?;
    settings::check_arguments(&spec.arguments).map_err(|(name, fault)| {
        refusal!(PreconditionFailed, "invalid arg '{name}' for {resource}: {fault}")
    })?;
    let properties = [
        (generated, "server-named"),
        (spec.auto_delete, "auto-delete"),
        (spec.owner.is_some(), "exclusive-owner"),
        (!spec.durable, "non-durable"),
    ];
    match properties.iter().find(|(has, _)| *has && settings::is_quorum(&spec.arguments)) {
        Some((_, property)) => {
            Err(refusal!(PreconditionFailed, "invalid property '{property}' for {resource}"))
        }
        None => Ok(()),
    }
}

fn check_equivalent(resource: Resource<'_>, new: &QueueSpec, old: &QueueSpec) -> Result {
    if new.owner != old.owner {
        return Err(resource.locked());
    }
    check_same(resource, "durable", new.durable && new.owner.is_none(), old.durable && old.owner.is_none())?;
    check_same(resource, "auto_delete", new.auto_delete, old.auto_delete)?;
    let is_classic = |spec: &QueueSpec| {
        spec.arguments.get("x-queue-type").is_none_or(|kind| kind.as_str() == Some("classic"))
    };
    let mut names = settings::compared_arguments(settings::is_quorum(&old.arguments))
        .filter(|name| *name != "x-queue-type" || !(is_classic(new) && is_classic(old)));
    names.try_for_each(|name| check_same_argument(resource, name, &new.arguments, &old.arguments))
}

pub async fn purge(visitor: Visitor, name: String) -> Result<Method<'static>> {
    visitor.check(Right::Read, visitor.queue(&name))?;
    let queue = visitor.existing_queue(&name)?;
    match visitor.cluster.ask(queue.id, request::Kind::Purge(Empty {})).await {
        Ok(Answer::Done(count)) => Ok(Method::QueuePurgeOk { message_count: narrow(count) }),
        _ => Err(visitor.absent(&queue)),
    }
}

pub async fn delete(mut visitor: Visitor, name: String, close: Close) -> Result<Method<'static>> {
    let resource = visitor.queue(&name);
    visitor.check(Right::Configure, resource)?;
    let Some(queue) = visitor.find_queue(&name)? else {
        visitor.unchanged().await;
        return Ok(Method::QueueDeleteOk { message_count: 0 });
    };
    let count = match visitor.cluster.ask(queue.id, request::Kind::Close(close)).await {
        Ok(Answer::Done(count)) => count,
        Ok(Answer::Objection(objection)) => {
            let cause = if objection == i32::from(Objection::NotEmpty) { "not empty" } else { "in use" };
            return Err(refusal!(PreconditionFailed, "{resource} {cause}"));
        }
        // Nobody can say whether the conditions hold.
        Err(Failure::Unavailable) if close.if_empty || close.if_unused => return Err(visitor.absent(&queue)),
        _ => 0,
    };
    visitor.change(Command::DeleteQueues { queues: vec![queue.id] }).await?;
    Ok(Method::QueueDeleteOk { message_count: narrow(count) })
}
