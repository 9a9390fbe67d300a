//! The format of `rabbitmq.conf`: one `key = value` on a line.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Apply, Entry, SETTINGS, Settings,
    foreign::{ERLANG_ONLY, LACKING, WITHOUT_EFFECT},
    keys::{KEYS, TLS_KEYS},
    nearest,
};

const TLS_PREFIXES: [&str; 2] = ["ssl_options.", "management.ssl."];

pub fn parse(file: &str, text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let (line, place) = (line.trim(), format!("{file}:{number}"));
        // Otherwise a first line that is a comment would hide the whole file.
        ensure!(!line.contains('\r'), "{place}: a line ends with CR alone; save the file with LF or CRLF");
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (key, value) = split(line).with_context(|| place.clone())?;
        let Some(apply) = look_up(key) else {
            bail!(
                "{place}: there is no setting '{}'; the nearest is '{}'",
                key.escape_debug(),
                nearest_key(key)
            );
        };
        let name = SETTINGS.iter().find(|setting| setting.key == key).map_or("", |setting| setting.name);
        entries.push(Entry { name, apply, value: value.to_owned(), origin: format!("{place}: {key}") });
    }
    Ok(entries)
}

/// What the `*` of the pattern stands for in the key, if they match.
fn matched<'a>(pattern: &str, key: &'a str) -> Option<&'a str> {
    match pattern.strip_suffix('*') {
        Some(start) => key.strip_prefix(start).filter(|rest| !rest.is_empty()),
        None => (pattern == key).then_some(""),
    }
}

fn find<T: Copy>(table: &[(&str, T)], key: &str) -> Option<(T, String)> {
    table.iter().find_map(|(pattern, apply)| Some((*apply, matched(pattern, key)?.to_owned())))
}

fn look_up(key: &str) -> Option<Apply> {
    if let Some((apply, rest)) = find(KEYS, key) {
        return Some(Box::new(move |settings, value| apply(settings, &rest, value)));
    }
    if let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) {
        return Some(Box::new(setting.apply));
    }
    if let Some((apply, rest)) =
        TLS_PREFIXES.iter().find_map(|prefix| find(TLS_KEYS, key.strip_prefix(prefix)?))
    {
        let for_amqp = key.starts_with(TLS_PREFIXES[0]);
        return Some(Box::new(move |settings, value| {
            apply(if for_amqp { &mut settings.tls } else { &mut settings.https_tls }, &rest, value)
        }));
    }
    let is_among =
        |patterns: &str| patterns.split_whitespace().any(|pattern| matched(pattern, key).is_some());
    if let Some((_, harmless, reason)) = LACKING.iter().find(|(patterns, ..)| is_among(patterns)) {
        return Some(Box::new(
            |_, value| if harmless.contains(&value) { Ok(()) } else { Err((*reason).into()) },
        ));
    }
    let list: fn(&mut Settings) -> &mut Vec<String> = match () {
        () if is_among(ERLANG_ONLY) => |settings| &mut settings.erlang_only,
        () if is_among(WITHOUT_EFFECT) => |settings| &mut settings.without_effect,
        () => return None,
    };
    let key = key.to_owned();
    Some(Box::new(move |settings, _| {
        list(settings).push(key.clone());
        Ok(())
    }))
}

/// The keys that take effect, some with a `*`.
pub(super) fn effective_keys() -> impl Iterator<Item = String> {
    let tls =
        TLS_PREFIXES.iter().flat_map(|prefix| TLS_KEYS.iter().map(move |(key, _)| format!("{prefix}{key}")));
    SETTINGS
        .iter()
        .map(|setting| setting.key)
        .chain(KEYS.iter().map(|(key, _)| *key))
        .map(String::from)
        .chain(tls)
}

fn nearest_key(key: &str) -> String {
    let foreign =
        [ERLANG_ONLY, WITHOUT_EFFECT].into_iter().chain(LACKING.iter().map(|(patterns, ..)| *patterns));
    let patterns = foreign.flat_map(str::split_whitespace).map(String::from).chain(effective_keys());
    let label = key.rsplit('.').next().unwrap_or_default();
    let known: Vec<_> = patterns.map(|pattern| pattern.replace('*', label)).collect();
    nearest(&key.to_lowercase(), known.iter().map(String::as_str)).to_owned()
}

/// No error repeats the line, which may hold a password.
fn split(line: &str) -> Result<(&str, &str)> {
    let is_key = |key: &str| {
        (1..=255).contains(&key.len()) && !key.contains(|mark: char| mark == '#' || mark.is_whitespace())
    };
    let (key, rest) =
        line.split_once('=').filter(|(key, _)| is_key(key.trim())).context("expected key = value")?;
    let value = match rest.trim().strip_prefix('\'') {
        Some(quoted) => {
            let (value, after) = quoted.split_once('\'').context("the closing quote is missing")?;
            ensure!(before_comment(after).is_empty(), "only a comment may follow the closing quote");
            value
        }
        None => before_comment(rest),
    };
    ensure!(!rest.trim().starts_with(['‘', '’']), "the value is in typographic quotes; use the plain '");
    Ok((key.trim(), value))
}

fn before_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}
