//! The connections to one receiver: TCP, a tunnel through a proxy if there is one, and TLS.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Request, Uri, Version};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
// Symbols are fetched with ureq. With its reader of the proxy variables, they mean the same for pushes.
pub(super) use ureq::Proxy;
use ureq::ProxyProtocol;

pub(super) const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("memsampler/", env!("CARGO_PKG_VERSION")));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An older connection is not used again. The pool gets no timer to close it sooner, which would wake an idle agent.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15);
const MAX_RESPONSE_HEAD_BYTES: usize = 64 << 10;
/// How much of a body an HTTP/2 receiver may send ahead of our reading.
const HTTP2_WINDOW_BYTES: u32 = 64 << 10;

/// Hides the type of hyper's client, which depends on whether there is a proxy.
type SendRequest = Box<dyn Fn(Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>;

/// Posts to one URI. It follows no redirect.
pub(super) struct Transport {
    uri: Uri,
    send: SendRequest,
}

fn client(connector: impl Connect + Clone + Send + Sync + 'static, version: Version) -> SendRequest {
    let client = Client::builder(TokioExecutor::new())
        .pool_idle_timeout(MAX_IDLE_TIME)
        .http1_max_buf_size(MAX_RESPONSE_HEAD_BYTES)
        .http2_only(version == Version::HTTP_2)
        .http2_max_header_list_size(MAX_RESPONSE_HEAD_BYTES as u32)
        .http2_initial_stream_window_size(HTTP2_WINDOW_BYTES)
        .http2_initial_connection_window_size(HTTP2_WINDOW_BYTES)
        .build(connector);
    Box::new(move |request| client.request(request))
}

fn tunnel<C>(proxy: &Proxy, connector: C) -> Result<Tunnel<C>> {
    let scheme = if proxy.protocol() == ProxyProtocol::Https { "https" } else { "http" };
    let address = format!("{scheme}://{}:{}", proxy.host(), proxy.port()).parse()?;
    let tunnel = Tunnel::new(address, connector).with_headers(HeaderMap::from_iter([(USER_AGENT, PRODUCT)]));
    if proxy.username().is_none() && proxy.password().is_none() {
        return Ok(tunnel);
    }
    let credentials = format!("{}:{}", proxy.username().unwrap_or_default(), proxy.password().unwrap_or_default());
    Ok(tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(credentials)).try_into()?))
}

impl Transport {
    /// `proxy` is not used if `NO_PROXY` exempts the host, or if it is a SOCKS proxy that leaves names to the client.
    pub(super) fn new(uri: Uri, version: Version, roots: RootCertStore, proxy: Option<Proxy>) -> Result<Self> {
        let proxy_tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A gRPC server hangs up unless the handshake names HTTP/2. A proxy is always spoken to in HTTP/1.1.
        let mut tls = proxy_tls.clone();
        if version == Version::HTTP_2 {
            tls.alpn_protocols = vec![b"h2".to_vec()];
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

        let proxy = proxy.filter(|proxy| !proxy.is_no_proxy(&uri));
        // Whoever hides even the names of hosts behind a proxy must not get a direct connection.
        let hides_names = |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Socks5h | ProxyProtocol::Socks4A);
        ensure!(
            !proxy.as_ref().is_some_and(hides_names),
            "pushes cannot go through a SOCKS proxy; set an HTTP proxy, or add the receiver's host to NO_PROXY"
        );
        let speaks_connect = |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        let Some(proxy) = proxy.filter(speaks_connect) else {
            return Ok(Self { uri, send: client(HttpsConnector::from((tcp, tls)), version) });
        };
        let to_proxy = HttpsConnector::from((tcp, proxy_tls));
        let tunnelled = HttpsConnector::from((tunnel(&proxy, to_proxy)?, tls));
        Ok(Self { uri, send: client(tunnelled, version) })
    }

    pub(super) fn post(&self, headers: HeaderMap, body: Vec<u8>) -> ResponseFuture {
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = hyper::Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        (self.send)(request)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::runtime;

    /// Answers `count` requests on one connection with 200, and returns their heads in lower case.
    fn answer_on_one_connection(listener: TcpListener, count: usize) -> std::thread::JoinHandle<Vec<String>> {
        std::thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let answer = |_| {
                let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
                head.join("\n").to_lowercase() + "\n"
            };
            (0..count).map(answer).collect()
        })
    }

    fn post_through(proxy: Proxy, uri: &str) {
        let transport =
            Transport::new(uri.parse().unwrap(), Version::HTTP_11, RootCertStore::empty(), Some(proxy)).unwrap();
        let response = runtime::handle().unwrap().block_on(transport.post(HeaderMap::new(), Vec::new()));
        assert_eq!(response.unwrap().status(), 200);
    }

    /// The mock plays the receiver too, so the name in the URI is never resolved.
    #[test]
    fn a_proxy_gets_its_credentials_and_the_receiver_does_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::new(&format!("http://ada:p%40ss@{}", listener.local_addr().unwrap())).unwrap();
        let mock = answer_on_one_connection(listener, 2);
        post_through(proxy, "http://receiver.invalid/push?k=v");
        let heads = mock.join().unwrap();
        assert!(heads[0].starts_with("connect receiver.invalid:80 http/1.1\n"), "{heads:?}");
        assert!(heads[0].contains(&"proxy-authorization: Basic YWRhOnBAc3M=".to_lowercase()), "{heads:?}");
        assert!(heads[1].starts_with("post /push?k=v http/1.1\n"), "{heads:?}");
        assert!(heads[1].contains("host: receiver.invalid\n") && !heads[1].contains("authorization"), "{heads:?}");
    }

    #[test]
    fn a_proxy_that_hides_names_is_never_bypassed() {
        let proxy = Proxy::new("socks5h://127.0.0.1:1").ok();
        let refusal = Transport::new(
            "http://receiver.invalid/".parse().unwrap(),
            Version::HTTP_11,
            RootCertStore::empty(),
            proxy,
        )
        .err();
        assert!(refusal.unwrap().to_string().contains("NO_PROXY"));
    }

    #[test]
    fn an_exempt_host_is_reached_directly() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = Proxy::builder(ProxyProtocol::Http).host("127.0.0.1").port(address.port()).no_proxy("127.0.0.1");
        let mock = answer_on_one_connection(listener, 1);
        post_through(proxy.build().unwrap(), &format!("http://{address}/push"));
        assert!(mock.join().unwrap()[0].starts_with("post /push "));
    }
}
