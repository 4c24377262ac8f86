//! The webhook transport: one POST for each message, signed with HMAC-SHA256.

use std::time::Duration;

use anyhow::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, redirect};
use sha2::Sha256;
use uuid::Uuid;

use super::payload::{Payload, RenderError};
use super::{Outcome, RemoteSettings, Transport};
use crate::publish::SerializedMessage;
use crate::publish::pictures::ReadyAlert;
use crate::secret::Secret;
use crate::store::EventRecord;

/// The 4xx statuses that concern the login, the address or the timing, and not the event. No event
/// is ever skipped for one of these.
const RETRYABLE_STATUSES: [u16; 9] = [401, 403, 404, 405, 407, 408, 421, 425, 429];
/// A response body is read up to this size, so that its connection can be reused.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

pub struct Webhook {
    client: Client,
    settings: RemoteSettings,
}

impl Transport for Webhook {
    const HAS_SESSION: bool = false;

    async fn open(settings: &RemoteSettings, _: &str) -> Result<Self> {
        // Events go only where the config says, so the proxy for downloads and redirects are off.
        let client = Client::builder()
            .use_preconfigured_tls(settings.endpoint().tls_config())
            .no_proxy()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("sightd/", env!("CARGO_PKG_VERSION")))
            .build()?;
        let settings = settings.clone();
        Ok(Self { client, settings })
    }

    async fn send(&self, event: &EventRecord) -> Result<Outcome> {
        self.post(self.settings.payload.render(&event.json), Some(event.id))
            .await
    }

    async fn send_alert(&self, alert: &ReadyAlert) -> Result<Outcome> {
        let payload = self.settings.payload.render_alert(alert).await;
        self.post(payload, Some(alert.record.id)).await
    }

    async fn send_frame(&self, frame: &SerializedMessage) -> Result<Outcome> {
        self.post(self.settings.payload.render(&frame.json), None)
            .await
    }

    async fn failure(&self) -> Error {
        std::future::pending().await
    }
}

impl Webhook {
    async fn post(
        &self,
        payload: Result<Payload, RenderError>,
        id: Option<Uuid>,
    ) -> Result<Outcome> {
        let mut request = match payload {
            Ok(payload) => self.request(payload)?,
            Err(error) => return Ok(Outcome::Refused(format!("the template fails: {error}"))),
        };
        if let Some(id) = id {
            request = request.header("Sightd-Id", id.to_string());
        }
        outcome_of(request).await
    }

    fn request(&self, Payload { headers, body }: Payload) -> Result<RequestBuilder> {
        let endpoint = self.settings.endpoint();
        let url = format!("{endpoint}{}", endpoint.path.expose());
        let mut request = self.client.post(url);
        let password = endpoint.password.as_ref().map(Secret::expose);
        request = match (&endpoint.username, password) {
            (Some(username), password) => request.basic_auth(username, password),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        };
        if let Some(secret) = &self.settings.secret {
            // Signing the time lets a receiver detect a replay.
            let time = Timestamp::now().as_second();
            let mut mac = Hmac::<Sha256>::new_from_slice(secret.expose().as_bytes())?;
            mac.update(format!("{time}.").as_bytes());
            mac.update(&body);
            let signature = format!("sha256={}", hex(&mac.finalize().into_bytes()));
            request = request
                .header("Sightd-Timestamp", time)
                .header("Sightd-Signature", signature);
        }
        // The HTTP client leaves the length of an empty body out, which some servers refuse.
        let request = request.header(CONTENT_LENGTH, body.len());
        Ok(request.headers(headers).body(body))
    }
}

async fn outcome_of(request: RequestBuilder) -> Result<Outcome> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let mut read = 0;
    while read < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
    if status.is_success() {
        return Ok(Outcome::Accepted);
    }
    let cause = format!("it answers {status}");
    let retry_after = retry_after(response.headers());
    let blames_event = status.is_client_error() && !RETRYABLE_STATUSES.contains(&status.as_u16());
    if blames_event && retry_after.is_none() {
        Ok(Outcome::Refused(cause))
    } else {
        Ok(Outcome::Failed { cause, retry_after })
    }
}

/// Parses `Retry-After`: seconds or a date (RFC 9110, section 10.2.3). A date in the past means no
/// delay.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(Duration::try_from(date.duration_since(Timestamp::now())).unwrap_or_default())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
