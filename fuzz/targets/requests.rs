#![no_main]

use tidelog_fuzz::{requests, sow};

libfuzzer_sys::fuzz_target!(init: sow(requests::seeds), |input: &[u8]| {
    requests::run(input);
});
