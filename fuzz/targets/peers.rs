#![no_main]

use tidelog_fuzz::{peers, sow};

libfuzzer_sys::fuzz_target!(init: sow(peers::seeds), |input: &[u8]| {
    peers::run(input);
});
