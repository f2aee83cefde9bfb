//! The command line of `tidelog replay`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use tidelog_client::TopicPartition;
use tidelog_replay::offsets_file::OffsetsFile;
use tidelog_replay::scope::Scope;
use tidelog_replay::{Aim, Target};
use tidelog_wire::Offset;

use crate::failure::misuse;
use crate::{text_file, time};

const TARGETS: &str = "Targets";
const RUNNING: &str = "While a replay waits";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, group = ArgGroup::new("target"))]
pub struct Args {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub group: String,
    /// A topic, or some of its partitions; may be repeated [default: all of the group's]
    #[arg(long = "topic", value_name = "TOPIC[:P,P]", requires = "target", conflicts_with = "skip")]
    pub topics: Vec<Scope>,
    /// Move the group. Without this, the command is a preview
    #[arg(long)]
    pub execute: bool,
    /// Pause each partition once its commit gets here: end, an offset or a time
    #[arg(long, value_name = "X", allow_hyphen_values = true, requires = "target", conflicts_with = "skip")]
    pub until: Option<String>,
    /// Create the group if it does not exist
    #[arg(long, requires = "target")]
    pub create: bool,
    /// Let --skip pass uncommitted records, and go ahead beside a consumer that assigns partitions by hand
    #[arg(long, requires = "target")]
    pub force: bool,
    /// Write the plan as CSV for --from-file, to FILE or else to stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", requires = "target")]
    pub export: Option<PathBuf>,
    /// With --skip and --execute, append the record to FILE as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,

    /// To each partition's first record
    #[arg(long, group = "target", help_heading = TARGETS)]
    to_earliest: bool,
    /// To each partition's end
    #[arg(long, group = "target", help_heading = TARGETS)]
    to_latest: bool,
    /// To where the group stands, or to the end where it has no commit
    #[arg(long, group = "target", help_heading = TARGETS)]
    to_current: bool,
    /// To this offset
    #[arg(long, group = "target", value_name = "OFFSET", help_heading = TARGETS)]
    to_offset: Option<i64>,
    /// Forward by N offsets, or back if N is negative
    #[arg(long, group = "target", value_name = "N", help_heading = TARGETS)]
    shift_by: Option<i64>,
    /// To the first record at or after this time
    #[arg(long, group = "target", value_name = "TIME", allow_hyphen_values = true, help_heading = TARGETS)]
    to_datetime: Option<String>,
    /// To the first record of the last DURATION, such as P1D or 90m
    #[arg(long, group = "target", value_name = "DURATION", allow_hyphen_values = true, help_heading = TARGETS)]
    by_duration: Option<String>,
    /// To the offsets in a CSV file
    #[arg(long, group = "target", value_name = "FILE", help_heading = TARGETS)]
    from_file: Option<PathBuf>,
    /// To where the group stood at this time
    #[arg(long, group = "target", value_name = "TIME", allow_hyphen_values = true, help_heading = TARGETS)]
    as_of: Option<String>,
    /// To where another group stands
    #[arg(long, group = "target", value_name = "GROUP", help_heading = TARGETS)]
    to_group: Option<String>,
    /// Back to the first record that `tidelog skips` lists and that still exists [default: of any entry]
    #[arg(long, group = "target", value_name = "ID", help_heading = TARGETS)]
    to_skipped: Option<Option<u64>>,
    /// Past one bad record
    #[arg(long, group = "target", value_name = "TOPIC:PARTITION:OFFSET", value_parser = record_place, help_heading = TARGETS)]
    skip: Option<(TopicPartition, Offset)>,
    /// Back before a reset that `tidelog history` lists [default: the latest]
    #[arg(long, group = "target", value_name = "ID", help_heading = TARGETS)]
    undo: Option<Option<u64>>,

    /// Give the replay up, if its offsets are not written yet
    #[arg(long, conflicts_with_all = ["target", "evict"], help_heading = RUNNING)]
    pub cancel: bool,
    /// Remove a hung member, by its member id or instance id; may be repeated
    #[arg(long, value_name = "MEMBER", help_heading = RUNNING)]
    pub evict: Vec<String>,
}

impl Args {
    /// The target, if there is one, and the words in which the history is to record it.
    pub fn aim(&self) -> Result<Option<(Aim, String)>> {
        if self.save.is_some() && self.skip.is_none() {
            return Err(misuse("--save is for the record of --skip", "--export FILE saves a plan"));
        }
        let rule = |target, how: &str| (Aim::Rule(target), how.to_owned());
        Ok(Some(match self {
            Args { to_earliest: true, .. } => rule(Target::Earliest, "--to-earliest"),
            Args { to_latest: true, .. } => rule(Target::Latest, "--to-latest"),
            Args { to_current: true, .. } => rule(Target::Current, "--to-current"),
            Args { to_offset: Some(to), .. } => {
                rule(Target::Offset(Offset(*to)), &format!("--to-offset {to}"))
            }
            Args { shift_by: Some(by), .. } => rule(Target::Shift(*by), &format!("--shift-by {by}")),
            Args { to_datetime: Some(text), .. } => {
                let time = time::understand(text)?;
                rule(Target::Time(time), &format!("--to-datetime {time}"))
            }
            Args { by_duration: Some(text), .. } => {
                rule(Target::Time(time::understand_duration(text)?), &format!("--by-duration {text}"))
            }
            Args { from_file: Some(path), .. } => {
                let name = path.display().to_string();
                (
                    Aim::File(OffsetsFile::parse(&name, &text_file::read(path)?)?),
                    format!("--from-file {name}"),
                )
            }
            Args { as_of: Some(text), .. } => {
                let time = time::understand(text)?;
                (Aim::AsOf(time), format!("--as-of {time}"))
            }
            Args { to_group: Some(other), .. } => (Aim::Group(other.clone()), format!("--to-group {other}")),
            Args { to_skipped: Some(id), .. } => (Aim::Skipped(*id), "--to-skipped".to_owned()),
            Args { skip: Some((partition, offset)), .. } => {
                (Aim::Skip(partition.clone(), *offset), format!("--skip {partition}:{offset}"))
            }
            Args { undo: Some(id), .. } => (Aim::Undo { id: *id, kept: None }, "--undo".to_owned()),
            _ => return Ok(None),
        }))
    }
}

fn record_place(text: &str) -> Result<(TopicPartition, Offset), &'static str> {
    let parts: Vec<&str> = text.split(':').map(str::trim).collect();
    if let [topic, index, offset] = parts[..]
        && !topic.is_empty()
        && let (Ok(index @ 0..), Ok(offset @ 0..)) = (index.parse(), offset.parse())
    {
        return Ok((TopicPartition::new(topic, index), Offset(offset)));
    }
    Err("write it like orders:0:950")
}
