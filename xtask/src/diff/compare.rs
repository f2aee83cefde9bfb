//! Finds where two brokers' transcripts of one case part ways.

use kafka_protocol::messages::ApiKey;

use super::plan::Case;
use super::session::{Part, Step};
use super::value::Value;

pub const ABSENT: &str = "absent";

/// The path of a difference in the outcome as a whole, such as a hang-up in place of a reply.
const WHOLE: &str = "reply";

pub struct Difference {
    pub case: Case,
    pub part: String,
    pub step: String,
    pub api: ApiKey,
    pub version: i16,
    /// Such as `topics[~0orders].partitions[0].error_code`.
    pub path: String,
    pub reference: String,
    pub subject: String,
    pub request: String,
}

impl Difference {
    pub fn place(&self) -> String {
        let names = [self.case.scenario.name, &self.part, &self.step];
        names.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>().join(" / ")
    }

    pub fn is_verdict(&self) -> bool {
        self.path == WHOLE || self.path.ends_with("error_code")
    }

    /// Once one broker has done what the other refused, later steps would only repeat the news.
    fn parts_the_states(&self) -> bool {
        use ApiKey::*;
        let changes_state = matches!(
            self.api,
            Produce
                | OffsetCommit
                | OffsetDelete
                | JoinGroup
                | SyncGroup
                | LeaveGroup
                | DeleteGroups
                | CreateTopics
                | DeleteTopics
                | CreatePartitions
                | DeleteRecords
                | AlterConfigs
                | IncrementalAlterConfigs
        );
        let both_refused = self.path != WHOLE && self.reference != "0" && self.subject != "0";
        changes_state && (self.is_verdict() && !both_refused || self.path.ends_with("generation_id"))
    }
}

/// The differences in one part, and the steps that were compared to find them.
pub fn parts<'a>(case: Case, reference: &'a Part, subject: &Part) -> (Vec<Difference>, &'a [Step]) {
    let mut differences = Vec::new();
    let difference = |step: &Step, (path, reference_value, subject_value)| Difference {
        case,
        part: reference.label.clone(),
        step: step.label.clone(),
        api: step.api,
        version: step.version,
        path,
        reference: reference_value,
        subject: subject_value,
        request: step.request.to_string(),
    };
    let mut compared = 0;
    for (theirs, ours) in reference.steps.iter().zip(&subject.steps) {
        if (&theirs.label, theirs.api) != (&ours.label, ours.api) {
            break;
        }
        compared += 1;
        let mut found = Vec::new();
        values("", &theirs.outcome, &ours.outcome, &mut found);
        let first_new = differences.len();
        differences.extend(found.into_iter().map(|found| difference(theirs, found)));
        if differences[first_new..].iter().any(Difference::parts_the_states) {
            return (differences, &reference.steps[..compared]);
        }
    }
    let went_alike = compared == reference.steps.len().max(subject.steps.len()) && subject.failure.is_none();
    if !went_alike && (differences.is_empty() || subject.failure.is_some()) {
        let next = |part: &Part| match (part.steps.get(compared), &part.failure) {
            (_, Some(failure)) => format!("failed: {failure}"),
            (Some(step), None) => format!("went on to {}", step.label),
            (None, None) => "finished".to_owned(),
        };
        let (label, request, outcome) = (String::new(), Value::null(), Value::null());
        let whole = Step { label, api: case.scenario.api, version: case.version, request, outcome };
        differences.push(difference(&whole, ("scenario".to_owned(), next(reference), next(subject))));
    }
    (differences, &reference.steps[..compared])
}

type Found = Vec<(String, String, String)>;

