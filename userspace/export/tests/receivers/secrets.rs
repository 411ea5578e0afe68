//! Secrets reach their receiver, and nothing else.

use memsampler_export::Protocol::{Parca, Pyroscope};
use memsampler_export::{Destination, Server, ServerState};

use crate::listen::get;
use crate::mock::{Answer, Mock, status};
use crate::support::Fixture;

#[test]
fn a_token_that_rotates_is_read_again() {
    let has_new_token = |request: &crate::mock::Request| request.headers["authorization"] == "Bearer new";
    let mock = Mock::start(move |_, request| if has_new_token(request) { Answer::ByTheRules } else { status(401) });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "old\n").unwrap();
    let fixture = Fixture::new([Destination { token_file: Some(file.path().into()), ..mock.destination(Pyroscope) }]);
    fixture.submit([1]);
    assert!(fixture.until(|counters| counters.retries > 0).problem.unwrap().contains("check the token"));
    std::fs::write(&file, "new\n").unwrap();
    fixture.until(|counters| counters.sent == 1);
    assert_eq!(mock.requests()[0].headers["authorization"], "Bearer old");
}

#[test]
fn an_echo_a_redirect_and_the_spool_give_nothing_away() {
    let elsewhere = Mock::strict();
    let location = format!("307 Temporary Redirect\r\nLocation: http://{}/?SECRET", elsewhere.address);
    let mock = Mock::start(move |index, request| match index {
        0 => {
            Answer::With("400 Bad Request".into(), format!("{} {:?} pwSECRET", request.target, request.headers).into())
        }
        _ => Answer::With(location.clone(), Vec::new()),
    });
    let url = format!("http://userSECRET:pwSECRET@{}/?key=querySECRET", mock.address).parse().unwrap();
    let mut destination = Destination::new(Parca, url);
    destination.headers.add("X-Scope-OrgID: tenantSECRET").unwrap();
    let fixture = Fixture::new([destination]);
    fixture.submit([1, 2]);
    let counters = fixture.until(|counters| counters.retries > 0);

    let request = mock.requests().remove(0);
    let credentials = "dXNlclNFQ1JFVDpwd1NFQ1JFVA==";
    assert_eq!(request.headers["authorization"], format!("Basic {credentials}"));
    assert_eq!(request.headers["x-scope-orgid"], "tenantSECRET");
    assert_eq!(request.target, "/api/profiles/writeraw?key=querySECRET");
    assert!(elsewhere.requests().is_empty());

    let server = Server::start("0".parse().unwrap(), ServerState::new(fixture.pusher.clone())).unwrap();
    let files = fixture.files();
    let pages = ["/", "/metrics"].map(|path| get(&server, path).1).concat();
    let kept = [pages, std::fs::read(&files[0]).unwrap()].concat();
    let all =
        format!("{} {counters:?} {:?} {files:?} {}", fixture.log(), fixture.settings, String::from_utf8_lossy(&kept));
    assert!(all.contains("redirects are not followed") && all.contains("x-scope-orgid\": \"…"), "{all}");
    assert!(!all.contains("SECRET") && !all.contains(credentials), "{all}");
}

#[test]
fn tenants_of_one_receiver_each_get_every_window() {
    let mock = Mock::strict();
    let fixture = Fixture::new(["a", "b"].map(|tenant| {
        let mut destination = mock.destination(Pyroscope);
        destination.headers.insert("X-Scope-OrgID", tenant).unwrap();
        destination
    }));
    fixture.submit([1]);
    fixture.pusher.finish(crate::support::TIMEOUT);
    let mut tenants: Vec<_> = mock.requests().iter().map(|request| request.headers["x-scope-orgid"].clone()).collect();
    tenants.sort();
    assert_eq!(tenants, ["a", "b"]);
}
