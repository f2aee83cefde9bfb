//! The command line of `kafka-consumer-groups.sh`.

use std::path::PathBuf;

use clap::ArgGroup;
use tidelog_replay::scope::Scope;

#[derive(clap::Args)]
#[command(version, allow_negative_numbers = true)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(group = ArgGroup::new("which").conflicts_with("validate_regex"))]
#[command(group = ArgGroup::new("view").conflicts_with_all(["delete", "reset_offsets", "delete_offsets"]))]
#[command(group = ArgGroup::new("target").conflicts_with_all(NOT_A_RESET))]
pub struct Args {
    /// List the consumer groups
    #[arg(long, group = "action", conflicts_with_all = ["groups", "topics", "members", "offsets"])]
    pub list: bool,
    /// Show groups' offsets and lag, or with --members or --state those
    #[arg(long, group = "action", requires = "which", conflicts_with = "topics")]
    pub describe: bool,
    /// Delete groups that have no members, with their offsets
    #[arg(long, group = "action", requires = "which", conflicts_with_all = ["topics", "dry_run"])]
    pub delete: bool,
    /// Move the offsets of groups that have no members. Only a preview without --execute
    #[arg(long, group = "action", requires_all = ["which", "target"])]
    pub reset_offsets: bool,
    /// Delete one group's offsets for some topics
    #[arg(long, group = "action", requires_all = ["groups", "topics"], conflicts_with_all = ["all_groups", "dry_run"])]
    pub delete_offsets: bool,
    /// Check the syntax of a pattern to subscribe with
    #[arg(long, group = "action", value_name = "REGEX", allow_hyphen_values = true)]
    pub validate_regex: Option<String>,

    /// A group to act on; may be repeated
    #[arg(long = "group", group = "which", value_name = "GROUP")]
    pub groups: Vec<String>,
    /// Act on every consumer group
    #[arg(long, group = "which")]
    pub all_groups: bool,
    /// A topic, or some of its partitions; may be repeated
    #[arg(long = "topic", value_name = "TOPIC[:P,P]")]
    pub topics: Vec<Scope>,
    /// Every partition that the group has a commit for
    #[arg(long)]
    pub all_topics: bool,
    /// How long to wait for a broker and to keep trying [default: 30000]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,

    /// Show each partition's offsets and lag (the default)
    #[arg(long, group = "view", help_heading = VIEWS)]
    pub offsets: bool,
    /// Show each member
    #[arg(long, group = "view", help_heading = VIEWS)]
    pub members: bool,
    /// Show each group's state. With --list, a value such as stable,empty keeps only those
    #[arg(long, group = "view", value_name = "STATES", num_args = 0..=1, default_missing_value = "", help_heading = VIEWS)]
    pub state: Option<String>,
    /// With --list, show each group's type. A value such as classic,consumer keeps only those
    #[arg(long = "type", value_name = "TYPES", num_args = 0..=1, default_missing_value = "", help_heading = VIEWS)]
    pub kind: Option<String>,
    /// With --describe, add epochs and assignments
    #[arg(long, help_heading = VIEWS)]
    pub verbose: bool,

    /// To each partition's first record
    #[arg(long, group = "target", help_heading = RESETS)]
    pub to_earliest: bool,
    /// To each partition's end
    #[arg(long, group = "target", help_heading = RESETS)]
    pub to_latest: bool,
    /// To where the group stands, or to the end where it has no commit
    #[arg(long, group = "target", help_heading = RESETS)]
    pub to_current: bool,
    /// To this offset
    #[arg(long, group = "target", value_name = "OFFSET", help_heading = RESETS)]
    pub to_offset: Option<i64>,
    /// Forward by N offsets, or back if N is negative
    #[arg(long, group = "target", value_name = "N", help_heading = RESETS)]
    pub shift_by: Option<i64>,
    /// To the first record at or after this time
    #[arg(long, group = "target", value_name = "TIME", help_heading = RESETS)]
    pub to_datetime: Option<String>,
    /// To the first record of the last DURATION, such as P1D or 90m
    #[arg(long, group = "target", value_name = "DURATION", allow_hyphen_values = true, help_heading = RESETS)]
    pub by_duration: Option<String>,
    /// To the offsets in a CSV file
    #[arg(long, group = "target", value_name = "FILE", help_heading = RESETS)]
    pub from_file: Option<PathBuf>,
    /// Only show the new offsets (the default)
    #[arg(long, conflicts_with = "execute", help_heading = RESETS)]
    pub dry_run: bool,
    /// Write the new offsets
    #[arg(long, help_heading = RESETS)]
    pub execute: bool,
    /// Print the new offsets as CSV, for --from-file
    #[arg(long, conflicts_with = "json", help_heading = RESETS)]
    pub export: bool,
}

const NOT_A_RESET: [&str; 5] = ["list", "describe", "delete", "delete_offsets", "validate_regex"];
const VIEWS: &str = "With --list and --describe";
const RESETS: &str = "With --reset-offsets";
