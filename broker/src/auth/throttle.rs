//! How long a login waits after earlier ones have failed. Nobody is ever locked out. Pure.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    net::{IpAddr, Ipv6Addr},
    time::{Duration, Instant},
};

const FREE_FOR_ONE_NAME: u32 = 3;
const FREE_FOR_ALL_NAMES: u32 = 20;
const FIRST_WAIT: Duration = Duration::from_millis(125);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MOST_RECORDS: usize = 16_384;

/// A network, and the hash of a user's name or `None` for all names.
type Key = (IpAddr, Option<u64>);

/// The number of failures and the time of the last.
#[derive(Default)]
pub struct Throttle(HashMap<Key, (u32, Instant)>);

fn wait(failures: u32, free: u32) -> Duration {
    failures
        .checked_sub(free)
        .map_or(Duration::ZERO, |excess| LONGEST_WAIT.min(FIRST_WAIT * (1 << excess.min(8))))
}

impl Throttle {
    /// One IPv6 host commands a whole /64.
    fn key(&self, from: IpAddr, name: Option<&str>) -> Key {
        let network = match from {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        (network, name.map(|name| self.0.hasher().hash_one(name)))
    }

    fn failures(&self, key: &Key, now: Instant) -> u32 {
        self.0.get(key).filter(|(_, last)| now - *last < FORGET_AFTER).map_or(0, |(count, _)| *count)
    }

    /// For any attempt under this name from there, right or wrong.
    pub fn wait_before(&self, from: IpAddr, name: &str, now: Instant) -> Duration {
        wait(self.failures(&self.key(from, Some(name)), now), FREE_FOR_ONE_NAME)
    }

    pub fn succeeded(&mut self, from: IpAddr, name: &str) {
        self.0.remove(&self.key(from, Some(name)));
    }

    /// Returns how long to hold back the refusal, which slows one who tries many names and spares others there.
    pub fn failed(&mut self, from: IpAddr, name: &str, now: Instant) -> Duration {
        if self.0.len() >= MOST_RECORDS {
            let mut records: Vec<_> = self.0.drain().collect();
            records.sort_unstable_by_key(|(_, (count, last))| (now - *last < FORGET_AFTER, *count));
            self.0.extend(records.split_off(MOST_RECORDS / 2));
        }
        let [_, all] = [Some(name), None].map(|name| {
            let key = self.key(from, name);
            let count = self.failures(&key, now).saturating_add(1);
            self.0.insert(key, (count, now));
            count
        });
        wait(all, FREE_FOR_ALL_NAMES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wait_grows_for_one_name_from_one_place_and_ends_with_success_or_time() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let [here, next_door, elsewhere] =
            ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"].map(|ip| ip.parse().unwrap());
        let waits = [(); 8].map(|()| {
            throttle.failed(here, "app", now);
            throttle.wait_before(next_door, "app", now).as_millis()
        });
        assert_eq!(waits, [0, 0, 125, 250, 500, 1000, 2000, 2000]);
        assert!(throttle.wait_before(here, "other", now).is_zero());
        assert!(throttle.wait_before(elsewhere, "app", now).is_zero());
        assert!(throttle.wait_before(here, "app", now + FORGET_AFTER).is_zero());
        throttle.succeeded(here, "app");
        assert!(throttle.wait_before(here, "app", now).is_zero());
    }

    #[test]
    fn flood_of_names_is_slowed_bounded_and_wipes_no_record() {
        let (mut throttle, now, from) = (Throttle::default(), Instant::now(), [192, 0, 2, 1].into());
        (0..9).for_each(|_| _ = throttle.failed(from, "app", now));
        let last = (0..2 * MOST_RECORDS)
            .fold(Duration::ZERO, |_, name| throttle.failed(from, &name.to_string(), now));
        assert_eq!([last, throttle.wait_before(from, "app", now)], [LONGEST_WAIT; 2]);
        assert!(throttle.0.len() <= MOST_RECORDS + 1);
    }
}
