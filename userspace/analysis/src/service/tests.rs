//! Services that are made up of synthetic recordings.

use std::time::Duration;

use memsampler_facts::SECOND;
use memsampler_recording::Recording;
use memsampler_recording::schema::{CgroupState, Ledger};

use super::ServiceView;
use crate::findings::{Kind, Verdict};
use crate::leak_check::LeakCheck;
use crate::query::Query;
use crate::synthetic::*;

const MIB: i64 = 1 << 20;
const MASTER: u32 = 100;

fn idle() -> Synthetic {
    Synthetic::new("")
}

fn leaking(function: &str, rate: i64) -> Synthetic {
    idle().leaks(&[&format!("shop!{function}")], rate)
}

/// The workers have the pids from 101 on.
fn service(mut master: Synthetic, workers: impl IntoIterator<Item = Synthetic>) -> Recording {
    master.record().process.pid = MASTER;
    for (pid, mut worker) in (MASTER + 1..).zip(workers) {
        worker.record().process.pid = pid;
        worker.record().process.parent = MASTER;
        master.record().quality.children += 1;
        master.recording.members.insert(pid, worker.recording);
    }
    master.recording
}

fn with_view<T>(recording: &Recording, query: &Query, read: impl FnOnce(&ServiceView<'_>) -> T) -> T {
    read(&ServiceView::of(recording, query).unwrap().unwrap())
}

/// The kind, the culprit, the bytes and the pids of each finding.
fn findings(recording: &Recording) -> Vec<(Kind, String, i64, Vec<u32>)> {
    with_view(recording, &Query::default(), |service| {
        let tables = service.sum().unwrap().tables;
        let found = service.assessment.findings.iter();
        found
            .map(|one| (one.kind, one.blamed(tables).unwrap_or_default().into(), one.bytes, one.pids.clone()))
            .collect()
    })
}

fn verdict(recording: &Recording) -> (Verdict, String) {
    with_view(recording, &Query::default(), |service| (service.assessment.verdict, service.assessment.headline.clone()))
}

fn leak_check(recording: &Recording, limit: i64) -> LeakCheck {
    with_view(recording, &Query::default(), |service| service.leak_check(limit as u64).unwrap())
}

/// Gives it 200 MiB, of which it shares `shared` with one other process.
fn share(ledger: &mut Ledger, shared: i64) {
    hold(ledger, Owner::MallocInUse, 200 * MIB);
    ledger.holdings[0].proportional -= shared as u64 / 2;
    ledger.shared = shared as u64;
    ledger.copy_on_write = shared as u64;
}

fn limit(ledger: &mut Ledger, room: i64) {
    ledger.cgroup = Some(CgroupState { limit: Some(room as u64), ..CgroupState::default() });
}

#[test]
fn the_same_leak_in_eight_workers_is_one_finding_and_another_leak_is_another() {
    let workers = (0..8).map(|_| leaking("sign_cookie", MIB)).chain([idle(), leaking("parse_form", 2 * MIB)]);
    let expected = [
        (Kind::NativeLeak, "sign_cookie".into(), 640 * MIB, (101..109).collect()),
        (Kind::NativeLeak, "parse_form".into(), 160 * MIB, vec![110]),
    ];
    assert_eq!(findings(&service(idle(), workers)), expected);
}

#[test]
fn a_worker_without_samples_joins_the_leak_that_it_resembles_and_no_other() {
    let unsampled = |rate| idle().grows(Owner::MallocInUse, rate);
    let found = findings(&service(idle(), [unsampled(MIB), leaking("sign_cookie", MIB), unsampled(10 * MIB)]));
    let expected = [
        (Kind::NativeLeak, String::new(), 800 * MIB, vec![103]),
        (Kind::NativeLeak, "sign_cookie".into(), 160 * MIB, vec![102, 101]),
    ];
    assert_eq!(found, expected);
}

/// A rate at which one process gains 160 KiB in all, which is no finding if the blocks are held.
const THIN: i64 = 2 << 10;

/// Its malloc is watched for an eighth of the time, as where many workers share the budget.
fn thinly_leaking(function: &str) -> Synthetic {
    let stack = format!("shop!{function}");
    let watched = idle().samples(Metric::MallocLive, &[&stack], |second| if second <= 10 { THIN } else { 0 });
    watched.unwatched_from(10).grows(Owner::MallocInUse, THIN)
}

fn times(count: usize, worker: Synthetic) -> impl Iterator<Item = Synthetic> {
    std::iter::repeat_n(worker, count)
}

#[test]
fn a_leak_that_is_too_small_in_each_worker_is_one_finding_of_all() {
    let worker = thinly_leaking("sign_cookie");
    worker.expect_healthy();
    let recording = service(idle(), times(32, worker.clone()).chain([idle()]));
    assert_eq!(findings(&recording), [(Kind::NativeLeak, "sign_cookie".into(), 32 * 80 * THIN, (101..133).collect())]);
    with_view(&recording, &Query::default(), |service| {
        let verdicts = [0, 1, 33].map(|index| service.members[index].verdict);
        assert_eq!(verdicts, [Verdict::Healthy, Verdict::Problem, Verdict::Healthy]);
    });
    assert!(matches!(leak_check(&recording, 4 * MIB), LeakCheck::Leaked(reason) if reason.contains("sign_cookie")));
    assert_eq!(verdict(&service(idle(), times(8, worker))).0, Verdict::Healthy);
}

#[test]
fn one_look_at_the_heap_names_a_thin_leak_for_all_workers() {
    let native = || idle().unwatched_from(0).grows(Owner::MallocInUse, THIN);
    let managed =
        || Synthetic::new("OpenJDK 21").gc_heap(|heap, second| heap.live = Some((20 * MIB + second * THIN) as u64));
    let lost = native().lost(Some(&["shop!sign_cookie"]), |second| second * THIN);
    let held = managed().objects(&["shop.Cart.all", "shop.Cart"], |second| second * THIN);
    for (looked_at, others, kind) in [(lost, native(), Kind::NativeLeak), (held, managed(), Kind::ManagedLeak)] {
        let found = findings(&service(idle(), times(31, others).chain([looked_at])));
        let found = Vec::from_iter(found.into_iter().map(|(kind, _, bytes, pids)| (kind, bytes, pids[0], pids.len())));
        assert_eq!(found, [(kind, 32 * 80 * THIN, 132, 32)]);
    }
}

#[test]
fn workers_with_too_little_for_a_finding_join_the_one_that_has_enough() {
    let workers = times(3, thinly_leaking("sign_cookie")).chain([leaking("sign_cookie", MIB)]);
    let expected = (Kind::NativeLeak, "sign_cookie".into(), 80 * (MIB + 3 * THIN), vec![104, 101, 102, 103]);
    assert_eq!(findings(&service(idle(), workers)), [expected]);
}

#[test]
fn a_thin_leak_does_not_hide_a_workers_larger_growth() {
    let worker = thinly_leaking("sign_cookie");
    let recording = service(idle(), times(32, worker.clone()).chain([worker.grows(Owner::Unknown, MIB / 8)]));
    let remark = with_view(&recording, &Query::default(), |service| service.assessment.remark.clone());
    assert!(remark.as_ref().is_some_and(|remark| remark.contains("(pid 133), unknown grew")), "{remark:?}");
}

#[test]
fn thin_growth_without_a_cause_is_unexplained_once_its_sum_is_large() {
    let worker = idle().unwatched_from(0).grows(Owner::MallocInUse, 3 * THIN);
    worker.expect_healthy();
    assert_eq!(verdict(&service(idle(), times(8, worker.clone()))).0, Verdict::Healthy);
    let (found, headline) = verdict(&service(idle(), times(32, worker)));
    assert!(found == Verdict::Unexplained && headline.contains("31 more of the processes grew too"), "{headline}");
}

#[test]
fn small_growth_does_not_add_up_if_it_ends_or_has_different_causes() {
    let warming_up = |start: i64| {
        let bytes = move |second: i64| (second - start).clamp(0, 4) * 32 * THIN;
        let sampled =
            idle().samples(Metric::MallocLive, &["shop!load_page"], |second| bytes(second) - bytes(second - 1));
        sampled.census(|ledger, second| hold(ledger, Owner::MallocInUse, bytes(second)))
    };
    assert_eq!(verdict(&service(idle(), (0..64).map(warming_up))).0, Verdict::Healthy);
    let different = (0..32).map(|number| thinly_leaking(&format!("task_{number}")));
    assert_eq!(verdict(&service(idle(), different)).0, Verdict::Healthy);
    let full_cache = idle().samples(Metric::MallocLive, &["shop!replace_page"], |_| THIN);
    assert_eq!(verdict(&service(idle(), times(32, full_cache))).0, Verdict::Healthy);
}

/// A process of an agent's folder, in a cgroup that has `room` left, and followed from that second on.
fn in_folder(process: Synthetic, cgroup: &str, room: i64, second: u64) -> Synthetic {
    let state = CgroupState { path: cgroup.into(), limit: Some(room as u64), ..CgroupState::default() };
    let mut process = process.census(|ledger, _| ledger.cgroup = Some(state.clone()));
    process.recording.header.is_from_folder = true;
    process.recording.header.monotonic_start = second * SECOND;
    process.recording.header.wall_clock = second * SECOND;
    process
}

#[test]
fn a_folder_begins_with_its_earliest_process_and_joins_findings_only_within_a_cgroup() {
    let shop = || in_folder(leaking("sign_cookie", 2 * MIB), "/shop", 200 * MIB, 1100);
    let mail = || in_folder(leaking("sign_cookie", MIB), "/mail", 80 * MIB, 1000);
    let recording = service(shop(), [shop(), mail(), mail()]);
    with_view(&recording, &Query::default(), |service| {
        let sum = service.sum().unwrap().recording;
        assert_eq!((sum.header.wall_clock, sum.duration), (1000 * SECOND, 180 * SECOND));
        let [shop, mail] = &service.assessment.findings[..] else { panic!("{}", service.assessment.headline) };
        assert_eq!([&shop.pids, &mail.pids], [&[MASTER, 101], &[102, 103]]);
        assert!(shop.summary.contains("50.0 s") && mail.summary.contains("40.0 s"), "{}", mail.summary);
    });
    let early = Query { to: Some(Duration::from_secs(90)), ..Query::default() };
    assert_eq!(with_view(&recording, &early, |all| all.sum().unwrap().total(Metric::MallocLive).value), 160 * MIB);
}

#[test]
fn the_time_to_the_limit_is_that_of_all_workers_together() {
    let worker = || leaking("sign_cookie", MIB).census(|ledger, _| limit(ledger, 200 * MIB));
    let recording = service(idle(), [worker(), worker(), worker(), worker()]);
    let summary = with_view(&recording, &Query::default(), |service| service.assessment.findings[0].summary.clone());
    assert!(summary.matches("limit").count() == 1 && summary.contains("50.0 s"), "{summary}");
}

#[test]
fn blocks_that_were_lost_before_the_fork_count_once_and_against_the_parent() {
    let lost = |bytes| idle().lost(None, move |_| bytes).one_look();
    let found = findings(&service(lost(30 * MIB), [lost(30 * MIB), lost(30 * MIB), lost(50 * MIB)]));
    assert_eq!(found, [(Kind::NativeLeak, String::new(), 50 * MIB, vec![103, MASTER])]);
}

#[test]
fn shared_pages_count_once_and_unsharing_them_is_no_leak() {
    let process = || idle().census(|ledger, second| share(ledger, (200 - second) * MIB));
    let recording = service(process(), [process()]);
    with_view(&recording, &Query::default(), |service| {
        let totals = service.sum().unwrap().ledgers();
        assert_eq!([totals[0].rss, totals[80].rss], [200 << 20, 280 << 20]);
        let statuses: Vec<String> = service.members.iter().map(|member| member.status()).collect();
        assert_eq!(statuses, ["healthy", "healthy, unshared 80.0 MiB"]);
    });
    let (verdict, headline) = verdict(&recording);
    assert!(verdict == Verdict::Healthy && headline.contains("copied 80.0 MiB"), "{headline}");
}

#[test]
fn unsharing_is_a_finding_only_while_it_goes_on_towards_a_limit_that_it_can_reach() {
    let kinds = |room: i64, until: i64| {
        let process = || {
            idle().census(|ledger, second| {
                share(ledger, (200 - second.min(until)) * MIB);
                limit(ledger, room * MIB);
            })
        };
        Vec::from_iter(findings(&service(process(), [process()])).into_iter().map(|found| (found.0, found.3)))
    };
    assert_eq!(kinds(100, 80), [(Kind::CopyOnWrite, vec![101])]);
    assert_eq!([kinds(130, 80), kinds(100, 40)], [[], []]);
}

#[test]
fn unexplained_growth_names_its_process_unless_that_has_given_it_back() {
    let mut grown = idle().grows(Owner::Unknown, MIB / 8);
    let (found, headline) = verdict(&service(idle(), [idle(), grown.clone()]));
    assert!(found == Verdict::Unexplained && headline.contains("(pid 102), unknown grew"), "{headline}");
    let (_, headline) = verdict(&service(idle(), [grown.clone(), grown.clone(), grown.clone()]));
    assert!(headline.ends_with("2 more of the processes grew too, by 20.0 MiB together."), "{headline}");
    grown.record().process.exited = Some(80 * SECOND);
    assert_eq!(verdict(&service(idle(), [grown.clone()])).0, Verdict::Healthy);
    grown.record().process.oom_killed = true;
    assert_eq!(verdict(&service(idle(), [grown])).0, Verdict::Unexplained);
}

/// A process that begins at that second, and is there until the master's recording ends.
fn latecomer(mut process: Synthetic, second: u64) -> Synthetic {
    let length = (80 - second) * SECOND;
    process.recording.header.monotonic_start = second * SECOND;
    process.recording.duration = length;
    process.record().ledgers.retain(|ledger| ledger.time <= length);
    process.record().intervals.retain(|interval| interval.end <= length);
    process
}

#[test]
fn ever_more_processes_are_not_healthy_but_a_pool_that_has_filled_is() {
    let worker = |second| latecomer(idle().census(|ledger, _| hold(ledger, Owner::MallocInUse, 5 * MIB)), second);
    let (found, headline) = verdict(&service(idle(), (1..20).map(|number| worker(4 * number))));
    assert!(found == Verdict::Unexplained && headline.contains("number of processes"), "{headline}");
    assert_eq!(verdict(&service(idle(), (1..20).map(worker))).0, Verdict::Healthy);
}

#[test]
fn a_range_and_a_pid_select_on_the_masters_time_axis() {
    let recording = service(leaking("log_line", MIB), [latecomer(leaking("sign_cookie", 2 * MIB), 50)]);
    let live = |query: Query| with_view(&recording, &query, |all| all.sum().unwrap().total(Metric::MallocLive).value);
    let at = |second| Some(Duration::from_secs(second));
    assert_eq!(live(Query::default()), 140 * MIB);
    assert_eq!(live(Query { to: at(40), ..Query::default() }), 40 * MIB);
    assert_eq!(live(Query { from: at(60), to: at(70), ..Query::default() }), 30 * MIB);
    assert_eq!(live(Query { labels: vec![("pid".into(), "101".into())], ..Query::default() }), 60 * MIB);
}

#[test]
fn the_limit_of_a_leak_check_is_for_all_workers_together() {
    let recording = service(idle(), (0..4).map(|_| leaking("sign_cookie", MIB)));
    assert!(matches!(leak_check(&recording, 200 * MIB), LeakCheck::Leaked(reason) if reason.contains("sign_cookie")));
    assert!(matches!(leak_check(&recording, 400 * MIB), LeakCheck::Passed(_)));
}

#[test]
fn a_leak_check_never_passes_for_what_it_has_not_seen() {
    let mut forking = idle();
    forking.record().quality.forks = 1;
    let late = latecomer(idle().census(|ledger, _| hold(ledger, Owner::MallocInUse, 60 * MIB)), 10);
    for (worker, words) in [(forking, "a child"), (late, "before the attach"), (idle().unwatched_from(9), "only 11%")] {
        let verdict = leak_check(&service(idle(), [worker]), 100 * MIB);
        assert!(matches!(&verdict, LeakCheck::Unknown(reason) if reason.contains(words)), "{verdict:?}");
    }
}
