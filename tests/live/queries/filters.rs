//! `--focus`, `--ignore`, `--suppressions` and `--group-by`.

use memsampler_facts::SECOND;
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Holding, Ledger, MallocState, Metric, Owner};
use serde_json::{Value, json};

use super::made::{Made, Saved, assert_says, json, text};
use crate::errors::assert_fails;
use crate::support::MIB;

/// Three steady leaks of 40, 20 and 10 MiB, which the allocator's own count confirms.
pub fn three_leaks() -> Made {
    let mut made = Made::new();
    for (stack, thread, megabytes) in [
        (["Shop.Program.Main()", "Shop.Cart.Zip(int, string)", "libz.so.1!deflateInit"], "main", 40),
        (["Shop.Program.Main()", "Shop.Web.Serve()", "libssl.so.3!SSL_new"], "main", 20),
        (["Shop.Jobs.Run()", "Shop.Web.Fetch()", "libssl.so.3!SSL_new"], "worker", 10),
    ] {
        made.add(Metric::MallocLive, &stack, &[("thread", thread)], megabytes * MIB);
    }
    confirm(&mut made, Owner::MallocInUse, 70);
    made
}

/// Adds ledgers in which `owner` grows steadily by so many megabytes.
fn confirm(made: &mut Made, owner: Owner, megabytes: u64) {
    for second in 0..=10 {
        let bytes = second * (megabytes << 20) / 10;
        let holdings = vec![Holding { owner: owner.into(), committed: bytes, resident: bytes, ..Holding::default() }];
        let time = second * SECOND;
        let malloc = Some(MallocState::default());
        made.chunk(Chunk::Ledger(Ledger { process: 1, time, rss: bytes, holdings, malloc, ..Ledger::default() }));
    }
}

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_hidden_leak_is_counted_and_is_no_finding() {
    let saved = three_leaks().save();
    let known = Saved::with("# zlib\nShop.Cart.Zip(int, string)\nleak:*.Fetch\n");
    let cases: [(&[&str], &[i64]); 7] = [
        (&[], &[40, 20, 10]),
        (&["--focus", "^libssl"], &[20, 10]),
        (&["--focus", "Zip", "--focus", "Jobs"], &[40, 10]),
        (&["--ignore", "Zip|Serve"], &[10]),
        (&["--focus", "Main", "--ignore", "deflate"], &[20]),
        (&["--suppressions", known.path()], &[20]),
        (&["--ignore", "Cart.cs"], &[]),
    ];
    for (options, megabytes) in cases {
        let report = json(saved.report(&[&["--format", "json"], options].concat()));
        let (bytes, shown): (Vec<_>, i64) = (megabytes.iter().map(|one| one * MIB).collect(), megabytes.iter().sum());
        assert_eq!(column(&report["stacks"], "value"), bytes, "{options:?}");
        assert_eq!(column(&report["findings"], "bytes"), bytes, "{options:?}");
        assert_eq!(report["hidden"]["totals"]["malloc-live"], (70 - shown) * MIB, "{options:?}");
    }
    let report = json(saved.report(&["-f", "json", "--suppressions", known.path()]));
    assert_eq!(column(&report["hidden"]["suppressions"], "value"), [40 * MIB, 10 * MIB]);
}

#[test]
fn what_where_leaves_out_is_no_leak_without_a_culprit() {
    let findings =
        |made: &Made| json(made.save().report(&["-f", "json", "--where", "thread=worker"]))["findings"].take();
    assert_eq!(column(&findings(&three_leaks()), "bytes"), [10 * MIB]);
    let mut mapped = Made::new();
    for (thread, value) in [("main", 40 * MIB), ("worker", 4096)] {
        mapped.add(Metric::Resident, &[thread], &[("thread", thread), ("owner", "other-mmap")], value);
    }
    confirm(&mut mapped, Owner::OtherMmap, 40);
    assert_eq!(findings(&mapped), json!([]));
    assert_says(&text(mapped.save().report(&["--where", "thread=main"])), &["native-leak", "touched by main"]);
}

