//! Sends prepared requests to one endpoint, reads their streams, and retries what is worth retrying.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response};
use sse_stream::SseStream;
use tokio::sync::OnceCell;

use super::decode::{self, Report};
use super::fault::{Fault, Verdict};
use super::http::{self, LARGEST_REPLY};
use super::keys::{self, Key};
use super::local::Probe;
use super::{Endpoint, Error, Options, Prepared, Progress, Reply, Served, Stop, Wire, chat, messages, responses};
use crate::context::{Body, Request, Summary, Tokens, Usage};

const RETRIES: u32 = 6;
/// A server that has never answered most likely has the wrong URL, which the user should hear soon.
const RETRIES_BEFORE_CONTACT: u32 = 2;
const SILENCE: Duration = Duration::from_secs(300);
/// A local server says nothing while it reads the prompt, which on a CPU can take this long.
const LOCAL_SILENCE: Duration = Duration::from_secs(1800);
/// How long to wait for a finished stream to close, so that its connection can be used again.
const LINGER: Duration = Duration::from_millis(50);
const LARGEST_ERROR: usize = 64 << 10;

/// Clones share their connections.
#[derive(Clone)]
pub struct Provider(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    client: OnceCell<Client>,
    secret: Mutex<Option<String>>,
    /// Held while the key command runs, so that a password manager asks only once.
    fetching_key: tokio::sync::Mutex<()>,
    contacted: AtomicBool,
}

