//! The service's state, and the way a request takes through it: faults, credentials, limits, action.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use chrono::{DateTime, Utc};
use http::{Method, Request, Response};
use serde_json::Value;

use super::fields::{API_KEY_HEADER, CLIENT_ID_HEADER, Fields, header};
use super::library::{Library, Slot};
use super::meter::{self, Counters, Meter};
use super::reply::{self, Answer, Error, Outcome, require, require_or};
use super::writes::Upload;
use super::{API_KEY, CLIENT_ID, Fault, Options, Probe, cos, download};

const API_PREFIX: &str = "/openapi/wiki/v1/";
const COS_PUT: &str = "cos_put";
const DOWNLOAD: &str = "download";

type Action = fn(&mut Service, Fields) -> Outcome<Value>;

const ACTIONS: [(&str, Action); 11] = [
    ("search_knowledge_base", Service::search_bases),
    ("get_knowledge_base", Service::describe_bases),
    ("get_addable_knowledge_base_list", Service::addable_bases),
    ("get_knowledge_list", Service::list),
    ("search_knowledge", Service::search),
    ("check_repeated_names", Service::check_names),
    ("get_media_info", Service::media_info),
    ("create_media", Service::create_media),
    ("add_knowledge", Service::add_knowledge),
    ("create_folder", Service::create_folder),
    ("move_knowledge", Service::move_knowledge),
];

/// Panics on a misspelt name, which would otherwise let a test pass without testing.
pub fn known_action(name: &str) -> &'static str {
    let mut names = ACTIONS.iter().map(|a| a.0).chain([COS_PUT, DOWNLOAD]);
    names
        .find(|&known| known == name)
        .unwrap_or_else(|| panic!("the emulator has no action {name}"))
}

