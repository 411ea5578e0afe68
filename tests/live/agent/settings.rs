//! Which processes the agent chooses, and its file of settings.

use rustix::process::Signal;

use super::*;

#[test]
fn a_reload_changes_the_choice_and_a_bad_file_changes_nothing() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let start = |name: &str| {
        let link = folder.path().join(name);
        std::os::unix::fs::symlink(Target::program(), &link).unwrap();
        Target::start(&mut group.wrap(Command::new(link).arg("peak")))
    };
    let file = folder.path().join("agent.toml");
    let output = folder.path().join("out");
    let write = |settings: &str| std::fs::write(&file, format!("output_dir = {output:?}\n{settings}")).unwrap();
    let reload = |agent: &Sampler, settings: &str| {
        write(settings);
        agent.process.signal(Signal::HUP).unwrap();
    };
    let mut cart = start("cart-1");
    let mail = start("mail");
    write("comm = '^cart'\nmax_processes = 1");
    let mut agent = start_agent(&group, &["--config", text(&file)]);
    wait_for_following(&mut agent, &cart);

    reload(&agent, "comm = 'mail'\nhistory = 'soon'");
    agent.wait_for_message(&format!("error: {}, line 3: history: write a time", file.display()));
    reload(
        &agent,
        "comm = 'mail'\n[[push]]\nprotocol = 'otlp'\nurl = 'http://127.0.0.1:1'\ntoken_file = '/nowhere/token'",
    );
    agent.wait_for_lines("the token's error", 2, |line| line.ends_with("the old settings stay in force"));
    let second = start("cart-2");
    agent.wait_for_message("warning: not following 1 more, since --max-processes is 1");
    cart.finish();
    wait_for_following(&mut agent, &second);
    assert_eq!(files_of(&output, &mail), [] as [PathBuf; 0]);

    reload(&agent, "comm = 'mail'\n[labels]\nzone = 'c'");
    wait_for_news(&mut agent, &second, "no longer following");
    wait_for_following(&mut agent, &mail);
    reload(&agent, "comm = 'mail'\nmalloc = 'off'\n[labels]\nzone = 'c'");
    agent.wait_for_lines("a second attach", 2, |line| line.starts_with("following mail"));
    assert!(!mail.is_probed());
    let run = agent.stop();
    assert_eq!(label(&files_of(&output, &mail)[0], "zone"), "c");
    assert!(run.stderr.contains("finished: followed 4, failed to follow 0, refused 1"), "{}", run.stderr);
}

#[test]
fn chooses_by_runtime_and_leaves_the_young_alone() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let all = folder.path().join("all");
    let grown = folder.path().join("grown");
    let mut agent = start_agent(&group, &["--output-dir", text(&all), "--runtime", "dotnet"]);
    let patient = start_agent(&group, &["--output-dir", text(&grown), "--min-age", "1h"]);
    let _native = native_in(&group, &["peak"]);
    let shop = Target::start(&mut group.wrap(&dotnet_command(version, "Oom.Run")));
    wait_for_following(&mut agent, &shop);
    for (agent, count) in [(agent, 1), (patient, 0)] {
        let log = agent.stop().stderr;
        assert!(log.contains(&format!("finished: followed {count},")), "{log}");
    }
    let file = &files_of(&all, &shop)[0];
    assert_eq!(["service", "runtime"].map(|key| label(file, key)), ["Shop", "dotnet"]);
}

#[test]
fn a_start_with_a_missing_token_is_a_usage_error_too() {
    let Some(_machine) = shared() else { return };
    let options = ["--otlp", "http://localhost", "--token-file", "/no/such"];
    let output = on_group(&mut Command::new(MEMSAMPLER), &roomy_group(), &options).output().unwrap();
    crate::errors::assert_fails(&output, 2, "cannot read the token file");
}

#[test]
fn mistakes_are_usage_errors_that_repeat_no_secret() {
    for (arguments, expected) in [
        ("", "say where the profiles go"),
        ("--listen 0 --cgroup /no/such/group", "there is no cgroup /no/such/group"),
        ("--listen 0 --comm (", "unclosed group"),
        ("--listen 0 --runtime cobol", "dotnet, java"),
        ("--listen 0 --interval 0", "whole seconds"),
        ("--config /no/such.toml", "cannot read /no/such.toml"),
        ("--otlp ftp://ada:hunter2@localhost", "--otlp: "),
        ("--otlp http://localhost --header hunter2", "--header: "),
        ("--otlp http://localhost --token-file /no/such", "cannot read the token file"),
        ("--otlp http://localhost --ca-file /no/such", "cannot read the CA file"),
        ("--otlp http://ada:hunter2@localhost --token-file /no/such", "give only one of"),
        ("--otlp http://localhost --spool-size 1MiB", "the spool is too small"),
    ] {
        let output =
            memsampler(&["agent", "--check"].into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>());
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
