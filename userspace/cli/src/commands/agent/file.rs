//! The agent's TOML file. It may hold secrets, so no error repeats a value.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::{Args, Command};

use super::options::AgentOptions;

const MAX_BYTES: u64 = 1 << 20;

/// Removes the values that the parser quotes in a message, and keeps the names of keys.
fn redact(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let is_about_a_value = ["invalid ", "unknown variant"].iter().any(|start| found.starts_with(start));
    let found = if is_about_a_value { found.split(['"', '`']).next().unwrap_or_default().trim_end() } else { found };
    if expected.is_empty() { found.to_owned() } else { format!("{found}, expected {expected}") }
}

/// Names a character that pasting from a web page or a chat tends to bring, if one comes before the line's first string
/// or comment.
fn pasted_character(line: &str) -> Option<&'static str> {
    line.split(['"', '\'', '#']).next()?.chars().find_map(|c| match c {
        '\u{a0}' | '\u{200b}' | '\u{202f}' => Some("a no-break or invisible space"),
        '“' | '”' | '‘' | '’' => Some("curly quotes"),
        '`' => Some("a backtick"),
        _ => None,
    })
}

/// Parses the file. Each error begins with the number of its line.
fn parse(bytes: &[u8]) -> Result<AgentOptions, String> {
    let line_at = |offset: usize| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    let text = str::from_utf8(bytes)
        .map_err(|error| format!("line {}: this is not UTF-8; save the file as that", line_at(error.valid_up_to())))?;
    let describe_error = |error: toml::de::Error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let typed = text.lines().nth(line - 1).unwrap_or_default();
        if let Some(pasted) = pasted_character(typed) {
            return format!("line {line}: it has {pasted}, which TOML does not take; type the line again");
        }
        let key = typed.split_once('=').map_or("", |pair| pair.0.trim());
        let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        format!("line {line}: {}{}", if is_key { format!("{key}: ") } else { String::new() }, redact(error.message()))
    };
    let options: AgentOptions = toml::from_str(text).map_err(describe_error)?;
    // Every key after a table's heading is in that table. A `cgroup` that ended up among the labels would select the
    // whole host.
    let flags = AgentOptions::augment_args(Command::new(""));
    let is_misplaced = |key: &&String| flags.get_arguments().any(|flag| flag.get_id() == key.as_str());
    if let Some(key) = options.labels.keys().find(is_misplaced) {
        let line =
            text.lines().collect::<Vec<_>>().iter().rposition(|line| line.trim_start().starts_with(key.as_str()));
        return Err(format!(
            "line {}: {key} is a setting, but stands among the labels; move it above [labels]",
            line.unwrap_or(0) + 1
        ));
    }
    Ok(options)
}

pub fn read(path: &Path) -> Result<AgentOptions, String> {
    let mut bytes = Vec::new();
    let outcome = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    outcome.map_err(|error| format!("cannot read {}: {error}; give --config a TOML file", path.display()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{} is too large to be the agent's settings; give --config a TOML file", path.display()));
    }
    parse(&bytes).map_err(|why| format!("{}, {why}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use memsampler_session::MallocMode;

    use super::*;
    use crate::commands::agent::values::Period;

    #[test]
    fn a_flag_overrides_the_file_and_the_file_the_default() {
        let text = "\u{feff}comm = 'a'\r\nruntime = ['.NET']\r\ninterval = 30\r\nmax_overhead = 0.5\r\n\
                    output_dir = '/x'\r\noutput_size = '2 MB'\r\n[labels]\r\nzone = 'b'\r\nshard = 3\r\n";
        let label = vec![("zone".into(), "c".into())];
        let flags = AgentOptions { interval: Some(Period(Duration::from_secs(5))), label, ..AgentOptions::default() };
        let settings = flags.into_settings(parse(text.as_bytes()).unwrap()).unwrap();
        assert_eq!((settings.interval.as_secs(), settings.history.as_secs(), settings.output_size), (5, 600, 2 << 20));
        assert_eq!(settings.selection.describe(), "processes of the whole host named /a/ whose runtime is dotnet");
        assert_eq!(settings.selection.labels.iter().map(|label| &label.text).collect::<Vec<_>>(), ["3", "c"]);
        assert_eq!((settings.options.follow.malloc, settings.options.max_overhead), (MallocMode::Auto, 0.005));
    }

    #[test]
    fn an_error_names_its_line_and_no_secret() {
        let push = "[[push]]\nprotocol = 'otlp'\nurl = 'http://localhost'\n";
        for (text, expected) in [
            ("\n\ninterval = 'soon'".to_owned(), "line 3: interval: write a time"),
            ("cpu =\u{a0}true".into(), "line 1: it has a no-break"),
            ("comm = “hunter2”".into(), "line 1: it has curly quotes"),
            ("cgroup = ''".into(), "line 1: cgroup: write a path"),
            ("comm = [\n'a',\n'(']".into(), "line 3: not a regular expression: unclosed group"),
            ("cpu = true\noutputdir = 'x'".into(), "line 2: outputdir: unknown field"),
            ("[labels]\nzone = 'a'\ncgroup = '/x'".into(), "line 3: cgroup is a setting"),
            ("push = 'https://ada:hunter2@localhost'".into(), "line 1: push: invalid type"),
            ("[[push]]\nprotocol = 'hunter2'".into(), "line 2: protocol: unknown variant"),
            ("[[push]]\nurl = 'ftp://ada:hunter2@localhost'".into(), "line 2: url: "),
            (format!("{push}headers = 'Authorization: hunter2'"), "line 4: headers: "),
            (format!("{push}headers = {{ Authorization = hunter2 }}"), "line 4: headers: "),
            (format!("{push}headers = {{ Authorization = 'hunter2 }}"), "line 4: headers: "),
        ] {
            let error = parse(text.as_bytes()).err().unwrap();
            assert!(error.starts_with(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
