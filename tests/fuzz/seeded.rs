//! The fuzz targets' checks on a fixed series of mutated inputs.

#[path = "checks/mod.rs"]
pub mod checks;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

fn mutated(seeds: &[Vec<u8>], random: &mut StdRng) -> Vec<u8> {
    let mut input = seeds.choose(random).unwrap().clone();
    for _ in 0..random.random_range(0..4) {
        let (at, other) = (random.random_range(0..=input.len()), seeds.choose(random).unwrap());
        let end = input.len().min(at + random.random_range(0..4));
        let piece = match random.random_range(0..3) {
            0 => (at..end).map(|_| random.random()).collect(),
            1 => vec![*b"\0\x01\xff \n\r#'=9".choose(random).unwrap(); random.random_range(0..3)],
            _ => other.iter().skip(random.random_range(0..=other.len())).take(12).copied().collect(),
        };
        input.splice(at..end, piece);
    }
    input
}

macro_rules! seeded {
    ($($test:ident: $check:ident, $rounds:literal;)*) => {$(
        #[test]
        fn $test() {
            let (seeds, mut random) = (checks::seeds(stringify!($check)), StdRng::seed_from_u64(1));
            for input in (0..$rounds).map(|_| mutated(&seeds, &mut random)) {
                let outcome = std::panic::catch_unwind(|| checks::$check(&input));
                assert!(outcome.is_ok(), "with b\"{}\"", input.escape_ascii());
            }
        }
    )*};
}

seeded! {
    frames_are_refused_or_encode_to_the_same: frames, 5000;
    tables_are_refused_or_lose_no_byte: tables, 5000;
    damaged_journal_yields_no_wrong_message: journal, 300;
    damaged_segments_yield_no_wrong_message_and_forget_none: segments, 300;
    settings_are_read_or_refused_by_their_line: settings, 500;
    scripts_are_read_or_refused_by_their_line: scripts, 2000;
}
