#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("journal"), |input: &[u8]| leveret_fuzz::journal(input));