#[test]
fn many_equal_leaks_are_three_findings_and_a_count() {
    for (leaks, words) in
        [(12, "And 9 more like it, of 90.0 MiB in all;"), (60, "And 21 more like it, of 210 MiB in all;")]
    {
        let mut made = Made::new();
        for leak in 0..leaks {
            made.add(Metric::MallocLive, &[&format!("Shop.Cart.Leak{leak}()")], &[], 10 * MIB);
        }
        confirm(&mut made, Owner::MallocInUse, leaks * 10);
        let findings = &json(made.save().report(&["-f", "json"]))["findings"];
        assert_eq!(column(findings, "bytes"), [10 * MIB; 3]);
        assert_says(findings[2]["summary"].as_str().unwrap(), &[words]);
    }
}

#[test]
fn a_leak_is_confirmed_by_the_ledgers_that_could_be_read() {
    let mut made = three_leaks();
    made.record().ledgers[3..].iter_mut().for_each(|ledger| ledger.malloc.as_mut().unwrap().unread = 1);
    assert_eq!(column(&json(made.save().report(&["--format", "json"]))["findings"], "bytes")[0], 40 * MIB);
}

#[test]
fn every_format_hides_the_same_and_says_how_much() {
    let saved = three_leaks().save();
    let known = Saved::with("libz.so\nMisspelt");
    for format in ["text", "folded", "svg", "speedscope"] {
        let output = saved.report(&["--format", format, "--suppressions", known.path(), "--ignore", "Fetch"]);
        let warnings = String::from_utf8_lossy(&output.stderr).into_owned();
        let report = text(output);
        assert!(report.contains("Serve") && !report.contains("Zip") && !report.contains("Fetch"), "{report}");
        let note = "10.0 MiB of malloc-live hidden by --ignore, and 40.0 MiB by suppressions";
        assert_says(
            if format == "text" { &report } else { &warnings },
            &[note, "no frame matches the suppression `Misspelt`"],
        );
    }
}

#[test]
fn groups_are_sums_in_reports_and_roots_in_graphs() {
    let saved = three_leaks().save();
    let groups = |key| {
        let report = json(saved.report(&["--format", "json", "--group-by", key]));
        json!([column(&report["groups"], "name"), column(&report["groups"], "value")])
    };
    assert_eq!(groups("thread"), json!([["main", "worker"], [60 * MIB, 10 * MIB]]));
    assert_eq!(groups("module"), json!([["libz.so.1", "libssl.so.3"], [40 * MIB, 30 * MIB]]));
    assert_says(&text(saved.report(&["--group-by", "thread"])), &["60.0 MiB 86% thread main", "Zip", "thread worker"]);
    assert_says(&text(saved.report(&["--group-by", "tread"])), &["`tread`", "module, thread"]);
    assert!(
        text(saved.report(&["-f", "folded", "--group-by", "thread"])).contains("\n[thread=worker];Shop.Jobs.Run();")
    );
}

#[test]
fn managed_code_has_its_namespace_for_a_module() {
    let mut made = Made::new();
    for method in [
        "Shop.Web.Cart.Buy(System.Uri)",
        "Shop.Web.Cart..ctor()",
        "Shop.Web.Cart.Buy.{lambda}()",
        "Shop.Web.Box<A.B>.Put()",
    ] {
        made.add(Metric::GcAlloc, &[method, "libcoreclr.so!Allocate", "=string"], &[], 10);
    }
    let report = json(made.save().report(&["-m", "gc-alloc", "-f", "json", "--group-by", "module"]));
    assert_eq!(column(&report["groups"], "name"), ["Shop.Web"]);
}

#[test]
fn a_bad_filter_is_refused_with_its_remedy() {
    let saved = three_leaks().save();
    let all = Saved::with("Zip\n*\n");
    assert_fails(&saved.report(&["--focus", "Zip(int"]), 2, r"'Zip\(int'");
    assert_fails(&saved.report(&["--ignore", ""]), 2, "empty");
    assert_fails(&saved.report(&["--suppressions", all.path()]), 1, "line 2");
    assert_fails(&saved.report(&["--suppressions", saved.path()]), 1, "not text");
    assert_fails(&saved.report(&["--suppressions", "/dev/zero"]), 1, "too large");
    assert_fails(&saved.report(&["--suppressions", all.path(), "-f", "text", "-o", all.path()]), 2, "itself");
}
