//! `tidelog groups --validate-regex`.

use anyhow::Result;
use serde_json::json;
use tidelog_wire::pattern::Pattern;

use crate::failure::failure;
use crate::output::{inert, print, print_json};

pub fn run(pattern: &str, json: bool) -> Result<()> {
    match Pattern::new(pattern) {
        Ok(_) if json => print_json(&json!({"regex": pattern, "valid": true})),
        Ok(_) => print(format_args!("The regular expression `{}` is valid.", inert(pattern))),
        Err(reason) => Err(failure(
            format!("the regular expression `{}` is invalid: {reason}", inert(pattern)),
            "brokers take RE2 syntax, which has no look-around and no backreferences",
        )),
    }
}
