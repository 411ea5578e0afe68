//! Completions in a real bash, the manual page in a real groff, and when the output is plain.

use std::process::Command;

use crate::errors::assert_fails;
use crate::support::*;
use crate::top::pane::Pane;

fn printed(arguments: &[&str]) -> String {
    let output = memsampler(arguments);
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn bash_completes_subcommands_options_values_and_files() {
    let pane = Pane::new();
    std::fs::write(pane.file("completions"), printed(&["completions", "bash"]) + "PS1='bash> '").unwrap();
    std::fs::write(pane.file("shop.msrec"), "").unwrap();
    pane.enter("HISTFILE= bash --rcfile completions");
    pane.wait_for(&["bash>"]);
    for (typed, completed) in [
        ("expl", "explain"),
        ("--max-o", "--max-overhead"),
        ("top --malloc sh", "top --malloc shim"),
        ("report --metric malloc-p", "report --metric malloc-peak"),
        ("report sho", "report shop.msrec"),
    ] {
        pane.press(&["C-u", &format!("memsampler {typed}"), "Tab"]);
        pane.wait_for(&[&format!("bash> memsampler {completed}")]);
    }
}

#[test]
fn other_shells_get_a_script_and_unknown_ones_the_list() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(printed(&["completions", shell]).contains("max-overhead"), "{shell}");
    }
    assert_fails(&memsampler(&["completions", "csh"]), 2, "bash, elvish, fish");
}

#[test]
fn groff_shows_every_option_under_its_subcommand() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, printed(&["man"])).unwrap();
    let groff = Command::new("groff").args(["-man", "-ww", "-Tascii", "-P-cbou"]).arg(file.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&groff.stderr), "");
    let page = String::from_utf8(groff.stdout).unwrap();

    let help = printed(&["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Subcommands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<&str> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.contains(&"top") && names.contains(&"report"), "{names:?}");
    let subcommands = names.iter().map(|name| (format!("   {name}"), printed(&[name, "--help"])));
    for (heading, help) in subcommands.chain([("OPTIONS".to_owned(), help.clone())]) {
        let mut lines = page.lines().skip_while(|line| *line != heading);
        assert!(lines.next().is_some(), "no {heading} in {page}");
        let section: String = lines.take_while(|line| line.is_empty() || line.starts_with("    ")).collect();
        let options = help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help");
        options.for_each(|option| assert!(section.contains(option), "no {option} under {heading}: {section}"));
    }
    for text in ["\nEXIT STATUS\n", "A wrong command line", "\nENVIRONMENT\n", "NO_COLOR"] {
        assert!(page.contains(text), "no {text} in {page}");
    }
}

/// All that a terminal is sent by `command`.
fn on_a_terminal(command: &str) -> String {
    let mut script = Command::new("script");
    script.args(["-qec", &format!("stty cols 100 rows 40; {command}"), "/dev/null"]);
    String::from_utf8(script.env("TERM", "xterm").env_remove("NO_COLOR").output().unwrap().stdout).unwrap()
}

fn has_color(text: &str) -> bool {
    let is_color =
        |sequence: &str| sequence.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
    text.split("\x1b[").skip(1).any(is_color)
}

#[test]
fn help_obeys_no_color_and_pipes() {
    assert!(has_color(&on_a_terminal(&format!("NO_COLOR= '{MEMSAMPLER}' --help"))));
    for command in [format!("NO_COLOR=1 '{MEMSAMPLER}' --help"), format!("'{MEMSAMPLER}' --help | cat")] {
        let text = on_a_terminal(&command);
        assert!(text.contains("--pid") && !text.contains('\x1b'), "{text:?}");
    }
}

#[test]
fn a_recording_obeys_no_color_and_is_quiet_when_piped() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    for (before, after, color, progress) in [
        ("NO_COLOR=", "", true, true),
        ("NO_COLOR=1", "", false, true),
        ("TERM=dumb", "", false, false),
        ("", "| cat", false, false),
    ] {
        let text = on_a_terminal(&format!("{before} '{MEMSAMPLER}' --pid {} --duration 300ms {after}", target.pid()));
        assert!(text.contains("recorded for") && (progress || !text.contains('\x1b')), "{text:?}");
        assert_eq!((has_color(&text), text.contains("s  resident")), (color, progress), "{before} {after}: {text:?}");
    }
}
