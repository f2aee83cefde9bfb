//! The kinds of value that a setting can take.

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Flag,
    /// A flag for something that Tidelog does not have, which is named.
    Off(&'static str),
    Int(i32, i32),
    /// With its minimum.
    Long(i64),
    Ratio,
    Text,
    /// Text that no listing shows.
    Secret,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// `partition:broker` pairs, or `*`.
    Replicas,
}

/// The items of a list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    pub(crate) const fn at_least(minimum: i32) -> Self {
        Self::Int(minimum, i32::MAX)
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Replicas)
    }

    /// On a fault, says what was expected.
    pub(crate) fn check(self, value: &str) -> Result<(), String> {
        let is = |word: &str| value.eq_ignore_ascii_case(word);
        let is_pair = |item: &str| {
            item.split_once(':').is_some_and(|(a, b)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok())
        };
        let holds = match self {
            Self::Flag => is("true") || is("false"),
            Self::Off(_) => is("false"),
            Self::Int(min, max) => value.parse().is_ok_and(|number| (min..=max).contains(&number)),
            Self::Long(min) => value.parse::<i64>().is_ok_and(|number| number >= min),
            Self::Ratio => value.parse().is_ok_and(|number| (0.0..=1.0).contains(&number)),
            Self::Text | Self::Secret => true,
            Self::OneOf(words) => words.contains(&value),
            Self::ListOf(words) => {
                value.is_empty() || value.split(',').all(|item| words.contains(&item.trim()))
            }
            Self::Replicas => is("*") || items(value).all(is_pair),
        };
        if holds { Ok(()) } else { Err(self.expected()) }
    }

    /// What it takes, in words.
    pub fn expected(self) -> String {
        match self {
            Self::Flag => "true or false".into(),
            Self::Off(lacking) => format!("false, since Tidelog has no {lacking}"),
            Self::Int(min, max) => format!("a whole number from {min} to {max}"),
            Self::Long(i64::MIN) => "a whole number".into(),
            Self::Long(min) => format!("a whole number of at least {min}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::Text => "text".into(),
            Self::Secret => "a secret".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::ListOf(words) => format!("a list of {}", words.join(", ")),
            Self::Replicas => "a list of partition:broker, or *".into(),
        }
    }

    /// A valid value as Kafka shows it.
    pub fn canonical(self, value: &str) -> String {
        let value = value.trim();
        match self {
            Self::Flag | Self::Off(_) => value.to_ascii_lowercase(),
            Self::Int(..) | Self::Long(_) => value.parse::<i64>().unwrap_or_default().to_string(),
            Self::Ratio => format!("{:?}", value.parse::<f64>().unwrap_or_default()),
            Self::Text | Self::Secret | Self::OneOf(_) => value.to_owned(),
            Self::ListOf(_) | Self::Replicas => items(value).collect::<Vec<_>>().join(","),
        }
    }
}
