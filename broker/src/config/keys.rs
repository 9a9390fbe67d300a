//! The keys of `rabbitmq.conf` that take effect and have no flag. A `*` stands for the rest of a key.

use rustls::version::{TLS12, TLS13};

use super::{Listen, Settings, values::*};
use crate::{alarms::Watermark, door::TlsSettings};

/// Gets what the `*` stood for, and the value.
type Apply<T> = fn(&mut T, &str, &str) -> Parsed;

const MECHANISMS: [&str; 3] = ["PLAIN", "AMQPLAIN", "EXTERNAL"];
const DISCOVERY: [&str; 3] = ["classic_config", "classic", "rabbit_peer_discovery_classic_config"];

pub(super) static KEYS: &[(&str, Apply<Settings>)] = &[
    ("listeners.tcp", |settings, _, value| {
        one_of(value, &["none"])?;
        (settings.amqp, settings.given.amqp) = (Default::default(), true);
        Ok(())
    }),
    ("listeners.tcp.*", |settings, label, value| {
        if !std::mem::replace(&mut settings.given.amqp, true) {
            settings.amqp.clear();
        }
        listen(settings.amqp.entry(label.into()).or_default(), value)
    }),
    ("listeners.ssl", |settings, _, value| one_of(value, &["none"]).map(|_| settings.amqp_tls.clear())),
    ("listeners.ssl.*", |settings, label, value| {
        listen(settings.amqp_tls.entry(label.into()).or_default(), value)
    }),
    ("management.listener.port", |settings, _, value| settings.listen_for_http(value)),
    ("management.listener.ip", |settings, _, value| ip(value).map(|ip| settings.http.ip = Some(ip))),
    ("management.ssl.ip", |settings, _, value| {
        ip(value).map(|ip| settings.https.get_or_insert(Listen::on(15671)).ip = Some(ip))
    }),
    ("prometheus.tcp.ip", |settings, _, value| {
        ip(value).map(|ip| settings.prometheus.get_or_insert(Listen::on(15692)).ip = Some(ip))
    }),
    ("distribution.listener.interface", |settings, _, value| {
        ip(value).map(|ip| settings.cluster.ip = Some(ip))
    }),
    ("distribution.listener.port_range.min", |settings, _, value| {
        number(value, 1..=u16::MAX).map(|port| settings.cluster.port = port)
    }),
    ("cluster_name", |settings, _, value| name(value).map(|name| settings.cluster_name = Some(name))),
    ("cluster_formation.peer_discovery_backend", |_, _, value| one_of(value, &DISCOVERY).map(drop)),
    ("cluster_formation.classic_config.nodes.*", |settings, label, value| {
        let order = (label.parse().unwrap_or(u64::MAX), label.to_owned());
        value.parse().map(|member| _ = settings.given.members.insert(order, member))
    }),
    ("queue_leader_locator", locate),
    ("queue_master_locator", locate),
    ("handshake_timeout", |settings, _, value| {
        milliseconds(value).map(|time| settings.rules.handshake_timeout = time)
    }),
    ("ssl_handshake_timeout", |settings, _, value| {
        milliseconds(value).map(|time| settings.tls_handshake_timeout = time)
    }),
    ("heartbeat", |settings, _, value| {
        number(value, 0..=u16::MAX).map(|seconds| settings.rules.heartbeat_seconds = seconds)
    }),
    ("frame_max", |settings, _, value| {
        let size = if value == "0" { Ok(0) } else { number(value, 4096..=128 << 20) };
        size.map(|size| settings.rules.frame_max = size)
    }),
    ("channel_max", |settings, _, value| {
        number(value, 0..=u16::MAX).map(|most| settings.rules.channel_max = most)
    }),
    ("max_message_size", |settings, _, value| {
        number(value, 1..=512 << 20).map(|size| settings.rules.max_message_bytes = size)
    }),
    ("consumer_timeout", |settings, _, value| {
        count_or_infinity(value).map(|ms| settings.rules.consumer_timeout_ms = ms)
    }),
    ("consumer_max_per_channel", |settings, _, value| {
        count_or_infinity(value).map(|most| settings.rules.consumers_per_channel = most)
    }),
    ("connection_max", |settings, _, value| {
        count_or_infinity(value).map(|most| settings.rules.connections_per_node = most)
    }),
    ("ranch_connection_max", |settings, _, value| {
        count_or_infinity(value).map(|most| settings.rules.connections_per_node = most)
    }),
    ("channel_max_per_node", |settings, _, value| {
        count_or_infinity(value).map(|most| settings.rules.channels_per_node = most)
    }),
    ("vm_memory_high_watermark.relative", |settings, _, value| {
        // As in RabbitMQ, an absolute value wins wherever it stands.
        let share = relative(value, 1.0)?;
        if let Watermark::Relative(_) = settings.watermarks.memory {
            settings.watermarks.memory = share;
        }
        Ok(())
    }),
    ("disk_free_limit.relative", |settings, _, value| {
        relative(value, 1000.0).map(|share| settings.watermarks.disk = share)
    }),
    ("total_memory_available_override_value", |settings, _, value| {
        bytes(value).map(|size| settings.watermarks.memory_total = Some(size))
    }),
    ("loopback_users", |settings, _, value| {
        one_of(value, &["none"]).map(|_| settings.loopback_users.clear())
    }),
    ("loopback_users.*", |settings, user, value| {
        settings.loopback_users.remove(user);
        boolean(value).map(|only| settings.loopback_users.extend(only.then(|| user.to_owned())))
    }),
    ("auth_mechanisms.*", |settings, _, value| {
        if !std::mem::replace(&mut settings.given.mechanisms, true) {
            settings.rules.mechanisms.clear();
        }
        one_of(value, &MECHANISMS).map(|mechanism| settings.rules.mechanisms.push(mechanism))
    }),
    ("ssl_cert_login_from", |settings, _, value| {
        let value = if value == "subject_alt_name" { "subject_alternative_name" } else { value };
        let parts = ["distinguished_name", "common_name", "subject_alternative_name"];
        one_of(value, &parts).map(|part| settings.rules.login_from.part = part)
    }),
    ("ssl_cert_login_san_type", |settings, _, value| {
        one_of(value, &["dns", "ip", "email", "uri"])
            .map(|kind| settings.rules.login_from.alternative_type = kind)
    }),
    ("ssl_cert_login_san_index", |settings, _, value| {
        number(value, 0..=1000).map(|index| settings.rules.login_from.alternative_index = index)
    }),
    ("default_user_tags.*", |settings, tag, value| {
        let is_administrator = boolean(value)? && tag == "administrator";
        *settings.given.is_administrator.get_or_insert(false) |= is_administrator;
        Ok(())
    }),
    ("management.load_definitions", |settings, _, value| {
        filled(value).map(|path| settings.load_definitions = Some(path.into()))
    }),
    ("definitions.local.path", |settings, _, value| {
        filled(value).map(|path| settings.load_definitions = Some(path.into()))
    }),
    ("log.console.level", |settings, _, value| level(value).map(|level| settings.log_level = Some(level))),
    ("log.default.level", |settings, _, value| {
        level(value).map(|level| _ = settings.log_level.get_or_insert(level))
    }),
];

