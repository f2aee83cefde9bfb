#![no_main]

use tidelog_fuzz::{sow, state};

libfuzzer_sys::fuzz_target!(init: sow(state::seeds), |input: &[u8]| {
    state::run(input);
});
