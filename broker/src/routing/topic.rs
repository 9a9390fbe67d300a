//! Topic matching. The sorted routes stand in for a trie: a node exists if some key starts with it.

use std::collections::HashSet;

use leveret_cluster::metadata::state::{Exchange, Route};

pub fn collect<'a>(exchange: &'a Exchange, key: &str, routes: &mut Vec<&'a Route>) {
    let words: Vec<_> = key.split('.').filter(|_| !key.is_empty()).collect();
    if words.is_empty() {
        super::with_key(exchange, "", routes);
    }
    let exists =
        |start: &str| exchange.routes_from(start).next().is_some_and(|route| route.key.starts_with(start));
    // A state is the start of a pattern, up to a dot, and the number of words that it has matched.
    // Each is visited once, which keeps patterns with many wildcards polynomial.
    let (mut pending, mut seen) = (vec![(String::new(), 0)], HashSet::new());
    while let Some((start, matched)) = pending.pop() {
        let literal = words.get(matched).copied().filter(|word| !["*", "#"].contains(word));
        let one_more = matched + 1..=words.len().min(matched + 1);
        let steps = [(literal, one_more.clone()), (Some("*"), one_more), (Some("#"), matched..=words.len())];
        for (word, reaches) in steps.into_iter().filter(|(_, reaches)| !reaches.is_empty()) {
            let Some(mut pattern) =
                word.map(|word| [&start, word].concat()).filter(|pattern| exists(pattern))
            else {
                continue;
            };
            if reaches.contains(&words.len()) && seen.insert((pattern.clone(), usize::MAX)) {
                super::with_key(exchange, &pattern, routes);
            }
            pattern.push('.');
            if exists(&pattern) {
                // A `#` that has reached this word before has also reached all later ones.
                pending.extend(
                    reaches
                        .map(|reach| (pattern.clone(), reach))
                        .take_while(|state| seen.insert(state.clone())),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use leveret_cluster::metadata::state::{Destination, ExchangeKind, ExchangeSpec};
    use leveret_proto::{QueueId, amqp::Table};
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    fn exchange(patterns: &[String]) -> Exchange {
        let route = |key: &String| Route {
            key: key.as_str().into(),
            destination: Destination::Queue(QueueId(1)),
            arguments: Table::new().into(),
        };
        let spec = ExchangeSpec {
            kind: ExchangeKind::Topic,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        };
        let mut exchange = Exchange::new(spec);
        patterns.iter().for_each(|pattern| exchange.add_route(route(pattern)));
        exchange
    }

    fn words(text: &str) -> Vec<&str> {
        text.split('.').filter(|_| !text.is_empty()).collect()
    }

    fn by_definition(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], key) => key.is_empty(),
            (["#", rest @ ..], key) => (0..=key.len()).any(|skipped| by_definition(rest, &key[skipped..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (*word == "*" || word == first) && by_definition(rest, others)
            }
            (_, []) => false,
        }
    }

    #[test]
    fn agrees_with_the_definition() {
        let mut random = StdRng::seed_from_u64(1);
        let mut text = || {
            let length = random.random_range(0..5);
            (0..length)
                .map(|_| *["a", "ab", "a-", "", "*", "#"].choose(&mut random).unwrap())
                .collect::<Vec<_>>()
                .join(".")
        };
        for _ in 0..1000 {
            let (exchange, key) = (exchange(&(0..20).map(|_| text()).collect::<Vec<_>>()), text());
            let mut found = Vec::new();
            collect(&exchange, &key, &mut found);
            found.sort();
            let expected =
                exchange.routes.iter().filter(|route| by_definition(&words(&route.key), &words(&key)));
            assert_eq!(found, expected.collect::<Vec<_>>(), "key {key:?}");
        }
    }

    #[test]
    fn many_wildcards_do_not_explode() {
        let (exchange, mut found) = (exchange(&["#.".repeat(127) + "z"]), Vec::new());
        collect(&exchange, &(".".repeat(254) + "z"), &mut found);
        assert_eq!(found.len(), 1);
    }
}
