//! `memsampler completions` and `memsampler man`, both made from the command line's own definition.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

const EXIT_STATUSES: &[(&str, &str)] = &[
    ("0", "Success, also after SIGINT or SIGTERM."),
    ("1", "Any failure but a wrong command line."),
    ("2", "A wrong command line."),
    ("3", "With --fail-on-leak: more than that has leaked."),
    ("4", "With --fail-on-leak: the recording cannot tell."),
    ("5", "The OOM killer took the target."),
    ("COMMAND's", "With -- COMMAND."),
];

const ENVIRONMENT: &[(&str, &str)] = &[
    ("NO_COLOR", "If it is not empty: no colours, and no bold, faint or reversed text."),
    ("TERM", "If it is unset or dumb: no escape sequences, no progress line, and no top."),
    ("LC_ALL, LC_CTYPE, LANG", "top draws with ASCII alone unless the first of these that is set names UTF-8."),
    ("SUDO_UID, SUDO_GID", "The owner of the files that memsampler creates."),
    ("DEBUGINFOD_URLS", "The debuginfod servers to use, when an option asks for them."),
    ("XDG_CACHE_HOME", "Where downloaded symbols are kept; ~/.cache by default."),
    ("SSL_CERT_FILE", "The certificates that the agent trusts when it pushes over HTTPS."),
    ("MEMSAMPLER_DEBUG", "If it is set: show libbpf's and the verifier's messages."),
    (
        "MEMSAMPLER_DISABLE",
        "Shortcuts to do without, joined by commas: uprobe-sessions, moved-probes, return-probes, lock-hook, jvm-names, \
         jvm-frames.",
    ),
];

const EXAMPLES: &[(&str, &str)] = &[
    ("sudo memsampler explain --pid 1234", "Where the memory is now."),
    ("sudo memsampler top --pid 1234", "Watch it grow."),
    ("sudo memsampler --pid 1234 --duration 5m -o shop.msrec", "Record for five minutes, and print the report."),
    ("memsampler report shop.msrec -o shop.html", "The same as a page, on any machine."),
];

#[derive(Args)]
pub struct CompletionArgs {
    /// The shell; in bash, try: source <(memsampler completions bash)
    #[arg(value_name = "SHELL")]
    shell: Shell,
}

fn print(text: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write to stdout"),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn completions(args: &CompletionArgs, mut command: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    let name = command.get_name().to_owned();
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    print(&script)
}

fn usage(roff: &mut Roff, command: &mut Command) {
    for line in command.render_usage().to_string().trim_start_matches("Usage:").lines() {
        roff.text([bold(line.trim())]).control("br", []);
    }
}

fn list(roff: &mut Roff, heading: &str, entries: &[(&str, &str)]) {
    roff.control("SH", [heading]);
    for &(term, meaning) in entries {
        roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
}

/// clap_mangen would give each subcommand a page, so its options lose their headings to go under one.
fn subcommand(page: &mut Vec<u8>, command: &mut Command) -> io::Result<()> {
    let mut roff = Roff::new();
    usage(roff.control("SS", [command.get_name()]), command);
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    for paragraph in about.split("\n\n") {
        roff.control("PP", []).text([roman(format!("{}.", paragraph.trim_end_matches('.')))]);
    }
    roff.to_writer(page)?;
    let mut options = Vec::new();
    Man::new(command.clone()).render_options_section(&mut options)?;
    let options = String::from_utf8_lossy(&options);
    options.lines().filter(|line| !line.starts_with(".SH")).try_for_each(|line| writeln!(page, "{line}"))
}

pub fn man(command: Command) -> Result<ExitCode> {
    let command = command.disable_help_subcommand(true);
    let mut command = command.mut_subcommands(|subcommand| subcommand.disable_help_flag(true));
    command.build();
    let man = Man::new(command.clone()).title("MEMSAMPLER").date("\"\"");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    // An option that is broken or stretched cannot be searched for.
    page.extend(b".nh\n.ad l\n");
    man.render_name_section(&mut page)?;
    let mut synopsis = Roff::new();
    usage(synopsis.control("SH", ["SYNOPSIS"]), &mut command);
    synopsis.to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    page.extend(b".SH SUBCOMMANDS\n");
    for command in command.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        subcommand(&mut page, command)?;
    }
    let mut rest = Roff::new();
    for (heading, entries) in [("EXIT STATUS", EXIT_STATUSES), ("ENVIRONMENT", ENVIRONMENT), ("EXAMPLES", EXAMPLES)] {
        list(&mut rest, heading, entries);
    }
    rest.to_writer(&mut page)?;
    // Possible values read best without empty lines between them.
    print(
        String::from_utf8_lossy(&page)
            .replace("\n.RS 14\n", "\n.RS 9\n.PD 0\n")
            .replace("\n.RE\n", "\n.PD\n.RE\n")
            .as_bytes(),
    )
}