#[derive(Clone, Copy)]
enum Route {
    Api(&'static str, Action),
    Cos,
    Download,
    Unknown,
}

impl Route {
    fn of(request: &Request<Vec<u8>>) -> Self {
        let path = request.uri().path();
        if cos::host(request) == Some(cos::HOST) {
            Self::Cos
        } else if let Some(name) = path.strip_prefix(API_PREFIX) {
            let action = ACTIONS.iter().find(|action| action.0 == name);
            action.map_or(Self::Unknown, |&(name, action)| Self::Api(name, action))
        } else if path.starts_with(download::PREFIX) {
            Self::Download
        } else if request.method() == Method::PUT {
            Self::Cos
        } else {
            Self::Unknown
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Api(name, _) => name,
            Self::Cos => COS_PUT,
            Self::Download => DOWNLOAD,
            Self::Unknown => "unknown path",
        }
    }
}

pub struct Service {
    pub options: Options,
    /// The time of the current request.
    pub now: DateTime<Utc>,
    pub api_key: String,
    /// The addresses being served. Download links point at the last.
    pub origins: Vec<String>,
    pub library: Library,
    /// By `media_id`.
    pub uploads: HashMap<String, Upload>,
    pub counters: Counters,
    pub rng: fastrand::Rng,
    meter: Meter,
    faults: BTreeMap<&'static str, VecDeque<Fault>>,
}

impl Service {
    pub fn new(options: Options, now: DateTime<Utc>) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(options.seed),
            options,
            now,
            api_key: API_KEY.to_owned(),
            origins: Vec::new(),
            library: Library::new(now),
            uploads: HashMap::new(),
            counters: Counters::default(),
            meter: Meter::default(),
            faults: BTreeMap::new(),
        }
    }

    pub fn queue_fault(&mut self, action: &str, fault: Fault) {
        let queue = self.faults.entry(known_action(action)).or_default();
        queue.push_back(fault);
    }

    pub fn handle(&mut self, request: &Request<Vec<u8>>) -> Option<Response<Vec<u8>>> {
        let route = Route::of(request);
        let name = route.name();
        *self.counters.by_action.entry(name).or_default() += 1;
        self.counters.api_calls += u32::from(matches!(route, Route::Api(..)));
        if self.options.offline {
            return None;
        }

        let fault = self.faults.get_mut(name).and_then(VecDeque::pop_front);
        let outcome = match (fault, route) {
            (Some(Fault::DropRequest), _) => return None,
            (Some(Fault::Http(status)), _) => Err(Error::http(status)),
            (Some(Fault::Code(code)), Route::Api(..)) => Err(Error::code(code)),
            (Some(Fault::Code(_)), _) => Err(Error::http(503)),
            (_, Route::Api(_, action)) => self.call(name, action, request),
            (_, Route::Cos) => self.cos_put(request),
            (_, Route::Download) => self.download(request),
            (_, Route::Unknown) => Err(Error::http(404).violating(request.uri().path())),
        };
        let response = outcome.unwrap_or_else(|error| self.refuse(name, error));
        (fault != Some(Fault::DropReply)).then_some(response)
    }

    fn call(
        &mut self,
        name: &'static str,
        action: Action,
        request: &Request<Vec<u8>>,
    ) -> Outcome<Response<Vec<u8>>> {
        require_or(405, request.method() == Method::POST, "must be a POST")?;
        self.authenticate(request)?;
        let content_type = header(request, "content-type").and_then(|t| t.split(';').next());
        require(content_type == Some("application/json"), "Content-Type must be application/json")?;
        let body = serde_json::from_slice(request.body())
            .map_err(|error| Error::malformed(format!("the body is not JSON: {error}")))?;
        let fields = Fields::new(&body, self.options.reject_unknown_fields)?;

        if let Err(code) = self.meter.charge(name, self.now, &self.options) {
            self.counters.refusals += 1;
            return Err(Error::code(code));
        }
        if meter::probe(name, &self.options) == Probe::Failing {
            return Err(Error::http(502));
        }
        let data = action(self, fields)?;
        Ok(reply::envelope(0, data, &self.token(), &self.options))
    }

    fn authenticate(&self, request: &Request<Vec<u8>>) -> Outcome<()> {
        let denied = Error::code(reply::BAD_KEY);
        if request.headers().contains_key("authorization") {
            return Err(denied.violating("the API takes no Authorization header"));
        }
        match header(request, CLIENT_ID_HEADER).zip(header(request, API_KEY_HEADER)) {
            None => Err(denied.violating("both credential headers are needed")),
            Some((id, key)) if id == CLIENT_ID && key == self.api_key => Ok(()),
            Some(_) => Err(denied),
        }
    }

    fn refuse(&mut self, name: &str, error: Error) -> Response<Vec<u8>> {
        if let Some(rule) = error.violation {
            self.counters.violations.push(format!("{name}: {rule}"));
        }
        match error.answer {
            Answer::Code(code) => reply::envelope(code, Value::Null, &self.token(), &self.options),
            Answer::Http(status) => reply::error_page(status),
        }
    }

    /// Thirty-two random hex digits.
    pub fn token(&mut self) -> String {
        format!("{:032x}", self.rng.u128(..))
    }

    /// The latest time of adding at which an entry has outlasted `lag`.
    pub fn cutoff(&self, lag: Duration) -> DateTime<Utc> {
        if lag.is_zero() {
            // Without lag nothing is hidden, even after the clock steps back.
            return DateTime::<Utc>::MAX_UTC;
        }
        let lag = chrono::TimeDelta::from_std(lag).ok();
        lag.and_then(|lag| self.now.checked_sub_signed(lag)).unwrap_or(DateTime::<Utc>::MIN_UTC)
    }

    pub fn probe_cutoff(&self, probe: Probe) -> DateTime<Utc> {
        self.cutoff(match probe {
            Probe::Lagging(lag) => lag.max(self.options.visible_after),
            Probe::Frozen => Duration::MAX,
            _ => self.options.visible_after,
        })
    }

    pub fn base(&self, id: &str) -> Outcome<usize> {
        match self.library.bases.iter().position(|base| base.id == id) {
            None => Err(Error::code(reply::BAD_BASE)),
            Some(base) if self.library.bases[base].deleted => Err(Error::code(reply::BASE_DELETED)),
            Some(base) => Ok(base),
        }
    }

    pub fn folder(&self, base: usize, id: Option<&str>) -> Outcome<Slot> {
        let library = &self.library;
        let Some(id) = id else {
            return Ok(library.bases[base].root);
        };
        library
            .find(id)
            .filter(|&at| library[at].is_folder() && library[at].base == base)
            .ok_or(Error::code(reply::NO_FOLDER))
    }

    /// The folder that a request's `knowledge_base_id` and `folder_id` name.
    pub fn addressed_folder(&self, fields: Fields) -> Outcome<Slot> {
        let base = self.base(fields.filled_text("knowledge_base_id")?)?;
        self.folder(base, fields.optional_text("folder_id")?)
    }
}
