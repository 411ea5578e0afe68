//! Values that are parsed in the same way after a flag and in the file. Parsing them during deserialization gives each
//! mistake its line number.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use memsampler_facts::units::{parse_size, parse_time};
use memsampler_runtimes::detect;
use regex::Regex;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::options::live::{Malloc, Rundown};
use crate::options::parsers::parse_percent;

/// Takes any plain value as the text that it would be after a flag.
struct ScalarVisitor<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("one text or number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        T::from_str(&format!("{number:?}")).map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<T, E> {
        self.visit_str(if flag { "true" } else { "false" })
    }
}

macro_rules! values {
    ($($name:ident($inner:ty) = $parse:expr;)*) => {$(
        #[derive(Clone)]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<$inner, String> = $parse;
                parse(text).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(ScalarVisitor(PhantomData))
            }
        }
    )*};
}

fn require<T>(value: T, is_valid: impl Fn(&T) -> bool, advice: &str) -> Result<T, String> {
    if is_valid(&value) { Ok(value) } else { Err(advice.to_owned()) }
}

fn one_of<T: ValueEnum>(text: &str) -> Result<T, String> {
    let names = T::value_variants().iter().filter_map(|value| Some(value.to_possible_value()?.get_name().to_owned()));
    T::from_str(text.trim(), true).map_err(|_| format!("write one of {}", names.collect::<Vec<_>>().join(", ")))
}

fn runtime(text: &str) -> Result<&'static str, String> {
    let text = text.trim().to_lowercase().replace(".net", "dotnet");
    let advice = || format!("write one of {}", detect::labels().collect::<Vec<_>>().join(", "));
    detect::labels().find(|name| *name == text).ok_or_else(advice)
}

/// Parses a regular expression. An empty one is refused, since it may come from an unset variable and would match every
/// process.
fn pattern(text: &str) -> Result<Regex, String> {
    let text = require(text, |text| !text.trim().is_empty(), "write a regular expression, such as ^nginx$")?;
    Regex::new(text).map_err(|error| {
        let text = error.to_string();
        format!("not a regular expression: {}", text.rsplit("error: ").next().unwrap_or_default())
    })
}

values! {
    Text(String) = |text| Ok(text.to_owned());
    PathValue(PathBuf) = |text| require(text.trim(), |text| !text.is_empty(), "write a path").map(PathBuf::from);
    Pattern(Regex) = pattern;
    Runtime(&'static str) = runtime;
    Time(Duration) = parse_time;
    Period(Duration) = |text| {
        let is_valid = |time: &Duration| time.subsec_nanos() == 0 && (1..=86_400).contains(&time.as_secs());
        require(parse_time(text)?, is_valid, "write whole seconds from 1s to 24h, such as 30s or 5m")
    };
    Size(u64) = parse_size;
    SizeLimit(u64) = |text| require(parse_size(text)?, |&size| size >= 16 << 10, "write at least 16KiB, such as 500MB");
    Count(usize) = |text| {
        require(text.trim().parse().unwrap_or(0), |&count| count > 0, "write a whole number above 0")
    };
    Percent(f64) = parse_percent;
    MallocChoice(Malloc) = one_of;
    RundownChoice(Rundown) = one_of;
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a text in quotes, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(entries))
    }
}

pub fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    from.deserialize_any(ListVisitor(PhantomData))
}
