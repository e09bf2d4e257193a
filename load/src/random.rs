//! Seeded random choices, and lengths of time that may vary.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// A fixed time such as `200ms`, or an even draw from a range such as `1s..3s`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span {
    least: Duration,
    most: Duration,
}

impl Span {
    pub(crate) fn is_zero(self) -> bool {
        self.most.is_zero()
    }

    pub(crate) fn draw(self, random: &mut fastrand::Rng) -> Duration {
        match self.most - self.least {
            Duration::ZERO => self.least,
            width => self.least + width.mul_f64(random.f64()),
        }
    }
}

impl From<Duration> for Span {
    fn from(time: Duration) -> Self {
        Self { least: time, most: time }
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        match [least, most].map(|time| humantime::parse_duration(time.trim())) {
            [Ok(least), Ok(most)] if least <= most && most <= LONGEST => Ok(Self { least, most }),
            _ => Err(format!("{text:?} is not a time such as 200ms, or a range such as 1s..3s")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, most] = [self.least, self.most].map(humantime::format_duration);
        if self.least == self.most { write!(f, "{least}") } else { write!(f, "{least}..{most}") }
    }
}

#[doc(hidden)]
impl TryFrom<toml::Value> for Span {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value
            .as_str()
            .ok_or(r#"a time is written in quotes, with its unit, as in "200ms""#)?
            .parse()
    }
}

/// The generator for the thing numbered `nth` under `seed`.
pub(crate) fn generator(seed: u64, nth: u64) -> fastrand::Rng {
    let mixed = |number| fastrand::Rng::with_seed(number).u64(..);
    fastrand::Rng::with_seed(mixed(mixed(seed) ^ nth))
}
