//! Names a process after its assembly. `dotnet Shop.dll` runs under the name `dotnet`, but users know it as Shop.

const HOST: &str = "dotnet";

pub(super) fn path<'a>(comm: &str, arguments: &'a [String]) -> Option<&'a str> {
    arguments.iter().skip(1).find_map(|argument| argument.strip_suffix(".dll")).filter(|_| comm == HOST)
}

/// The user may type the assembly's name with or without its extension.
pub(super) fn matches_name(comm: &str, arguments: &[String], wanted: &str) -> bool {
    let assembly = arguments.get(1).and_then(|path| path.rsplit('/').next()?.strip_suffix(".dll"));
    comm == HOST && assembly == Some(wanted.strip_suffix(".dll").unwrap_or(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_goes_by_its_assembly() {
        let arguments = |words: [&str; 2]| words.map(str::to_owned);
        assert!(matches_name("dotnet", &arguments(["dotnet", "/app/Shop.dll"]), "Shop"));
        assert!(!matches_name("vim", &arguments(["vim", "Shop.dll"]), "Shop"));
    }
}
