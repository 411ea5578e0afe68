//! The list of runtimes.

use crate::api::descriptor::Runtime;

/// Every runtime, in order of preference as a source of names.
pub static RUNTIMES: &[&Runtime] = &[
    &crate::dotnet::RUNTIME,
    &crate::jvm::RUNTIME,
    &crate::v8::RUNTIME,
    &crate::python::RUNTIME,
    &crate::go::RUNTIME,
    &crate::mono::RUNTIME,
];

/// The runtime that a recording names so, as in `OpenJDK 17.0.2`.
pub fn runtime_titled(name: &str) -> Option<&'static Runtime> {
    let title = name.split(' ').next()?;
    RUNTIMES.iter().copied().find(|runtime| runtime.titles.contains(&title))
}
