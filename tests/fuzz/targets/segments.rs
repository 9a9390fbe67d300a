#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("segments"), |input: &[u8]| leveret_fuzz::segments(input));
