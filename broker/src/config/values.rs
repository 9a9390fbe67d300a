//! The kinds of value that settings take. An error names the value, so none of these is for secrets.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    str::FromStr,
    time::Duration,
};

use super::Listen;
use crate::alarms::Watermark;

pub type Parsed<T = ()> = Result<T, String>;

pub fn filled(value: &str) -> Parsed<String> {
    if value.is_empty() { Err("the value is empty".into()) } else { Ok(value.to_owned()) }
}

pub fn name(value: &str) -> Parsed<String> {
    if value.len() > 255 { Err("a name has 255 bytes at most".into()) } else { filled(value) }
}

pub fn items(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn one_of(value: &str, words: &[&'static str]) -> Parsed<&'static str> {
    let found = words.iter().find(|word| word.eq_ignore_ascii_case(value)).copied();
    found.ok_or_else(|| format!("'{value}' is not supported; use {}", words.join(" or ")))
}

pub fn boolean(value: &str) -> Parsed<bool> {
    value.to_ascii_lowercase().parse().map_err(|_| format!("'{value}' is neither true nor false"))
}

pub fn number<T: FromStr + PartialOrd + Display>(value: &str, range: RangeInclusive<T>) -> Parsed<T> {
    let found = value.parse().ok().filter(|number| range.contains(number));
    found.ok_or_else(|| format!("'{value}' is not a whole number from {} to {}", range.start(), range.end()))
}

pub fn count_or_infinity(value: &str) -> Parsed<u64> {
    if ["infinity", "undefined"].contains(&value) { Ok(u64::MAX) } else { number(value, 0..=u64::MAX) }
}

pub fn milliseconds(value: &str) -> Parsed<Duration> {
    number(value, 1..=86_400_000).map(Duration::from_millis)
}

/// With RabbitMQ's units: `MB` is 10^6, while `M`, `Mi` and `MiB` are 2^20.
pub fn bytes(value: &str) -> Parsed<u64> {
    let (digits, unit) = value.split_at(value.bytes().take_while(u8::is_ascii_digit).count());
    let factor = match unit.trim_start().to_ascii_lowercase().as_bytes() {
        [] => Some(1),
        [prefix, rest @ ..] => {
            b"kmgtp".iter().position(|known| known == prefix).and_then(|power| match rest {
                b"b" => Some(1000u64.pow(power as u32 + 1)),
                b"" | b"i" | b"ib" => Some(1024u64.pow(power as u32 + 1)),
                _ => None,
            })
        }
    };
    let size = factor.zip(digits.parse().ok()).and_then(|(factor, count)| factor.checked_mul(count));
    size.ok_or_else(|| format!("'{value}' is not a size, such as 1048576, 512MB or 2GiB"))
}

pub fn relative(value: &str, most: f64) -> Parsed<Watermark> {
    let share = value.parse().ok().filter(|share| (0.0..=most).contains(share));
    share
        .map(Watermark::Relative)
        .ok_or_else(|| format!("'{value}' is not a number from 0 to {most}, such as 0.4"))
}

pub fn ip(value: &str) -> Parsed<IpAddr> {
    value.parse().map_err(|_| format!("'{value}' is not an IP address"))
}

/// A port alone leaves the host as it is, so that nothing opens to the network by accident.
pub fn listen(at: &mut Listen, value: &str) -> Parsed {
    // RabbitMQ writes an IPv6 address without brackets, as in `:::5672`.
    let bare = || {
        value
            .rsplit_once(':')
            .and_then(|(host, port)| Some(SocketAddr::new(host.parse().ok()?, port.parse().ok()?)))
    };
    let address = match (value.parse(), bare()) {
        (Ok(port), _) => {
            at.port = port;
            return Ok(());
        }
        (_, Some(address)) => address,
        _ => {
            let found = value.to_socket_addrs();
            let found = found.map_err(|cause| format!("'{value}' is not a port or HOST:PORT: {cause}"))?;
            found.min_by_key(SocketAddr::is_ipv6).ok_or(format!("'{value}' has no address"))?
        }
    };
    *at = Listen { ip: Some(address.ip()), port: address.port() };
    Ok(())
}

/// Not looked up: a peer's name may exist only once the peer runs.
pub fn remote(value: &str) -> Parsed<String> {
    match value.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(value.to_owned()),
        _ => Err(format!("'{value}' is not HOST:PORT")),
    }
}