fn values(path: &str, reference: &Value, subject: &Value, found: &mut Found) {
    match (reference, subject) {
        _ if reference == subject => {}
        (Value::Fields(theirs), Value::Fields(ours)) => {
            let within =
                |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
            let pairs = || theirs.iter().zip(ours);
            // Beside different error codes, the other fields differ as a matter of course.
            let verdict = pairs().find(|(theirs, ours)| theirs.0 == "error_code" && theirs != ours);
            for (theirs, ours) in verdict.map_or_else(|| pairs().collect(), |verdict| vec![verdict]) {
                values(&within(&theirs.0), &theirs.1, &ours.1, found);
            }
        }
        (Value::Keyed(theirs), Value::Keyed(ours)) => {
            let mut unmatched: Vec<_> = ours.iter().collect();
            for (key, theirs) in theirs {
                let ours = unmatched.iter().position(|ours| &ours.0 == key).map(|at| &unmatched.remove(at).1);
                elements(format!("{path}[{key}]"), Some(theirs), ours, found);
            }
            for (key, ours) in unmatched {
                elements(format!("{path}[{key}]"), None, Some(ours), found);
            }
        }
        (Value::List(theirs), Value::List(ours)) => {
            for index in 0..theirs.len().max(ours.len()) {
                elements(format!("{path}[{index}]"), theirs.get(index), ours.get(index), found);
            }
        }
        _ => {
            let path = if path.is_empty() { WHOLE } else { path };
            found.push((path.to_owned(), reference.to_string(), subject.to_string()));
        }
    }
}

fn elements(path: String, reference: Option<&Value>, subject: Option<&Value>, found: &mut Found) {
    let show = |value: Option<&Value>| value.map_or_else(|| ABSENT.to_owned(), Value::to_string);
    match (reference, subject) {
        (Some(reference), Some(subject)) => values(&path, reference, subject, found),
        _ => found.push((path, show(reference), show(subject))),
    }
}

#[cfg(test)]
mod tests {
    use super::super::scenarios;
    use super::*;

    fn compare(reference: &[(ApiKey, Value)], subject: &[(ApiKey, Value)]) -> Vec<String> {
        let step = |(api, outcome): (ApiKey, Value)| Step {
            label: "step".to_owned(),
            api,
            version: 0,
            request: Value::null(),
            outcome,
        };
        let part = |steps: &[_]| Part { steps: steps.iter().cloned().map(step).collect(), ..Part::default() };
        let case = Case { scenario: scenarios::all().next().unwrap(), version: 0, seed: 0 };
        let (differences, _) = parts(case, &part(reference), &part(subject));
        differences
            .iter()
            .map(|found| format!("{} {} {}", found.path, found.reference, found.subject))
            .collect()
    }

    fn reply(api: ApiKey, partitions: &[(i32, i16, i64)]) -> (ApiKey, Value) {
        let partitions = partitions.iter().map(|(index, error, offset)| {
            let fields = [("error_code", Value::atom(error)), ("offset", Value::atom(offset))];
            (index.to_string(), Value::fields(fields))
        });
        (api, Value::fields([("partitions", Value::Keyed(partitions.collect()))]))
    }

    #[test]
    fn a_missing_element_does_not_shift_the_others() {
        let theirs = reply(ApiKey::Fetch, &[(0, 0, 5), (1, 0, 6)]);
        let ours = reply(ApiKey::Fetch, &[(1, 0, 7)]);
        let expected = ["partitions[0] {error_code=0 offset=5} absent", "partitions[1].offset 6 7"];
        assert_eq!(compare(&[theirs], &[ours]), expected);
    }

    #[test]
    fn a_refused_write_is_one_difference_however_much_follows_from_it() {
        let theirs = [reply(ApiKey::Produce, &[(0, 0, 5)]), reply(ApiKey::Fetch, &[(0, 0, 6)])];
        let ours = [reply(ApiKey::Produce, &[(0, 2, -1)]), reply(ApiKey::Fetch, &[(0, 0, 5)])];
        assert_eq!(compare(&theirs, &ours), ["partitions[0].error_code 0 2"]);
    }

    #[test]
    fn a_transcript_that_ends_early_differs() {
        assert_eq!(compare(&[reply(ApiKey::Fetch, &[])], &[]), ["scenario went on to step finished"]);
    }
}
