//! The format of `rabbitmq.conf`: one `key = value` on a line.

use anyhow::{Context, Result, ensure};

use super::{Entry, SETTINGS, nearest};

pub fn parse(file: &str, text: &str) -> Result<Vec<Entry>> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let entries = lines.filter(|(line, _)| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let entry = |(line, number)| {
        let place = format!("{file}:{number}");
        let (key, value) = split(line).with_context(|| place.clone())?;
        let setting = SETTINGS.iter().find(|setting| setting.key == key).with_context(|| {
            let nearest = nearest(key, SETTINGS.iter().map(|setting| setting.key));
            format!("{place}: there is no setting '{key}'; the nearest is '{nearest}'")
        })?;
        Ok(Entry { setting, value: value.to_owned(), origin: format!("{place}: {key}") })
    };
    entries.map(entry).collect()
}

/// No error repeats the line, which may hold a password.
fn split(line: &str) -> Result<(&str, &str)> {
    let (key, rest) =
        line.split_once('=').filter(|(key, _)| !key.contains('#')).context("expected key = value")?;
    let value = match rest.trim().strip_prefix('\'') {
        Some(quoted) => {
            let (value, after) = quoted.split_once('\'').context("the closing quote is missing")?;
            ensure!(before_comment(after).is_empty(), "only a comment may follow the closing quote");
            value
        }
        None => before_comment(rest),
    };
    Ok((key.trim(), value))
}

fn before_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}
