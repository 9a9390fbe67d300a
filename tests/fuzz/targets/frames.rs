#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("frames"), |input: &[u8]| leveret_fuzz::frames(input));
