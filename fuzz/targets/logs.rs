#![no_main]

use tidelog_fuzz::{logs, sow};

libfuzzer_sys::fuzz_target!(init: sow(logs::seeds), |input: &[u8]| {
    logs::run(input);
});
