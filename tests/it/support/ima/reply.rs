//! Errors, and the shapes in which answers leave the service.

use http::{Response, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::Options;

pub const BAD_PARAMETER: i64 = 51;
pub const MODERATED: i64 = 110020;
pub const NO_PERMISSION: i64 = 110030;
pub const THROTTLED: i64 = 200001;
pub const BAD_KEY: i64 = 200002;
pub const DAILY_LIMIT: i64 = 200005;
pub const BAD_REQUEST: i64 = 220001;
pub const BAD_BASE: i64 = 220004;
pub const ACTION_LIMIT: i64 = 220021;
pub const UNREADABLE: i64 = 220030;
pub const NO_FOLDER: i64 = 222000;
pub const BASE_DELETED: i64 = 222001;

pub type Outcome<T> = Result<T, Error>;

pub struct Error {
    pub answer: Answer,
    /// Set when no correct client would have sent the request, whatever the service's state.
    pub violation: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Answer {
    Code(i64),
    Http(u16),
}

impl Error {
    pub fn code(code: i64) -> Self {
        Self { answer: Answer::Code(code), violation: None }
    }

    pub fn http(status: u16) -> Self {
        Self { answer: Answer::Http(status), violation: None }
    }

    pub fn malformed(reason: impl Into<String>) -> Self {
        Self::code(BAD_PARAMETER).violating(reason)
    }

    pub fn violating(mut self, rule: impl Into<String>) -> Self {
        self.violation = Some(rule.into());
        self
    }
}

/// Refuses an API request as malformed unless it keeps `rule`.
pub fn require(kept: bool, rule: &str) -> Outcome<()> {
    kept.then_some(()).ok_or_else(|| Error::malformed(rule))
}

/// Refuses a request as malformed with a bare HTTP status unless it keeps `rule`.
pub fn require_or(status: u16, kept: bool, rule: &str) -> Outcome<()> {
    kept.then_some(()).ok_or_else(|| Error::http(status).violating(rule))
}

pub fn envelope(code: i64, data: Value, request_id: &str, options: &Options) -> Response<Vec<u8>> {
    let (code_key, message_key) =
        if options.legacy_envelope { ("retcode", "errmsg") } else { ("code", "msg") };
    let mut body = json!({code_key: code, message_key: message(code), "request_id": request_id});
    body["data"] = data;
    let status = match code {
        THROTTLED => options.throttle_status,
        DAILY_LIMIT => 403,
        BAD_KEY => 401,
        _ => 200,
    };
    response(status, "application/json", body.to_string().into_bytes())
}

/// The wording is made up, which keeps clients to the code.
fn message(code: i64) -> &'static str {
    match code {
        0 => "success",
        BAD_PARAMETER | BAD_REQUEST => "参数错误",
        MODERATED => "内容未通过审核",
        NO_PERMISSION => "没有权限",
        THROTTLED => "请求过于频繁",
        BAD_KEY => "密钥无效或已过期",
        DAILY_LIMIT | ACTION_LIMIT => "今日次数已用完",
        BAD_BASE => "知识库编号无效",
        UNREADABLE => "无法获取该文件",
        NO_FOLDER => "文件夹不存在",
        BASE_DELETED => "知识库已删除",
        _ => "请求失败",
    }
}

pub fn error_page(status: u16) -> Response<Vec<u8>> {
    let title = StatusCode::from_u16(status).expect("a valid HTTP status");
    let page = format!("<html><body>{title}</body></html>");
    response(status, "text/html", page.into_bytes())
}

pub fn response(status: u16, content_type: &str, body: Vec<u8>) -> Response<Vec<u8>> {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .body(body)
        .expect("a valid HTTP status")
}
