//! `/api/bindings`, and the lists of them by queue and by exchange.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::{Json, response::IntoResponse};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use leveret_cluster::metadata::state::{Destination, Name, Route, State, Vhost};
use leveret_proto::amqp::{Method, Table};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest;
use serde::Deserialize;
use serde_json::Value;

use super::exchanges::{self, real_name};
use super::{Caller, Error, List, Listing, Outcome, View, caller::Role, decode, parse, queues};
use crate::definitions::topology::{self, BindingBody, DestinationKind};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Deserialize)]
pub struct Ends {
    vhost: Name,
    source: Name,
    kind: DestinationKind,
    destination: Name,
    /// A binding's `properties_key`.
    key: Option<String>,
}

/// Tells apart the bindings between the same two ends.
fn properties_key(route: &Route) -> String {
    let key = utf8_percent_encode(&route.key, ESCAPED).to_string();
    if route.arguments.is_empty() {
        return if key.is_empty() { "~".into() } else { key };
    }
    let hash = digest::digest(&digest::SHA256, &route.arguments.to_bytes());
    format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..9]))
}

fn describe(state: &State, home: &str, source: &str, route: &Route) -> Value {
    let mut described = topology::describe_binding(state, home, source, route);
    described["properties_key"] = properties_key(route).into();
    described
}

/// The default exchange's are implied by the queues.
fn routes_from(vhost: &Vhost, source: &str) -> Vec<Route> {
    let implied = vhost.queues.iter().take_while(|_| source.is_empty()).map(|(name, id)| implied(name, *id));
    implied
        .chain(vhost.exchanges.get(source).into_iter().flat_map(|exchange| exchange.routes.clone()))
        .collect()
}

fn implied(name: &Name, queue: leveret_proto::QueueId) -> Route {
    Route { key: name.clone(), destination: Destination::Queue(queue), arguments: Table::new().into() }
}

/// Each source is a vhost, with its name, and the name of an exchange in it.
fn list_of<'a>(
    state: &State,
    listing: &Listing,
    sources: impl Iterator<Item = (&'a str, &'a Vhost, &'a str)>,
) -> List {
    let routes = sources.flat_map(|(home, vhost, source)| {
        routes_from(vhost, source).into_iter().map(move |route| (home, source, route))
    });
    listing.describing(routes.collect(), |(home, source, route)| describe(state, home, source, &route))
}

fn sources<'a>(home: &'a str, vhost: &'a Vhost) -> impl Iterator<Item = (&'a str, &'a Vhost, &'a str)> {
    vhost.exchanges.keys().map(move |source| (home, vhost, &**source))
}

pub async fn list(caller: Caller, listing: Listing) -> List {
    list_of(
        &caller.state,
        &listing,
        caller.vhosts(Role::Monitoring).flat_map(|(name, vhost)| sources(name, vhost)),
    )
}

pub async fn list_in_vhost(caller: Caller, listing: Listing, Path(vhost): Path<Name>) -> List {
    list_of(&caller.state, &listing, sources(&vhost, caller.vhost(&vhost)?))
}

