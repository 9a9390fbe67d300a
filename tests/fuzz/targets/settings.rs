#![no_main]

libfuzzer_sys::fuzz_target!(init: leveret_fuzz::sow("settings"), |input: &[u8]| leveret_fuzz::settings(input));
