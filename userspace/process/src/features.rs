//! The switch that turns optional features off.

/// Whether `MEMSAMPLER_DISABLE` names this feature, so that its fallback is used.
pub fn is_disabled(feature: &str) -> bool {
    std::env::var("MEMSAMPLER_DISABLE").is_ok_and(|features| features.split(',').any(|named| named == feature))
}
