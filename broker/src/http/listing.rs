//! Filtering, sorting, paging and the choice of columns, by RabbitMQ's query parameters.

use std::cmp::Ordering;

use axum::extract::{FromRequestParts, Query};
use axum::http::{header, request::Parts};
use axum::response::{IntoResponse, Response};
use fancy_regex::RegexBuilder;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Error, List};
use crate::paced;

const MAX_PAGE_SIZE: usize = 500;
/// For each name that a filter is tried on.
const BACKTRACK_LIMIT: usize = 10_000;

/// Works out only the fields that are asked for.
pub trait Row {
    fn name(&self) -> &str;
    fn field(&self, name: &str) -> Option<Value>;
    fn whole(self) -> Value;

    /// By a path with dots.
    fn at(&self, path: &str) -> Option<Value> {
        follow(self, path)
    }
}

pub fn follow(row: &(impl Row + ?Sized), path: &str) -> Option<Value> {
    let mut steps = path.split('.');
    let field = row.field(steps.next()?)?;
    steps.try_fold(field, |mut value, step| value.get_mut(step).map(Value::take))
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn field(&self, name: &str) -> Option<Value> {
        self.get(name).cloned()
    }

    fn whole(self) -> Value {
        self
    }
}

#[derive(Deserialize)]
pub struct Listing {
    name: Option<String>,
    use_regex: Option<String>,
    sort: Option<String>,
    sort_reverse: Option<String>,
    page: Option<usize>,
    page_size: Option<usize>,
    columns: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        Query::try_from_uri(&parts.uri)
            .map(|query| query.0)
            .map_err(|cause| Error::BadRequest(cause.body_text()))
    }
}

/// The start of a paged answer, up to its items.
pub struct Heading(Option<String>);

fn is_on(flag: &Option<String>) -> bool {
    flag.as_deref() == Some("true")
}

/// What is absent sorts first.
fn compare(left: &Option<Value>, right: &Option<Value>) -> Ordering {
    match (left, right) {
        (Some(Value::Number(left)), Some(Value::Number(right))) => {
            left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Equal)
        }
        (Some(Value::String(left)), Some(Value::String(right))) => left.cmp(right),
        _ => {
            let rank = |value: &Option<Value>| match value {
                None | Some(Value::Null) => (0, 0),
                Some(Value::Bool(flag)) => (1, usize::from(*flag)),
                Some(Value::Number(_)) => (2, 0),
                Some(Value::String(_)) => (3, 0),
                Some(Value::Array(items)) => (4, items.len()),
                Some(Value::Object(fields)) => (5, fields.len()),
            };
            rank(left).cmp(&rank(right))
        }
    }
}

impl Listing {
    pub fn sorts_by(&self) -> Option<&str> {
        self.sort.as_deref().filter(|sort| !sort.is_empty())
    }

    fn filters_by(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    fn filter(&self, rows: &mut Vec<impl Row>) -> Result<(), Error> {
        let Some(name) = self.filters_by() else { return Ok(()) };
        if !is_on(&self.use_regex) {
            let part = name.to_lowercase();
            rows.retain(|row| row.name().to_lowercase().contains(&part));
            return Ok(());
        }
        let refuse = |cause| Error::BadRequest(format!("name is no usable regular expression: {cause}"));
        let regex = RegexBuilder::new(&format!("(?i){name}"))
            .backtrack_limit(BACKTRACK_LIMIT)
            .build()
            .map_err(refuse)?;
        for row in std::mem::take(rows) {
            if regex.is_match(row.name()).map_err(refuse)? {
                rows.push(row);
            }
        }
        Ok(())
    }

    /// Leaves the rows that are to be shown, in their order.
    pub fn arrange<R: Row>(&self, rows: &mut Vec<R>) -> Result<Heading, Error> {
        let total = rows.len();
        paced(total, || {
            self.filter(rows)?;
            if let Some(path) = self.sorts_by() {
                let mut keyed: Vec<_> = rows.drain(..).map(|row| (row.at(path), row)).collect();
                keyed.sort_by(|left, right| compare(&left.0, &right.0));
                rows.extend(keyed.into_iter().map(|(_, row)| row));
            }
            Ok::<_, Error>(())
        })?;
        self.cut_page(rows, total)
    }

    fn cut_page<T>(&self, rows: &mut Vec<T>, total: usize) -> Result<Heading, Error> {
        if is_on(&self.sort_reverse) {
            rows.reverse();
        }
        let Some(page) = self.page else { return Ok(Heading(None)) };
        let (size, filtered) = (self.page_size.unwrap_or(100), rows.len());
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Error::BadRequest(format!(
                "page starts at 1, and page_size is from 1 to {MAX_PAGE_SIZE}"
            )));
        }
        let pages = filtered.div_ceil(size);
        if page > pages.max(1) {
            return Err(Error::PageOutOfRange(format!(
                "Page out of range, page: {page} page size: {size}, len: {filtered}"
            )));
        }
        rows.truncate(page * size);
        rows.drain(..(page - 1) * size);
        Ok(Heading(Some(format!(
            r#"{{"total_count":{total},"filtered_count":{filtered},"item_count":{},"page":{page},"page_count":{pages},"page_size":{size},"items":"#,
            rows.len()
        ))))
    }

    /// The row's chosen columns, each inside the objects that its path leads through.
    pub fn project(&self, row: impl Row) -> Value {
        let Some(columns) = self.columns.as_deref().filter(|columns| !columns.is_empty()) else {
            return row.whole();
        };
        let mut projected = Value::Object(Map::new());
        for (path, value) in columns.split(',').filter_map(|path| Some((path, row.at(path)?))) {
            *path.split('.').fold(&mut projected, |object, step| &mut object[step]) = value;
        }
        projected
    }

    /// One row at a time, so that a long list costs only its bytes.
    pub fn render(
        &self,
        Heading(heading): Heading,
        rows: impl ExactSizeIterator<Item = impl Row>,
    ) -> Response {
        let mut body = Vec::from(format!("{}[", heading.as_deref().unwrap_or_default()));
        paced(rows.len(), || {
            for (at, row) in rows.enumerate() {
                body.extend((at > 0).then_some(b','));
                serde_json::to_writer(&mut body, &self.project(row)).expect("a value is written to memory");
            }
        });
        body.extend(if heading.is_some() { "]}" } else { "]" }.bytes());
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }

    pub fn of(&self, rows: impl IntoIterator<Item = impl Row>) -> List {
        let mut rows = Vec::from_iter(rows);
        let heading = self.arrange(&mut rows)?;
        Ok(self.render(heading, rows.into_iter()))
    }

    /// As `of`, but unless a filter or an order reads them all, it describes only the items shown.
    pub fn describing<T>(&self, mut items: Vec<T>, describe: impl Fn(T) -> Value) -> List {
        let total = items.len();
        if self.filters_by().or(self.sorts_by()).is_some() {
            return paced(total, || self.of(items.into_iter().map(describe)));
        }
        let heading = self.cut_page(&mut items, total)?;
        Ok(self.render(heading, items.into_iter().map(describe)))
    }
}
