//! Mono and Go, whose code has no unwind tables, and whose stacks must not be tampered with.

use super::*;
use crate::support::{assert_near, shared};

#[test]
fn mono_has_whole_stacks_and_with_its_map_names() {
    let Some(_machine) = shared() else { return };
    let assembly = build("Leak.exe", |output| {
        let mut command = Command::new("mcs");
        command.args(["-optimize", &format!("-out:{}", output.display()), &program("mono/Leak.cs")]);
        command
    });
    let (run, caught) = record(Target::start(Command::new("mono").arg("--jitmap").arg(&assembly)), EXACT);
    let path = ["Shop.Program.Main()", "Shop.Program.HandleOrder()", "Shop.Cart.Checkout(int, string)"];
    let live = run.folded("malloc-live").through(&path);
    assert_near(sum_in_order(&live, &["mono_jit_exec", "malloc"]), LEAKED, 2, "Checkout");
    assert_eq!((caught, warnings(&run)), (vec![8], vec![]));
    assert_culprit(&run, path[2]);
    let version = stdout_of(Command::new("mono").arg("--version=number"));
    assert_eq!(runtime(&run), format!("Mono {version}"));

    let run = record_exactly(Command::new("mono").arg(&assembly));
    assert!(sum_in_order(&run.folded("malloc-live"), &["mono_jit_exec", "malloc"]) >= LEAKED);
    assert_warns_once(&run, "--jitmap");
}

fn go(variant: &str, flags: &[&str]) -> PathBuf {
    build(&format!("go-{variant}"), |output| {
        let mut command = Command::new("go");
        command.args(["build", "-o"]).arg(output).args(flags);
        command.args([program("go/leak.go"), program(&format!("go/leak_{variant}.go"))]);
        command.env("CGO_ENABLED", if variant == "cgo" { "1" } else { "0" });
        command
    })
}

/// The sum that the goroutines compute while their stacks move.
const GO_ANSWER: i64 = 64 * 5050;

#[test]
fn stripped_go_has_whole_named_stacks_and_comes_to_no_harm() {
    let Some(_machine) = shared() else { return };
    let (run, answer) = record(Target::start(&mut Command::new(go("pure", &["-ldflags=-s -w"]))), &["--cpu"]);
    let path = ["runtime.goexit", "main.handleOrder", "main.checkout"];
    assert_eq!((sum_in_order(&run.folded("committed"), &path), answer), (LEAKED, vec![GO_ANSWER]));
    let version = stdout_of(Command::new("go").args(["env", "GOVERSION"]));
    assert_eq!(runtime(&run), version.replace("go", "Go "));
}

#[test]
fn cgo_comes_to_no_harm_from_probes_or_the_shim() {
    let Some(_machine) = shared() else { return };
    let program = go("cgo", &[]);
    for mode in ["probe", "shim"] {
        let (run, answer) =
            record(Target::start(&mut Command::new(&program)), &["--malloc", mode, "--sample-interval", "0"]);
        let live = run.folded("malloc-live").through(&["make_receipt", "malloc"]);
        let path = ["main.handleOrder", "main.checkout", "runtime.asmcgocall"];
        assert_eq!((sum_in_order(&live, &path), answer), (LEAKED, vec![GO_ANSWER]), "{mode}");
    }
}
