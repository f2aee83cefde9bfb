//! Samples, round by round, and the Markdown table that sums them up.

use std::fmt::Write;

use super::figures::Better;

/// The rounds whose ratios show the spread. Earlier ones may still have been warming the JVM.
const LAST_ROUNDS: usize = 3;
/// A best figure that has improved by less than this for so many rounds has settled.
const SETTLED_WITHIN: f64 = 1.05;
pub const SETTLED_ROUNDS: usize = 2;

/// A broker that promises less than the Kafka beside it, and so gets no ratio.
pub const NOT_WAITING: &str = "Tidelog, not waiting for syncs";

pub struct Row {
    name: String,
    better: Better,
    /// For each broker, Kafka first, one sample a round.
    samples: Vec<Vec<f64>>,
}

impl Row {
    pub fn new(name: String, better: Better, brokers: usize) -> Row {
        Row { name, better, samples: vec![Vec::new(); brokers] }
    }

    /// Of Kafka and one other broker, where less is better.
    pub fn cost(name: &str) -> Row {
        Row::new(name.to_owned(), Better::Lower, 2)
    }

    pub fn add(&mut self, broker: usize, sample: f64) {
        self.samples[broker].push(sample);
    }

    pub fn kafka_has_settled(&self) -> bool {
        self.first_has_settled_for(SETTLED_ROUNDS)
    }

    pub fn first_has_settled_for(&self, rounds: usize) -> bool {
        let kafka = &self.samples[0];
        let earlier = &kafka[..kafka.len().saturating_sub(rounds)];
        !earlier.is_empty() && self.times_better(self.figure(kafka), self.figure(earlier)) < SETTLED_WITHIN
    }

    fn figure(&self, samples: &[f64]) -> f64 {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        match self.better {
            Better::Lower => sorted[0],
            Better::Higher => sorted[sorted.len() - 1],
            Better::LowerAsARule => sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]),
        }
    }

    fn times_better(&self, sample: f64, other: f64) -> f64 {
        match self.better {
            Better::Lower | Better::LowerAsARule => other / sample,
            Better::Higher => sample / other,
        }
    }

    fn markdown(&self, subjects: &[&str]) -> String {
        let kafka = &self.samples[0];
        let mut line = format!("| {} | {} |", self.name, rounded(self.figure(kafka)));
        for (subject, ours) in subjects.iter().zip(&self.samples[1..]) {
            if *subject == NOT_WAITING {
                _ = write!(line, " {} |", rounded(self.figure(ours)));
                continue;
            }
            let rounds = ours.iter().zip(kafka).rev().take(LAST_ROUNDS);
            let mut ratios: Vec<_> = rounds.map(|(&ours, &kafka)| self.times_better(ours, kafka)).collect();
            ratios.sort_by(f64::total_cmp);
            let spread = match ratios[..] {
                [least, .., most] => format!(" ({} to {})", rounded(least), rounded(most)),
                _ => String::new(),
            };
            let ratio = self.times_better(self.figure(ours), self.figure(kafka));
            _ = write!(line, " {} | **{}**{spread} |", rounded(self.figure(ours)), rounded(ratio));
        }
        line
    }
}

/// `subjects` heads the columns after Kafka's.
pub fn markdown(title: &str, subjects: &[&str], rows: &[Row]) -> String {
    let ratio = |subject| (subject != NOT_WAITING).then_some("Times better");
    let columns = Vec::from_iter(subjects.iter().flat_map(|&it| [Some(it), ratio(it)]).flatten());
    let (headings, rule) = (columns.join(" | "), "--:|".repeat(columns.len()));
    let rows: String = rows.iter().map(|row| row.markdown(subjects) + "\n").collect();
    format!("### {title}\n\n| Figure | Kafka | {headings} |\n|---|--:|{rule}\n{rows}")
}

/// Three digits, which is more than a run repeats to.
pub fn rounded(number: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(better: Better, kafka: &[f64], ours: &[f64]) -> Row {
        Row { name: "x".to_owned(), better, samples: vec![kafka.into(), ours.into()] }
    }

    #[test]
    fn each_broker_shows_its_best_and_the_spread_leaves_out_the_cold_round() {
        let cost = row(Better::Lower, &[48.0, 9.0, 8.0, 10.0], &[2.0, 3.0, 2.5, 2.5]);
        assert_eq!(cost.markdown(&["Tidelog"]), "| x | 8.00 | 2.00 | **4.00** (3.00 to 4.00) |");
    }

    #[test]
    fn a_percentile_shows_the_middle_round() {
        let waits = row(Better::LowerAsARule, &[8.0, 9.0, 9.0, 10.0], &[600.0, 3.0, 16.0, 20.0]);
        assert_eq!(waits.markdown(&[NOT_WAITING]), "| x | 9.00 | 18.0 |");
    }

    #[test]
    fn a_loss_is_a_ratio_below_one_whichever_way_is_better() {
        assert_eq!(
            row(Better::Higher, &[200.0], &[50.0]).markdown(&["Tidelog"]),
            "| x | 200 | 50.0 | **0.250** |"
        );
        assert_eq!(
            row(Better::Lower, &[50.0], &[200.0]).markdown(&["Tidelog"]),
            "| x | 50.0 | 200 | **0.250** |"
        );
    }

    #[test]
    fn kafka_has_settled_after_two_rounds_without_a_clear_gain() {
        let settled = |kafka| row(Better::Lower, kafka, &[]).kafka_has_settled();
        assert!(!settled(&[9.0, 9.0]));
        assert!(!settled(&[12.0, 9.0, 9.1]));
        assert!(settled(&[12.0, 9.0, 9.1, 8.8]));
    }
}
