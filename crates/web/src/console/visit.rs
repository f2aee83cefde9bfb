//! One request for a page, and the ways in which it can fail.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use tidelog_client::{Client, Error as ClientError};
use tidelog_replay::time;
use tidelog_wire::{ErrorCode, Refusal};

use super::layout::{Page, Section};
use super::{link, text};
use crate::reply::{Problem, is_denial, query};
use crate::{Site, guard};

pub type Outcome<T> = Result<T, Fault>;

#[derive(Clone)]
pub struct Visit {
    pub site: Arc<Site>,
    /// As it was sent, without the first slash.
    pub path: String,
    pub now_ms: i64,
    /// The variable parts of the path.
    parts: BTreeMap<String, String>,
    /// Without what is empty, as the fields of a form that were left blank are.
    query: BTreeMap<String, String>,
    objection_to_host: Option<&'static str>,
}

impl FromRequestParts<()> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, (): &()) -> Result<Self, Problem> {
        let site = request.extensions.get::<Arc<Site>>().expect("the guard came first").clone();
        let parts = Path::from_request_parts(request, &()).await;
        let Path(parts) = parts.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
        let mut query: BTreeMap<String, String> = query(&request.uri)?;
        query.retain(|_, value| !value.trim().is_empty());
        Ok(Self {
            site: site.clone(),
            path: request.uri.path().trim_start_matches('/').to_owned(),
            now_ms: Timestamp::now().as_millisecond(),
            parts,
            query,
            objection_to_host: guard::object_to_host(&site.settings, &request.headers),
        })
    }
}

impl Visit {
    /// The way from this page up to the first. Links are relative, so that a proxy may add a prefix.
    pub fn root(&self) -> String {
        format!("./{}", "../".repeat(self.path.matches('/').count()))
    }

    /// A part of the path, or else of the query.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.parts.get(key).or(self.query.get(key)).map(String::as_str)
    }

    pub fn group(&self) -> &str {
        link::group_in(self.get("group").unwrap_or_default())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Outcome<Option<T>> {
        let parse = |typed: &str| {
            let wrong = |_| Fault::bad(format!("'{typed}' is not a valid {key}")).help("give a whole number");
            // Pages show numbers with commas, and people copy them.
            typed.trim().replace(',', "").parse().map_err(wrong)
        };
        self.get(key).map(parse).transpose()
    }

    pub fn required<T: FromStr>(&self, key: &str) -> Outcome<T> {
        self.number(key)?.ok_or_else(|| Fault::bad(format!("the {key} is missing")))
    }

    /// As the commands read one, on a machine whose zone is UTC.
    pub fn time(&self, key: &str) -> Outcome<Option<Timestamp>> {
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        let parse = |typed| {
            time::parse(typed, &now)
                .and_then(time::for_brokers)
                .map_err(|refusal| Fault::bad(format!("'{typed}' {}", refusal.reason)).help(refusal.help))
        };
        self.get(key).map(parse).transpose()
    }

    /// This page, with some of its query changed. An empty value takes its key out.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let mut query: BTreeMap<_, _> = self.query.iter().map(|(key, value)| (&**key, &**value)).collect();
        query.extend(changes.iter().copied());
        link::with_query(&format!("./{}", self.path), &Vec::from_iter(query))
    }

    pub async fn client(&self) -> Outcome<&Client> {
        Ok(self.site.client.get_or_try_init(|| Client::connect(self.site.kafka.clone())).await?)
    }

    pub fn is_monitor(&self) -> bool {
        self.site.source.node_id().is_none()
    }

    /// Lets a page say beforehand what the guard would say to a change.
    pub fn may_change(&self) -> Outcome<()> {
        let objection = match self.is_monitor() {
            true => Some("a monitor only reads the cluster that it watches"),
            false if self.site.principal.is_some() => None,
            false => guard::object_to_address(&self.site.settings).or(self.objection_to_host),
        };
        objection.map_or(Ok(()), |why| Err(Fault::new(StatusCode::FORBIDDEN, why)))
    }

    /// Another site must not read records by pointing a name of its own at this address.
    pub fn may_read_records(&self) -> Outcome<()> {
        let objection = guard::object_to_records(&self.site.settings).or(self.objection_to_host);
        let objection = objection.filter(|_| self.site.principal.is_none());
        objection.map_or(Ok(()), |why| Err(Fault::new(StatusCode::FORBIDDEN, why)))
    }
}

#[derive(Debug)]
pub struct Fault {
    pub status: StatusCode,
    pub cause: String,
    help: Option<String>,
}

impl Fault {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), help: None }
    }

    pub fn bad(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// For a page of which only a part has failed.
    pub fn banner(&self) -> Markup {
        html! {
            .banner.bad role="alert" {
                div {
                    strong { (text::sentence(&self.cause)) }
                    @if let Some(help) = &self.help { p { (text::sentence(help)) } }
                }
            }
        }
    }

    pub fn page(&self, visit: &Visit) -> Page {
        let title = match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "No answer",
            _ => "That did not work",
        };
        let section = Section::of(&visit.path);
        let body = html! {
            (self.banner())
            p.actions {
                @if visit.get("group").is_some() && self.status != StatusCode::NOT_FOUND {
                    a.button href=(link::group(visit.group())) { "Back to the group" }
                }
                a.button href=(section.link) { "All " (section.name.to_lowercase()) }
            }
        };
        Page::new(title, body)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let Problem { status, error } = refusal.into();
        Self::new(status, error)
    }
}

impl From<ClientError> for Fault {
    fn from(error: ClientError) -> Self {
        let status = match &error {
            ClientError::UnknownTopic(_)
            | ClientError::UnknownPartition { .. }
            | ClientError::UnknownGroup(_)
            | ClientError::Refused { code: ErrorCode::GroupIdNotFound, .. } => StatusCode::NOT_FOUND,
            ClientError::Refused { code, .. } if is_denial(*code) => StatusCode::FORBIDDEN,
            ClientError::Refused { .. } | ClientError::NotTidelog { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<tidelog_replay::Error> for Fault {
    fn from(error: tidelog_replay::Error) -> Self {
        match error {
            tidelog_replay::Error::Client(error) => error.into(),
            tidelog_replay::Error::Refused { cause, help } => Self::bad(cause).help(help),
            other => Self::bad(other),
        }
    }
}
