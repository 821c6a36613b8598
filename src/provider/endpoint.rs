//! A model and the place where it is served, with every choice already made.

use std::fmt;
use std::net::IpAddr;

use reqwest::Url;
use reqwest::header::HeaderMap;

use super::keys::Key;
use super::{ModelEntry, ProviderEntry, Quirk, SetupError, Wire};
use crate::context::{Prices, Tokens};

/// The provider's name for a URL that is in no entry.
pub(super) const CUSTOM: &str = "custom";
const DEFAULT_WINDOW: Tokens = 128_000;
const DEFAULT_MAX_OUTPUT: Tokens = 32_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub id: String,
    pub provider: String,
    pub window: Tokens,
    pub max_output: Tokens,
    pub prices: Option<Prices>,
    pub efforts: Vec<String>,
    /// Offer `apply_patch`.
    pub patch: bool,
    pub images: bool,
    /// A cheaper sibling, for explorers.
    pub cheap: Option<String>,
    /// Whether `window` was stated by someone, rather than assumed.
    pub window_known: bool,
    /// Whether `max_output` was.
    pub max_output_known: bool,
}

impl Model {
    pub(super) fn new(id: &str, entry: &ModelEntry) -> Self {
        Self {
            id: id.to_owned(),
            provider: entry.provider.clone().unwrap_or_else(|| CUSTOM.to_owned()),
            window: entry.window.unwrap_or(DEFAULT_WINDOW),
            max_output: entry.max_output.unwrap_or(DEFAULT_MAX_OUTPUT),
            prices: entry.prices,
            efforts: entry.efforts.clone().unwrap_or_default(),
            patch: entry.patch.unwrap_or(false),
            images: entry.images.unwrap_or(true),
            cheap: entry.cheap.clone(),
            window_known: entry.window.is_some(),
            max_output_known: entry.max_output.is_some(),
        }
    }
}

/// Everything needed to talk to one model.
#[derive(Clone)]
pub struct Endpoint {
    pub model: Model,
    pub wire: Wire,
    /// Without credentials or a query, so it is safe to show and to store.
    pub base_url: String,
    pub effort: Option<String>,
    pub store: bool,
    /// The server is on this machine or its private network, or its entry says that it is local.
    pub local: bool,
    pub(super) url: Url,
    pub(super) key: Key,
    pub(super) headers: HeaderMap,
    pub(super) entry: ProviderEntry,
}

impl Endpoint {
    /// Equal for two endpoints exactly when one's native items may be replayed to the other.
    pub fn issuer(&self) -> String {
        format!("{} {} {}", self.wire, self.base_url, self.model.id)
    }

    /// Whether changing the effort makes the server drop the reasoning so far.
    pub fn effort_binds_reasoning(&self) -> bool {
        self.wire == Wire::Responses
    }

    /// Where the key comes from, if there is one.
    pub fn key_source(&self) -> Option<&str> {
        match &self.key {
            Key::None => None,
            Key::Known { source, .. } => Some(source),
            Key::Command(_) => Some("the provider's key_command"),
        }
    }

    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.entry.quirks.iter().flatten().any(|&known| known == quirk)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("issuer", &self.issuer()).field("effort", &self.effort).finish_non_exhaustive()
    }
}

/// Accepts a URL as people paste it: without a scheme or `/v1`, or with a wire's own path at the end.
pub(super) fn parse_url(text: &str) -> Result<Url, SetupError> {
    let text = text.trim();
    let with_scheme = |scheme: &str| Url::parse(&format!("{scheme}://{text}")).ok();
    let url = match text.contains("://") {
        true => Url::parse(text).ok(),
        false => with_scheme("http").filter(is_private).or_else(|| with_scheme("https")),
    };
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| SetupError::BadUrl(text.to_owned()))?;
    let path = url.path().trim_end_matches('/');
    let root = ["/chat/completions", "/responses", "/messages"].iter().find_map(|end| path.strip_suffix(end));
    let path = root.unwrap_or(if path.is_empty() { "/v1" } else { path }).to_owned();
    url.set_path(&path);
    Ok(url)
}

pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

pub(super) fn is_same_server(a: &Url, b: &Url) -> bool {
    let spelled = |url: &Url| shown(url).replace("://localhost:", "://127.0.0.1:");
    spelled(a) == spelled(b)
}

fn address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || address(url).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

pub(super) fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    is_loopback(url)
        || match address(url) {
            Some(IpAddr::V4(ip)) => ip.is_private(),
            Some(IpAddr::V6(ip)) => ip.is_unique_local(),
            None => !host.contains('.') || host.ends_with(".local") || host == "host.docker.internal",
        }
}
