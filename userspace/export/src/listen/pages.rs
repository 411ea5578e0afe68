//! What each path answers. Nothing is HTML, so a target's text cannot act in a browser.

use std::time::Duration;

use hyper::StatusCode;
use memsampler_analysis::{METRICS, Query, View};
use memsampler_render::{Format, Style};

use super::state::ServerState;
use super::{metrics, overview};

/// The agent's loop turns about once a second.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Page {
    pub(super) status: StatusCode,
    pub(super) content_type: &'static str,
    pub(super) body: Vec<u8>,
}

impl Page {
    pub(super) fn text(status: StatusCode, text: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{}\n", text.trim_end()).into_bytes() }
    }
}

/// Only a stalled loop is unhealthy. A failing receiver does not count, since a restart of the agent would not mend it.
fn health(silence: Duration) -> Page {
    match silence < STALL_TIMEOUT {
        true => Page::text(StatusCode::OK, "ok"),
        false => Page::text(StatusCode::SERVICE_UNAVAILABLE, &format!("stalled for {} s", silence.as_secs())),
    }
}

fn profile(state: &ServerState, pid: &str, metric: &str) -> Result<Page, String> {
    let window = pid.parse().ok().and_then(|pid| state.window(pid));
    let window = window.ok_or("that process is not followed yet; / lists the others")?;
    let named = METRICS.iter().find(|row| row.1 == metric).map(|row| row.0);
    if named.is_none() && metric != "heap" {
        return Err(format!("there is no such metric; use heap, {}", METRICS.map(|row| row.1).join(", ")));
    }
    let query = Query { metric: named, ..Query::default() };
    let mut body = Vec::new();
    let view = View::new(&window, &query).map_err(|error| error.to_string())?;
    Format::Pprof.write(&view, Style { color: false, width: 0 }, &mut body).map_err(|error| error.to_string())?;
    Ok(Page { status: StatusCode::OK, content_type: "application/octet-stream", body })
}

pub(super) fn at(state: &ServerState, path: &str) -> Page {
    let not_found = |reason: String| Page::text(StatusCode::NOT_FOUND, &reason);
    match path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
        [] | ["debug", "pprof"] => Page::text(StatusCode::OK, &overview::page(state)),
        ["healthz"] => health(state.agent().1),
        ["metrics"] => {
            let content_type = "text/plain; version=0.0.4; charset=utf-8";
            Page { status: StatusCode::OK, content_type, body: metrics::page(state).into_bytes() }
        }
        ["debug", "pprof", pid] => profile(state, pid, "heap").unwrap_or_else(not_found),
        ["debug", "pprof", pid, metric] => profile(state, pid, metric).unwrap_or_else(not_found),
        _ => not_found("there is no such page; / lists them".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_agent_is_unhealthy() {
        assert_eq!([STALL_TIMEOUT / 2, STALL_TIMEOUT].map(|silence| health(silence).status.as_u16()), [200, 503]);
    }
}
