//! Lets each visitor in, and keeps other sites, and strangers on other machines, from changing anything.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use crate::entrance::basic_login;
use crate::reply::Problem;
use crate::{Admission, Entrance, Settings, Site, Visitor};

/// What all visitors share.
#[derive(Clone)]
pub(crate) struct Gate {
    pub entrance: Arc<dyn Entrance>,
    pub settings: Arc<Settings>,
    pub writers: Arc<Semaphore>,
    pub visits: Arc<Semaphore>,
}

async fn admit(gate: Gate, visitor: Visitor, mut request: Request) -> Result<Request, Problem> {
    let Gate { entrance, settings, writers, visits } = gate;
    let Admission { source, kafka, client, principal } =
        entrance.admit(Visitor { login: basic_login(request.headers()), ..visitor }).await?;
    let principal = Some(principal).filter(|principal| !principal.is_anonymous());
    if !request.method().is_safe()
        && let Some(why) = object(&settings, request.headers(), principal.is_some())
    {
        return Err(Problem::new(StatusCode::FORBIDDEN, why));
    }
    let site = Site { source, settings, writers, visits, kafka, client, principal };
    request.extensions_mut().insert(Arc::new(site));
    Ok(request)
}

pub(crate) async fn check(
    State(gate): State<Gate>,
    Extension(visitor): Extension<Visitor>,
    request: Request,
    next: Next,
) -> Response {
    let mut reply = match admit(gate, visitor, request).await {
        Ok(request) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    if reply.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="Tidelog", charset="UTF-8""#);
        reply.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    reply
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn authority_of(url: &str) -> Option<Authority> {
    url.parse::<Uri>().ok()?.into_parts().authority
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    text(headers, HOST.as_str())?.parse().ok()
}

/// Why a request may not change anything. A browser gives a password to this name only, but on any site's behalf.
fn object(settings: &Settings, headers: &HeaderMap, has_logged_in: bool) -> Option<&'static str> {
    let ours = [host(headers), authority_of(&settings.url)];
    let is_same_origin = |origin| authority_of(origin).is_some_and(|it| ours.contains(&Some(it)));
    let is_from_here = text(headers, ORIGIN.as_str()).is_none_or(is_same_origin)
        && matches!(text(headers, "sec-fetch-site"), None | Some("same-origin" | "none"));
    object_to_address(settings)
        .or(object_to_host(settings, headers))
        .filter(|_| !has_logged_in)
        .or((!is_from_here).then_some("the request comes from another site"))
}

pub(crate) fn object_to_address(settings: &Settings) -> Option<&'static str> {
    (!settings.address.ip().is_loopback() && !settings.allow_remote_changes).then_some(
        "changes are off, since this address is not loopback and you have not logged in; see http.allow.remote.changes",
    )
}

pub(crate) fn object_to_records(settings: &Settings) -> Option<&'static str> {
    (!settings.address.ip().is_loopback() && !settings.allow_remote_records).then_some(
        "records are not shown, since this address is not loopback and you have not logged in; see http.allow.remote.changes, or a monitor's --show-records",
    )
}

/// Another site can point a name of its own at this address, but not an address.
pub(crate) fn object_to_host(settings: &Settings, headers: &HeaderMap) -> Option<&'static str> {
    let own = authority_of(&settings.url);
    let is_ours = |host: Authority| match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
        _ if own.is_some_and(|own| own.host().eq_ignore_ascii_case(host.host())) => true,
        Ok(address) => address.is_loopback() || !settings.address.ip().is_loopback(),
        Err(_) => host.host().eq_ignore_ascii_case("localhost"),
    };
    (!host(headers).is_some_and(is_ours)).then_some(
        "the Host header names another server; if that is this one's name, put it in http.advertised.url, or in a monitor's --url",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(address: &str, allow_remote: bool) -> Settings {
        Settings {
            address: address.parse().unwrap(),
            url: "https://console.example".to_owned(),
            allow_remote_changes: allow_remote,
            allow_remote_records: allow_remote,
            cluster_name: String::new(),
            families: Default::default(),
        }
    }

    #[test]
    fn records_are_shown_off_loopback_only_if_that_is_allowed() {
        let cases = [("127.0.0.1:1", false), ("0.0.0.0:1", false), ("0.0.0.0:1", true)];
        let shown = cases.map(|(address, allow)| object_to_records(&settings(address, allow)).is_none());
        assert_eq!(shown, [true, false, true]);
    }

    fn allows(address: &str, allow_remote_changes: bool, headers: &[(&'static str, &str)]) -> bool {
        let settings = settings(address, allow_remote_changes);
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        object(&settings, &headers.collect(), false).is_none()
    }

    #[test]
    fn a_change_must_name_this_server_and_come_from_no_other_site() {
        let local = |headers: &[_]| allows("127.0.0.1:9308", false, headers);
        for host in ["127.0.0.1:9308", "localhost:1", "[::1]:9308", "Console.example"] {
            assert!(local(&[("host", host)]), "{host}");
        }
        for host in ["other.example:9308", "localhost.other.example", "192.0.2.1:9308", ""] {
            assert!(!local(&[("host", host)]), "{host}");
        }
        assert!(!local(&[]));
        let from = |origin| local(&[("host", "localhost:9308"), ("origin", origin)]);
        assert!(from("http://localhost:9308") && from("https://console.example"));
        assert!(!from("http://localhost:3000") && !from("https://other.example") && !from("null"));
        assert!(!local(&[("host", "localhost:9308"), ("sec-fetch-site", "same-site")]));
    }

    #[test]
    fn off_loopback_changes_need_the_setting() {
        assert!(!allows("0.0.0.0:9308", false, &[("host", "localhost:9308")]));
        assert!(allows("0.0.0.0:9308", true, &[("host", "192.0.2.1:9308")]));
        assert!(!allows("0.0.0.0:9308", true, &[("host", "other.example:9308")]));
    }
}
