//! The samples of a pprof file.

use prost::Message;

/// A pprof file's original samples. They are kept because the metrics cannot represent every sample type or value.
#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// What each sample's values mean.
    #[prost(message, repeated, tag = "2")]
    pub sample_types: Vec<SampleType>,
    /// The name of the sample type to show first. If it is empty, the last type is shown.
    #[prost(string, tag = "3")]
    pub default_sample_type: String,
    /// What was counted between samples.
    #[prost(message, optional, tag = "4")]
    pub period_type: Option<SampleType>,
    /// How much of `period_type` lies between two samples.
    #[prost(int64, tag = "5")]
    pub period: i64,
    /// The file's comments.
    #[prost(string, repeated, tag = "6")]
    pub comments: Vec<String>,
    /// The frames that pprof should hide, as a regular expression.
    #[prost(string, tag = "7")]
    pub drop_frames: String,
    /// The frames that pprof should keep even if they match `drop_frames`.
    #[prost(string, tag = "8")]
    pub keep_frames: String,
    /// Each sample's stack.
    #[prost(uint32, repeated, tag = "9")]
    pub stacks: Vec<u32>,
    /// Each sample's labels.
    #[prost(uint32, repeated, tag = "10")]
    pub label_sets: Vec<u32>,
    /// For each sample in turn, one value of each type.
    #[prost(sint64, repeated, tag = "11")]
    pub values: Vec<i64>,
    /// The metric to show by default.
    #[prost(enumeration = "super::Metric", optional, tag = "12")]
    pub default_metric: Option<i32>,
}

/// The meaning of a sample value, such as `inuse_space` in `bytes`.
#[derive(Clone, PartialEq, Message)]
pub struct SampleType {
    /// What is measured.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its unit.
    #[prost(string, tag = "2")]
    pub unit: String,
}

impl Profile {
    /// Each sample's stack, label set and values.
    pub fn samples(&self) -> impl Iterator<Item = (u32, u32, &[i64])> {
        let values = self.values.chunks_exact(self.sample_types.len().max(1));
        self.stacks.iter().zip(&self.label_sets).zip(values).map(|((&stack, &labels), values)| (stack, labels, values))
    }
}