pub async fn list_from(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> List {
    exchanges::find(&caller, &vhost, &name)?;
    list_of(&caller.state, &listing, std::iter::once((&*vhost, caller.vhost(&vhost)?, real_name(&name))))
}

fn describe_to(caller: &Caller, home: &str, destination: &Destination) -> Result<Vec<Value>, Error> {
    let bindings = caller.vhost(home)?.bindings_to(destination);
    Ok(bindings.map(|binding| describe(&caller.state, home, &binding.source, &binding.route)).collect())
}

pub async fn list_to_exchange(
    caller: Caller,
    listing: Listing,
    Path((vhost, name)): Path<(Name, Name)>,
) -> List {
    exchanges::find(&caller, &vhost, &name)?;
    listing.of(describe_to(&caller, &vhost, &Destination::Exchange(real_name(&name).into()))?)
}

pub async fn list_to_queue(
    caller: Caller,
    listing: Listing,
    Path((vhost, name)): Path<(Name, Name)>,
) -> List {
    let route = implied(&name, queues::find(&caller, &vhost, &name)?.id);
    let declared = describe_to(&caller, &vhost, &route.destination)?;
    listing.of([describe(&caller.state, &vhost, "", &route)].into_iter().chain(declared))
}

impl Ends {
    fn destination(&self, caller: &Caller) -> Result<Destination, Error> {
        exchanges::find(caller, &self.vhost, &self.source)?;
        self.kind.find(&caller.state, &self.vhost, &self.destination).ok_or(Error::NotFound)
    }

    /// Those with the key, if there is one.
    fn routes(&self, caller: &Caller) -> Result<Vec<Route>, Error> {
        let destination = self.destination(caller)?;
        let mut routes = routes_from(caller.vhost(&self.vhost)?, real_name(&self.source));
        // Clients differ in whether they escape the key once more for the path.
        let has_key = |route: &Route, key: &str| {
            properties_key(route) == key || (route.arguments.is_empty() && *route.key == *key && key != "~")
        };
        routes.retain(|route| {
            route.destination == destination && self.key.as_ref().is_none_or(|key| has_key(route, key))
        });
        routes.sort_by_key(|route| self.key.as_ref().is_some_and(|key| properties_key(route) != *key));
        Ok(routes)
    }

    fn first_route(&self, caller: &Caller) -> Result<Route, Error> {
        self.routes(caller)?.into_iter().next().ok_or(Error::NotFound)
    }

    async fn apply(&self, caller: &Caller, route: &Route, bind: bool) -> Result<(), Error> {
        let (source, destination) = (real_name(&self.source).as_bytes(), self.destination.as_bytes());
        let (queue, exchange, no_wait) = (destination, source, false);
        let (routing_key, arguments) = (route.key.as_bytes(), Table::clone(&route.arguments));
        let method = match (self.kind, bind) {
            (DestinationKind::Queue, true) => {
                Method::QueueBind { queue, exchange, routing_key, no_wait, arguments }
            }
            (DestinationKind::Queue, false) => {
                Method::QueueUnbind { queue, exchange, routing_key, arguments }
            }
            (_, true) => Method::ExchangeBind { destination, source, routing_key, no_wait, arguments },
            (_, false) => Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments },
        };
        caller.channel(&self.vhost).await?.call(&method).await?;
        Ok(())
    }
}

pub async fn list_between(caller: Caller, listing: Listing, Path(ends): Path<Ends>) -> List {
    caller.vhost(&ends.vhost)?;
    let routes = ends.routes(&caller).unwrap_or_default();
    listing
        .of(routes.iter().map(|route| describe(&caller.state, &ends.vhost, real_name(&ends.source), route)))
}

pub async fn show(caller: Caller, Path(ends): Path<Ends>) -> View {
    Ok(Json(describe(&caller.state, &ends.vhost, real_name(&ends.source), &ends.first_route(&caller)?)))
}

pub async fn post(caller: Caller, Path(ends): Path<Ends>, body: Bytes) -> Result<impl IntoResponse, Error> {
    let destination = ends.destination(&caller)?;
    let body = decode::<BindingBody>(&parse(&body)?)?;
    body.check()?;
    let route = body.into_route(destination);
    ends.apply(&caller, &route, true).await?;
    const IN_PATH: &AsciiSet = &ESCAPED.remove(b'~');
    let [destination, key] = [&*ends.destination, &properties_key(&route)]
        .map(|step| utf8_percent_encode(step, IN_PATH).to_string());
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("{destination}/{key}"))]))
}

pub async fn delete(caller: Caller, Path(ends): Path<Ends>) -> Outcome {
    ends.apply(&caller, &ends.first_route(&caller)?, false).await?;
    Ok(StatusCode::NO_CONTENT)
}
