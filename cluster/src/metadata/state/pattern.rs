//! The regular expressions of policies and permissions.

use std::sync::Arc;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Arc<Regex>);

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        match Regex::new(source) {
            Ok(regex) => Ok(Self(regex.into())),
            Err(error) => Err(format!("'{source}' is not a regular expression: {error}")),
        }
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// An unanchored search. One that backtracks past the library's limit counts as no match.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name).unwrap_or(false)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::new(&source)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().to_owned()
    }
}
