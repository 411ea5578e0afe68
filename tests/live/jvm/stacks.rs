//! Stacks from the JVM's own tables.

use std::time::Duration;

use rustix::process::Signal;

use super::*;

const SOURCE: &str = include_str!("../../programs/java/Shop.java");
const ODDITIES: &str = "shop.Orders.oddities(int)";

fn line_with(mark: &str) -> String {
    format!("Shop.java:{}", 1 + SOURCE.lines().position(|line| line.ends_with(mark)).unwrap())
}

#[track_caller]
fn assert_known_leaks(run: &Run, version: u32) {
    let live = run.folded("malloc-live");
    let root = [
        "shop.Shop.main(String[])",
        "shop.Orders.known(int)",
        "shop.Shop.serve(Callable)",
        "shop.Orders.known.{lambda}()",
    ];
    let below = |frames: &[&[&str]]| live.through(&[&root, &frames.concat()[..]].concat());
    let in_jni = |frames: &[&str]| below(&[frames, &IN_JNI]).total();

    let direct = [PLACE, CHECKOUT, "java.nio.ByteBuffer.allocateDirect(int)", "java.nio.DirectByteBuffer.<init>(int)"];
    let allocate = ["jdk.internal.misc.Unsafe.allocateMemory(long)", "jdk.internal.misc.Unsafe.allocateMemory0(long)"];
    assert_eq!(direct_buffers(below(&[&direct, &allocate])), 100 * 10_000);
    assert_eq!(in_jni(&[PLACE]), 100 * 7000);
    let inflater = below(&[&[PLACE, "shop.Cart.unzip()", "java.util.zip.Inflater.<init>()"]]);
    // zlib's stream and its state.
    assert_near(inflater.sum("Java_java_util_zip_Inflater_init"), 100 * (112 + 7160), 2, "inflaters");

    assert_eq!(in_jni(&[&[ODDITIES][..], &["shop.Orders.descend(int, int)"; 200]].concat()), 2001);
    let called_back = below(&[&[ODDITIES, "shop.Images.eachRow(int)", "Java_shop_Images_eachRow"]]);
    assert_eq!(called_back.through(&[&["shop.Images.onRow(int)"][..], &IN_JNI].concat()).total(), 2002);
    assert_eq!(in_jni(&[ODDITIES, "shop.Orders.oddities.{lambda}(int)"]), 2003);
    assert_eq!(in_jni(&[ODDITIES, "shop.Orders.invalidated(int)", "shop.Orders.loadCoupon(int)"]), 2004);
    let on_virtual_thread = live.through(&[&["shop.Orders.ship()"][..], &IN_JNI].concat());
    assert_eq!(on_virtual_thread.sum("java.lang.VirtualThread.run(Runnable)"), if version >= 21 { 2005 } else { 0 });
    live.through(&IN_JNI).assert_whole_and_named(100);
    live.assert_whole_and_named(99);

    let text = run.report(&["--metric", "malloc-live"]);
    for (method, mark) in [(CHECKOUT, "// the direct buffer"), ("shop.Cart.unzip()", "// the inflater")] {
        let is_culprit = |line: &str| line.contains("% > ") && line.contains(method);
        assert!(text.lines().any(is_culprit) && text.contains(&line_with(mark)), "{text}");
    }
}

fn record(version: u32, flags: &[&str], scenario: &str) -> Run {
    let mut target = Target::start(&mut shop(version, flags, scenario));
    let run = Run::of_request(&mut target, EXACT);
    assert!(!has_listener(&target) && target.finish().success());
    run
}

#[test]
fn interpreted_leaks_name_their_method_with_no_flag() {
    on_jdks(&LAYOUTS, |version| {
        let run = record(version, &[], "known");
        assert_known_leaks(&run, version);
        assert!(run.json()["process"]["runtime"].as_str().unwrap().starts_with(&format!("OpenJDK {version}")));
    });
}

#[test]
fn compiled_leaks_name_their_method_without_frame_pointers() {
    // So that its caller's code is thrown away while it is on the stack.
    let flags = [COMPILED, "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,shop.Orders::loadCoupon"];
    on_jdks(&LAYOUTS, |version| assert_known_leaks(&record(version, &flags, "warm"), version));
}

#[test]
fn a_class_never_gets_the_name_of_one_that_had_its_address() {
    on_each_jdk(|version| assert_plugins_have_their_own_names(|| record(version, &[], "reload")));
}

#[test]
fn what_is_left_of_an_unloaded_class_does_not_name_the_next() {
    let record = |version| {
        let mut target = Target::start(&mut shop(version, &[], "plugin"));
        let sampler = Sampler::attach(&target, EXACT);
        for _ in 0..6 {
            // This one's sample is read only when its class is gone, and before another has its address.
            freeze(&sampler.process);
            target.request();
            target.request();
            sampler.process.signal(Signal::CONT).unwrap();
            // The next is read while it is there.
            for _ in ["run", "unload"] {
                std::thread::sleep(Duration::from_millis(300));
                target.request();
            }
        }
        sampler.stop()
    };
    on_each_jdk(|version| assert_plugins_have_their_own_names(|| record(version)));
}