impl Provider {
    pub fn new(endpoint: Endpoint) -> Self {
        let secret = if let Key::Known { value, .. } = &endpoint.key { Some(value.clone()) } else { None };
        Self(Arc::new(Shared {
            endpoint,
            client: OnceCell::new(),
            secret: Mutex::new(secret),
            fetching_key: tokio::sync::Mutex::new(()),
            contacted: AtomicBool::new(false),
        }))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// The key in use. One from a command is known from the first request on.
    pub fn secret(&self) -> Option<String> {
        self.0.secret.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The window that a local server has really loaded, unless the settings state one.
    pub async fn loaded_window(&self) -> Option<Tokens> {
        let Endpoint { local, model, .. } = self.endpoint();
        if !local || model.window_known {
            return None;
        }
        self.probe().await.ok()?.loaded_window(&model.id).await
    }

    /// The models that the server offers to this key.
    pub async fn models(&self) -> Result<Vec<Served>, Error> {
        let listed = async { self.probe().await?.models().await }.await;
        listed.map_err(|fault| match fault.judge(self.endpoint(), self.secret().as_deref()) {
            Verdict::Retry { cause, .. } => Error::Failed(format!("Cannot list the models: {cause}.")),
            Verdict::Stop(error) => error,
        })
    }

    pub fn prepare(&self, request: &Request<'_>, options: &Options) -> Prepared {
        let prepare = match self.endpoint().wire {
            Wire::Responses => responses::prepare,
            Wire::Messages => messages::prepare,
            Wire::Chat => chat::prepare,
        };
        prepare(self.endpoint(), request, options)
    }

    pub async fn send(&self, prepared: Prepared, mut progress: impl FnMut(Progress) + Send) -> Result<Reply, Error> {
        let mut reply = self.exchange(prepared, &mut progress).await?;
        reply.bodies.retain(|body| !matches!(body, Body::Summary(_)));
        Ok(reply)
    }

    /// Whether it is worth asking the server to compact.
    pub fn compacts(&self) -> bool {
        self.endpoint().wire != Wire::Chat && self.endpoint().entry.local != Some(true)
    }

    /// Sends a request that was prepared with [`Options::compact`].
    pub async fn compact(&self, prepared: Prepared) -> Result<(Summary, Option<Usage>), Error> {
        let reply = self.exchange(prepared, &mut |_| {}).await?;
        let summary = reply.bodies.into_iter().find_map(|body| match body {
            Body::Summary(summary) if reply.stop == Stop::Finished => Some((summary, reply.usage)),
            _ => None,
        });
        summary.ok_or_else(|| Error::Failed(format!("{} returned no compaction.", self.endpoint().base_url)))
    }

    async fn exchange(&self, mut prepared: Prepared, report: &mut Report<'_>) -> Result<Reply, Error> {
        let endpoint = self.endpoint();
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_factor(2.5);
        let mut waits = backoff.with_max_delay(Duration::from_secs(20)).with_jitter().without_max_times().build();
        // A key from a command may have expired since it was fetched.
        let mut key_may_be_stale = matches!(endpoint.key, Key::Command(_)) && self.secret().is_some();
        let mut attempt = 0;
        loop {
            let fault = match self.attempt(&prepared, report).await {
                Ok(reply) => return Ok(decode::tidy(reply, endpoint.wire, prepared.call_ids)),
                Err(fault) => fault,
            };
            if let Fault::Refused(refusal) = &fault {
                if let Some(whole) = prepared.fallback.take_if(|_| refusal.is_bad_request()) {
                    prepared.body = whole;
                    continue;
                }
                if refusal.is_bad_key() && std::mem::take(&mut key_may_be_stale) {
                    self.set_secret(None);
                    continue;
                }
            }
            let unreachable = matches!(fault, Fault::Unreachable(_));
            let (cause, asked) = match fault.judge(endpoint, self.secret().as_deref()) {
                Verdict::Retry { cause, wait } => (cause, wait),
                Verdict::Stop(error) => return Err(error),
            };
            let mut of = endpoint.entry.retries.unwrap_or(RETRIES);
            if unreachable && !self.0.contacted.load(Ordering::Relaxed) {
                of = of.min(RETRIES_BEFORE_CONTACT);
            }
            attempt += 1;
            if attempt > of {
                let fix = if unreachable {
                    "check the URL, the network and that the server is running"
                } else {
                    "try again later"
                };
                return Err(Error::Failed(format!("The request failed: {cause}; {fix}.")));
            }
            let wait = asked.or(waits.next()).unwrap_or_default();
            report(Progress::Retry { attempt, of, wait, cause });
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, prepared: &Prepared, report: &mut Report<'_>) -> Result<Reply, Fault> {
        let endpoint = self.endpoint();
        let mut request = self.client().await?.post(http::join(&endpoint.url, prepared.path));
        request = request.header(CONTENT_TYPE, "application/json").headers(self.headers(&prepared.betas).await?);
        let response = http::send(request.body(prepared.body.clone())).await?;
        self.0.contacted.store(true, Ordering::Relaxed);

        let (status, headers) = (response.status(), response.headers().clone());
        if !status.is_success() {
            let body = http::text(response, LARGEST_ERROR).await.unwrap_or_default();
            return Err(Fault::refused(Some(status.as_u16()), &headers, &body));
        }
        if prepared.path.ends_with("/compact") {
            return responses::compacted(&http::text(response, LARGEST_REPLY).await?);
        }
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if kind.starts_with("application/json") || kind.starts_with("text/html") {
            let body = http::text(response, LARGEST_ERROR).await?;
            let json: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
            return Err(match &json["error"] {
                error if error.is_object() => Fault::in_stream(&body),
                _ => Fault::Fatal(format!(
                    "{} did not answer with a stream: check --base-url and --wire.",
                    endpoint.base_url
                )),
            });
        }
        read_stream(response, endpoint.wire, report).await
    }

    async fn client(&self) -> Result<&Client, Fault> {
        let Endpoint { url, local, entry, .. } = self.endpoint();
        let silence = entry.timeout_seconds.map_or(if *local { LOCAL_SILENCE } else { SILENCE }, Duration::from_secs);
        self.0.client.get_or_try_init(|| http::client(url, silence)).await
    }

    async fn probe(&self) -> Result<Probe, Fault> {
        let url = self.endpoint().url.clone();
        Ok(Probe { client: self.client().await?.clone(), url, headers: self.headers(&[]).await? })
    }

    fn set_secret(&self, secret: Option<String>) {
        *self.0.secret.lock().unwrap_or_else(PoisonError::into_inner) = secret;
    }

    async fn headers(&self, betas: &[&'static str]) -> Result<HeaderMap, Fault> {
        let endpoint = self.endpoint();
        if let Key::Command(command) = &endpoint.key {
            let _turn = self.0.fetching_key.lock().await;
            if self.secret().is_none() {
                self.set_secret(Some(keys::from_command(command).await.map_err(Fault::Fatal)?));
            }
        }
        let mut headers = HeaderMap::new();
        if let Some(key) = self.secret() {
            // Servers that copy Messages are split between the two headers.
            let names = match &endpoint.entry.key_header {
                Some(name) => &[name.as_str()][..],
                None if endpoint.wire == Wire::Messages => &["x-api-key", "authorization"],
                None => &["authorization"],
            };
            for name in names {
                let value =
                    if name.eq_ignore_ascii_case("authorization") { format!("Bearer {key}") } else { key.clone() };
                let header = HeaderName::try_from(*name).ok().zip(HeaderValue::try_from(value).ok());
                let (name, mut value) = header.filter(|_| key.is_ascii()).ok_or_else(|| {
                    Fault::Fatal("The API key or its header has a character that HTTP does not allow.".to_owned())
                })?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        if endpoint.wire == Wire::Messages {
            // The version that every copy of the API knows. Anthropic's own entry names a newer one.
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        headers.extend(endpoint.headers.clone());
        for beta in betas {
            headers.append("anthropic-beta", HeaderValue::from_static(beta));
        }
        Ok(headers)
    }
}

async fn read_stream(response: Response, wire: Wire, report: &mut Report<'_>) -> Result<Reply, Fault> {
    let mut received = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk?;
        received += chunk.len();
        if received > LARGEST_REPLY {
            return Err(Fault::Fatal(format!("The reply ran past {} MiB without ending.", LARGEST_REPLY >> 20)));
        }
        Ok(chunk)
    });
    let mut events = std::pin::pin!(SseStream::from_bytes_stream(bytes));
    let reply = decode::read(&mut events, wire, report).await?;
    let _ = tokio::time::timeout(LINGER, async { while let Some(Ok(_)) = events.next().await {} }).await;
    Ok(reply)
}
