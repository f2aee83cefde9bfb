//! Writes Prometheus's text format as it goes, since a scrape can have a million lines.

use std::io::{self, Write};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Text<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    name: &'static str,
    outcome: io::Result<()>,
}

/// Labels in their written form. One set starts another, so that shared ones are escaped once.
#[derive(Clone, Default)]
pub struct Labels(Vec<u8>);

pub trait Number: Copy {
    fn write(self, out: &mut Vec<u8>);
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn write(self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes());
            }
        }
    )*};
}
integers!(i32, i64, u64, usize);

impl Number for f64 {
    /// To a thousandth, which is as much as any measure here means.
    fn write(self, out: &mut Vec<u8>) {
        let thousandths = (self.max(0.0) * 1000.0).round() as u64;
        (thousandths / 1000).write(out);
        if !thousandths.is_multiple_of(1000) {
            out.push(b'.');
            out.extend([100, 10, 1].map(|place| b'0' + (thousandths / place % 10) as u8));
        }
    }
}

impl Labels {
    pub fn and(&self, name: &str, value: &str) -> Self {
        let mut labels = self.0.clone();
        labels.extend_from_slice(if labels.is_empty() { b"" } else { b"," });
        labels.extend_from_slice(name.as_bytes());
        labels.extend_from_slice(b"=\"");
        for byte in value.bytes() {
            match byte {
                b'\\' | b'"' => labels.extend([b'\\', byte]),
                b'\n' => labels.extend(b"\\n"),
                _ => labels.push(byte),
            }
        }
        labels.push(b'"');
        Self(labels)
    }

    pub fn of(name: &str, value: &str) -> Self {
        Self::default().and(name, value)
    }
}

impl<'a> Text<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, buffer: Vec::new(), name: "", outcome: Ok(()) }
    }

    /// Starts a family. Its type follows from its name, as Prometheus's conventions have it.
    pub fn family(&mut self, name: &'static str, help: &str) {
        let kind = match name.rsplit('_').next() {
            Some("total") => "counter",
            // The exporters chose these names, which a gauge may not have.
            Some("sum") => "untyped",
            _ => "gauge",
        };
        self.name = name;
        self.buffer.extend(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n").bytes());
    }

    /// An unknown value has no line.
    pub fn sample(&mut self, labels: &Labels, value: Option<impl Number>) {
        self.line(labels, None, value);
    }

    /// With the partition as one more label, and then `more`.
    pub fn partition(&mut self, labels: &Labels, (index, more): (i32, &Labels), value: Option<impl Number>) {
        self.line(labels, Some((index, more)), value);
    }

    fn line(&mut self, labels: &Labels, partition: Option<(i32, &Labels)>, value: Option<impl Number>) {
        let Some(value) = value.filter(|_| self.outcome.is_ok()) else { return };
        let line = &mut self.buffer;
        line.extend_from_slice(self.name.as_bytes());
        if !labels.0.is_empty() {
            line.push(b'{');
            line.extend_from_slice(&labels.0);
            if let Some((index, Labels(more))) = partition {
                line.extend_from_slice(b",partition=\"");
                index.write(line);
                line.extend_from_slice(if more.is_empty() { b"\"" } else { b"\"," });
                line.extend_from_slice(more);
            }
            line.push(b'}');
        }
        line.push(b' ');
        value.write(line);
        line.push(b'\n');
        if line.len() >= BUFFER_BYTES {
            self.outcome = self.out.write_all(line);
            line.clear();
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.outcome.and_then(|()| self.out.write_all(&self.buffer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        let mut out = Vec::new();
        let mut text = Text::new(&mut out);
        text.family("lag", "Lag.");
        text.sample(&Labels::default(), None::<u64>);
        text.partition(&Labels::of("group", "a\"} 1\nb\\"), (3, &Labels::of("host", "é")), Some(12.05));
        text.finish().unwrap();
        let line = r#"lag{group="a\"} 1\nb\\",partition="3",host="é"} 12.050"#;
        assert_eq!(String::from_utf8(out).unwrap(), format!("# HELP lag Lag.\n# TYPE lag gauge\n{line}\n"));
    }
}