/// These follow `ssl_options.` for AMQP and `management.ssl.` for HTTP.
pub(super) static TLS_KEYS: &[(&str, Apply<TlsSettings>)] = &[
    ("certfile", |tls, _, value| filled(value).map(|path| tls.certificate = Some(path.into()))),
    ("keyfile", |tls, _, value| filled(value).map(|path| tls.key = Some(path.into()))),
    ("cacertfile", |tls, _, value| filled(value).map(|path| tls.authorities = Some(path.into()))),
    ("verify", |tls, _, value| {
        one_of(value, &["verify_peer", "verify_none"]).map(|word| tls.verify_peer = word == "verify_peer")
    }),
    ("fail_if_no_peer_cert", |tls, _, value| boolean(value).map(|demand| tls.demand_certificate = demand)),
    ("depth", |tls, _, value| number(value, 0..=255).map(|depth| tls.depth = Some(depth))),
    ("versions.*", |tls, _, value| {
        one_of(value, &["tlsv1.3", "tlsv1.2"])
            .map(|word| tls.versions.push(if word == "tlsv1.3" { &TLS13 } else { &TLS12 }))
    }),
    ("ciphers.*", |tls, _, value| filled(value).map(|cipher| tls.ciphers.push(cipher))),
    ("honor_cipher_order", |tls, _, value| boolean(value).map(|honor| tls.honor_cipher_order = honor)),
    ("reuse_sessions", |tls, _, value| boolean(value).map(|reuse| tls.no_session_reuse = !reuse)),
    // There is no renegotiation at all, and every curve on offer is a strong one.
    ("secure_renegotiate", |_, _, value| boolean(value).map(drop)),
    ("client_renegotiation", |_, _, value| boolean(value).map(drop)),
    ("honor_ecc_order", |_, _, value| boolean(value).map(drop)),
];

fn locate(settings: &mut Settings, _: &str, value: &str) -> Parsed {
    let locator = one_of(value, &["client-local", "balanced", "min-masters", "least-leaders", "random"])?;
    settings.rules.balances_leaders = locator != "client-local";
    Ok(())
}

fn level(value: &str) -> Parsed<&'static str> {
    Ok(
        match one_of(
            value,
            &["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency", "none"],
        )? {
            level @ ("debug" | "info") => level,
            "notice" | "warning" => "warn",
            "none" => "off",
            _ => "error",
        },
    )
}
