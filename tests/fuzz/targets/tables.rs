#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("tables"), |input: &[u8]| leveret_fuzz::tables(input));
