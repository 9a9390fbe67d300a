#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("scripts"), |input: &[u8]| leveret_fuzz::scripts(input));
