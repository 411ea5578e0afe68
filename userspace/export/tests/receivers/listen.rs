//! The server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use memsampler_export::{AgentCounters, Listen, Pusher, Server, ServerState};
use memsampler_recording::schema::Label;

use crate::support::{known, real_window, wait_until};

/// The status and the body. The status is 0 if the connection was cut.
pub fn get(server: &Server, path: &str) -> (u16, Vec<u8>) {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    let mut answer = Vec::new();
    let _ = stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes());
    let _ = stream.read_to_end(&mut answer);
    let Some(end) = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { return (0, answer) };
    (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(end + 4))
}

fn start() -> (Arc<ServerState>, Server) {
    let state = ServerState::new(Arc::new(Pusher::new(Arc::new(|_| {}))));
    (state.clone(), Server::start("0".parse().unwrap(), state).unwrap())
}

#[test]
fn shows_the_ledger_and_a_profile_of_each_process_until_it_is_gone() {
    let (state, server) = start();
    let mut window = real_window();
    window.header.labels.push(Label::new("team.name", "pay"));
    let process = &mut window.processes.values_mut().next().unwrap().process;
    process.pid = 7;
    process.comm = "a\"} 1\nup \\".into();
    state.publish(window.into());
    state.heartbeat(AgentCounters { processes: 1, ..AgentCounters::default() });

    let metrics = String::from_utf8(get(&server, "/metrics").1).unwrap();
    let id = r#"pid="7",comm="a\"} 1\\nup \\",service="shop""#;
    for line in [
        format!("memsampler_process_info{{{id},team_name=\"pay\"}} 1"),
        format!("memsampler_process_rss_bytes{{{id}}} {}", known("/ledger/rss")),
        format!("memsampler_process_samples_total{{{id}}} {}", known("/quality/samples")),
        "memsampler_agent_processes 1".into(),
    ] {
        assert!(metrics.lines().any(|one| one == line), "no {line} in\n{metrics}");
    }
    let owners = metrics.lines().filter(|line| line.starts_with("memsampler_resident_bytes{"));
    let resident: i64 = owners.map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
    assert!((resident - known("/ledger/rss")).abs() * 100 < resident);

    for (path, metric) in [("heap", "malloc-live"), ("resident?seconds=1", "resident")] {
        let profile = memsampler_pprof::decode(&get(&server, &format!("/debug/pprof/7/{path}")).1[..]).unwrap();
        let total: i64 = profile.samples.iter().filter_map(|sample| sample.values.last()).sum();
        assert_eq!(total, known(&format!("/totals/{metric}")));
    }
    let paths = ["/healthz", "/", "/debug/pprof/7/gc-alloc", "/debug/pprof/7/nothing", "/debug/pprof/8/heap", "/other"];
    assert_eq!(paths.map(|path| get(&server, path).0), [200, 200, 404, 404, 404, 404]);
    state.remove(7);
    assert_eq!(get(&server, "/debug/pprof/7/heap").0, 404);
}

#[test]
fn connections_are_bounded_and_given_back() {
    let (state, server) = start();
    assert!(server.address().ip().is_loopback());
    let mut idle = Vec::new();
    wait_until("it turns a client away", || {
        idle.push(TcpStream::connect(server.address()).unwrap());
        get(&server, "/healthz").0 == 503
    });
    drop(idle);
    wait_until("it serves again", || get(&server, "/").0 == 200);

    let address = Listen(server.address());
    assert!(Server::start(address, state.clone()).is_err_and(|error| error.to_string().contains("--listen")));
    drop(server);
    wait_until("the port is free", || Server::start(address, state.clone()).is_ok());
}
