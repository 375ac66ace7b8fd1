//! The signed PUT that carries a file's bytes to Tencent's object store.

use hmac::{Hmac, KeyInit, Mac};
use http::Request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha1::{Digest, Sha1};

use super::access::secure;
use super::wire::CosCredential;
use crate::store::{Error, Result};

pub const CONTENT_TYPE: &str = "text/markdown";

const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');

pub fn put(
    credential: &CosCredential,
    address: Option<&str>,
    bytes: &[u8],
) -> Result<Request<Vec<u8>>> {
    let malformed = || {
        Error::Unavailable(
            "IMA gave an upload address that makes no sense; kbmail will try again".into(),
        )
    };
    let host = format!("{}.cos.{}.myqcloud.com", credential.bucket_name, credential.region);
    if !host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b)) {
        return Err(malformed());
    }
    let address = address.map_or_else(
        || format!("https://{host}"),
        |address| address.trim_end_matches('/').to_owned(),
    );
    secure(&address, "IMA_COS_URL")?;
    let path = format!("/{}", credential.cos_key.trim_start_matches('/'));
    Request::put(format!("{address}{}", utf8_percent_encode(&path, ESCAPED_IN_PATH)))
        .header("host", &host)
        .header("content-length", bytes.len())
        .header("content-type", CONTENT_TYPE)
        .header("x-cos-security-token", &credential.token)
        .header("authorization", authorization(credential, &host, &path, bytes.len()))
        .body(bytes.to_vec())
        .map_err(|_| malformed())
}

/// The times come from the credential, so a wrong local clock does no harm.
fn authorization(credential: &CosCredential, host: &str, path: &str, length: usize) -> String {
    let time = format!("{};{}", credential.start_time, credential.expired_time);
    let request =
        hex::encode(Sha1::digest(format!("put\n{path}\n\ncontent-length={length}&host={host}\n")));
    let signature =
        hmac(&hmac(&credential.secret_key, &time), &format!("sha1\n{time}\n{request}\n"));
    format!(
        "q-sign-algorithm=sha1&q-ak={}&q-sign-time={time}&q-key-time={time}&\
         q-header-list=content-length;host&q-url-param-list=&q-signature={signature}",
        credential.secret_id
    )
}

fn hmac(key: &str, text: &str) -> String {
    let mac = Hmac::<Sha1>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    hex::encode(mac.chain_update(text).finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_a_known_signature() {
        let credential = CosCredential {
            token: "token".into(),
            secret_id: "id".into(),
            secret_key: "fake-secret-key".into(),
            start_time: 1_790_000_000,
            expired_time: 1_790_043_200,
            bucket_name: "emu-1250000000".into(),
            region: "ap-test".into(),
            cos_key: "2/FakeUser/file_manager/0123abcd.md".into(),
        };
        let request = put(&credential, None, b"hello\n").unwrap();
        let authorization = request.headers()["authorization"].to_str().unwrap();
        assert!(authorization.ends_with("q-signature=dc7dd1d4a5e8dfb556f14df1bdb59c6daf9eb786"));
        assert_eq!(request.uri().host(), Some("emu-1250000000.cos.ap-test.myqcloud.com"));
    }
}
