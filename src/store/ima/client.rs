//! One call to IMA's OpenAPI: paced, booked in the ledger, and with its error code handled.

use http::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::access::{Access, Credentials, KEY_PAGE};
use super::ledger::{Ledger, Quota};
use super::wire::Action;
use crate::store::{Error, Result};

const REPLY_LIMIT: u64 = 1 << 20;
const TRIES: u32 = 3;

pub(super) struct Client {
    pub access: Access,
    pub ledger: Ledger,
}

/// A failed call, where the caller may be able to mend the cause.
pub(super) enum Failure {
    NoSuchFolder,
    BadRequest(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoSuchFolder => Self::Unavailable(
                "a folder of the mailbox has gone from IMA; kbmail will look it up again".into(),
            ),
            Failure::BadRequest(cause) => Self::Refused(cause),
            Failure::Other(error) => error,
        }
    }
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(alias = "retcode", deserialize_with = "super::wire::number")]
    code: i64,
    #[serde(alias = "errmsg")]
    msg: Option<String>,
    #[serde(default)]
    data: Value,
}

/// What one exchange came to.
enum Reply {
    Data(Value),
    /// IMA did nothing, so any call can be repeated.
    Throttled,
    KeyRejected,
    /// A passing fault. A write may or may not have happened.
    Fault(Error),
}

impl Client {
    pub async fn call<T: DeserializeOwned>(
        &self,
        action: Action,
        body: Value,
    ) -> Result<T, Failure> {
        let mut tries = 0;
        loop {
            tries += 1;
            let credentials = self.credentials()?;
            let request = self.request(action, &body, &credentials)?;
            tokio::time::sleep(self.ledger.spend(action.quota())?).await;
            let reply = match self.access.transport.send(request, REPLY_LIMIT).await {
                Ok(response) => self.interpret(action, &response, &credentials)?,
                Err(error @ Error::Offline(_)) => {
                    self.ledger.refund(Quota::Calls)?;
                    Reply::Fault(error)
                }
                Err(error) => Reply::Fault(Error::Unavailable(format!(
                    "IMA's answer to {action} is unusable: {error}"
                ))),
            };
            if !matches!(reply, Reply::Data(_)) {
                self.ledger.refund(action.quota())?;
            }
            match reply {
                Reply::Data(data) => {
                    self.ledger.succeeded(action.quota())?;
                    let data =
                        if data.is_null() { Value::Object(Default::default()) } else { data };
                    return serde_json::from_value(data).map_err(|_| {
                        Error::Unavailable(format!(
                            "IMA's answer to {action} has a shape that kbmail does not know; run \
                             `kbmail doctor`"
                        ))
                        .into()
                    });
                }
                Reply::KeyRejected => self.ledger.reject_key(credentials.digest())?,
                Reply::Throttled => {
                    self.ledger.throttled()?;
                    if tries >= TRIES {
                        return Err(Error::Unavailable(
                            "IMA is throttling this account; kbmail will try again in a minute"
                                .into(),
                        )
                        .into());
                    }
                    tracing::info!("IMA is throttling this account; waiting a minute");
                }
                Reply::Fault(_) if action.is_retried() && tries < TRIES => {
                    tokio::time::sleep(self.access.pace * tries).await
                }
                Reply::Fault(error) => return Err(error.into()),
            }
        }
    }

    /// The first credentials that IMA has not rejected.
    pub fn credentials(&self) -> Result<Credentials> {
        let all = self.access.all_credentials()?;
        let rejected = self.ledger.rejected_keys()?;
        let usable = all.iter().find(|credentials| !rejected.contains(&credentials.digest()));
        usable.cloned().ok_or_else(|| {
            Error::NeedsOwner(format!(
                "IMA rejected the key in {}; keys expire after about a month. Get a new one at \
                 {KEY_PAGE} and save it in ~/.config/ima/api_key, beside client_id; a running \
                 worker picks it up, and no mail is lost",
                all[0].source
            ))
        })
    }

    fn request(
        &self,
        action: Action,
        body: &Value,
        credentials: &Credentials,
    ) -> Result<Request<Vec<u8>>> {
        let endpoint = self.access.endpoint(&self.ledger.settings.prefix)?;
        Request::post(format!("{endpoint}/{action}"))
            .header("ima-openapi-clientid", &credentials.client_id)
            .header("ima-openapi-apikey", &credentials.api_key)
            .header("content-type", "application/json")
            .body(body.to_string().into_bytes())
            .map_err(|_| {
                Error::NeedsOwner(format!(
                    "the credentials in {} hold a character that no key has; copy them again from \
                     {KEY_PAGE}",
                    credentials.source
                ))
            })
    }

    /// The code decides, since errors come with HTTP 200 too, and 403 usually means throttling.
    fn interpret(
        &self,
        action: Action,
        response: &http::Response<Vec<u8>>,
        credentials: &Credentials,
    ) -> Result<Reply, Failure> {
        let Ok(Envelope { code, msg, data }) = serde_json::from_slice(response.body()) else {
            let status = response.status();
            return Ok(match status.as_u16() {
                403 | 429 => Reply::Throttled,
                500.. => Reply::Fault(Error::Unavailable(format!(
                    "IMA answered {action} with HTTP {status}; kbmail will try again"
                ))),
                _ => Reply::Fault(Error::Unavailable(format!(
                    "the answer to {action} was HTTP {status}, and not from IMA's API; check \
                     IMA_BASE_URL, `prefix` in config.toml and any proxy"
                ))),
            });
        };
        let msg = msg
            .unwrap_or_default()
            .replace(&credentials.api_key, "…")
            .replace(&credentials.client_id, "…");
        let said = format!("{action}: code {code}, {msg}");
        let error = match code {
            0 => return Ok(Reply::Data(data)),
            200002 | 20004 => return Ok(Reply::KeyRejected),
            200001 | 110021 | 20002 => return Ok(Reply::Throttled),
            220021 => self.ledger.refused(action.quota())?,
            200005 => self.ledger.refused(Quota::Calls)?,
            222000 => return Err(Failure::NoSuchFolder),
            1 | 51 | 110001 | 220001 => {
                return Err(Failure::BadRequest(format!("IMA refused the request ({said})")));
            }
            110020 => Error::Refused(format!("IMA's content moderation blocked it ({said})")),
            220030 | 110030 if action.quota() == Quota::Downloads => Error::File(format!(
                "IMA will not hand it over ({said}); in the app, let the base's members view and \
                 export files, then run `kbmail doctor`"
            )),
            220030 | 110030 => {
                let cause = format!(
                    "this account has no permission in the knowledge base ({said}); ask its owner \
                     for the collaborator or admin role, then run `kbmail doctor`"
                );
                self.ledger.failed(action.quota(), &cause)?;
                Error::Unavailable(cause)
            }
            220004 | 222001 => {
                let reason = format!(
                    "the knowledge base was deleted, or its id is wrong ({said}); check it in the \
                     app, then run `kbmail doctor`"
                );
                self.ledger.stop(&reason)?;
                Error::NeedsOwner(reason)
            }
            // 110010, 110013, and whatever IMA adds: trying again loses nothing.
            _ => {
                return Ok(Reply::Fault(Error::Unavailable(format!(
                    "IMA had a fault ({said}); kbmail will try again"
                ))));
            }
        };
        Err(error.into())
    }
}
