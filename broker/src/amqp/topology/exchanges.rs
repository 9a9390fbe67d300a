//! Exchanges and bindings.

use leveret_cluster::metadata::state::{
    Binding, Command, ExchangeSpec, Name, Route, settings::ALTERNATE_EXCHANGE,
};
use leveret_proto::amqp::{Method, Table};

use super::{check_forwarding, check_not_reserved, check_same, check_same_argument};
use crate::{
    amqp::{
        errors::{Resource, Result, refusal},
        visitor::Visitor,
    },
    auth::Right,
    routing,
};

fn check_not_default(name: &str) -> Result {
    if name.is_empty() {
        Err(refusal!(AccessRefused, "operation not permitted on the default exchange"))
    } else {
        Ok(())
    }
}

pub async fn find(visitor: Visitor, name: String) -> Result<Method<'static>> {
    check_not_default(&name)?;
    visitor.vhost()?.exchanges.get(name.as_str()).ok_or_else(|| visitor.exchange(&name).not_found())?;
    visitor.unchanged().await;
    Ok(Method::ExchangeDeclareOk)
}

pub async fn declare(mut visitor: Visitor, name: String, spec: ExchangeSpec) -> Result<Method<'static>> {
    check_not_default(&name)?;
    visitor.check(Right::Configure, visitor.exchange(&name))?;
    if visitor.vhost()?.exchanges.contains_key(name.as_str()) {
        visitor.unchanged().await;
    } else {
        let resource = visitor.exchange(&name);
        check_not_reserved(resource)?;
        spec.check().map_err(|fault| refusal!(PreconditionFailed, "{fault}"))?;
        check_forwarding(&visitor, resource, ALTERNATE_EXCHANGE, &spec.arguments)?;
        let command = Command::DeclareExchange {
            vhost: visitor.vhost.clone(),
            name: name.as_str().into(),
            spec: spec.clone(),
        };
        visitor.change(command).await?;
    }
    if let Some(current) = visitor.vhost()?.exchanges.get(name.as_str()).map(|exchange| &exchange.spec) {
        let resource = visitor.exchange(&name);
        check_same(resource, "type", spec.kind.name(), current.kind.name())?;
        check_same(resource, "durable", spec.durable, current.durable)?;
        check_same(resource, "auto_delete", spec.auto_delete, current.auto_delete)?;
        check_same(resource, "internal", spec.internal, current.internal)?;
        let own = ExchangeSpec::COMPARED.into_iter().filter(|_| spec.kind.name().starts_with("x-"));
        for name in own.chain([ALTERNATE_EXCHANGE]) {
            check_same_argument(resource, name, &spec.arguments, &current.arguments)?;
        }
    }
    Ok(Method::ExchangeDeclareOk)
}

pub async fn delete(mut visitor: Visitor, name: String, if_unused: bool) -> Result<Method<'static>> {
    check_not_default(&name)?;
    let resource = visitor.exchange(&name);
    if name.starts_with("amq.") {
        return Err(refusal!(AccessRefused, "deletion of system {resource} not allowed"));
    }
    visitor.check(Right::Configure, resource)?;
    if visitor.vhost()?.exchanges.contains_key(name.as_str()) {
        visitor
            .change(Command::DeleteExchange { vhost: visitor.vhost.clone(), name: name.into(), if_unused })
            .await?;
    } else {
        visitor.unchanged().await;
    }
    Ok(Method::ExchangeDeleteOk)
}

/// A binding as a client names it.
pub struct Link {
    pub source: String,
    pub target: String,
    pub to_queue: bool,
    pub key: Name,
    pub arguments: Table,
}

impl Link {
    pub async fn bind(self, mut visitor: Visitor, reply: Method<'static>) -> Result<Method<'static>> {
        self.check_rights(&visitor)?;
        let source = visitor.vhost()?.exchanges.get(self.source.as_str());
        let source = source.ok_or_else(|| visitor.exchange(&self.source).not_found())?;
        let binding = self.resolve(&visitor)?.ok_or_else(|| self.target(&visitor).not_found())?;
        self.check_owner(&visitor)?;
        routing::check_binding(&source.spec, &binding.route)
            .map_err(|fault| refusal!(PreconditionFailed, "{fault}"))?;
        if visitor.vhost()?.has_binding(&binding) {
            visitor.unchanged().await;
        } else {
            visitor.change(Command::Bind { vhost: visitor.vhost.clone(), binding }).await?;
        }
        Ok(reply)
    }

    pub async fn unbind(self, mut visitor: Visitor, reply: Method<'static>) -> Result<Method<'static>> {
        self.check_rights(&visitor)?;
        match self.resolve(&visitor)? {
            Some(binding) if visitor.vhost()?.has_binding(&binding) => {
                self.check_owner(&visitor)?;
                visitor.change(Command::Unbind { vhost: visitor.vhost.clone(), binding }).await?;
            }
            _ => visitor.unchanged().await,
        }
        Ok(reply)
    }

    fn target<'a>(&'a self, visitor: &'a Visitor) -> Resource<'a> {
        if self.to_queue { visitor.queue(&self.target) } else { visitor.exchange(&self.target) }
    }

    fn check_rights(&self, visitor: &Visitor) -> Result {
        visitor.check(Right::Write, self.target(visitor))?;
        check_not_default(&self.source)?;
        check_not_default(&self.target)?;
        visitor.check(Right::Read, visitor.exchange(&self.source))?;
        visitor.check_topics(Right::Read, &self.source, &[self.key.as_bytes()], &mut Default::default())
    }

    fn check_owner(&self, visitor: &Visitor) -> Result {
        if self.to_queue { visitor.find_queue(&self.target).map(drop) } else { Ok(()) }
    }

    /// `None` if the target does not exist.
    fn resolve(&self, visitor: &Visitor) -> Result<Option<Binding>> {
        Ok(visitor.destination(&self.target, self.to_queue)?.map(|destination| Binding {
            source: self.source.as_str().into(),
            route: Route {
                key: self.key.clone(),
                destination,
                arguments: self.arguments.clone().sorted().into(),
            },
        }))
    }
}
