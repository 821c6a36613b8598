//! How a server is described: in settings, and in the `mcpServers` JSON that other agents share.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

/// Beside the user's `config.toml`. `transom mcp add` writes here.
pub const USER_SERVERS_FILE: &str = "mcp.json";

/// An MCP server: either a `command` to start, or a `url`.
/// `${NAME}` and `${NAME:-default}` in any value come from the environment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// The program to start. It speaks MCP on stdin and stdout, and runs outside the sandbox.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Variables to add to the program's environment.
    pub env: BTreeMap<String, String>,
    /// Where the program runs, from the project's root. The root itself unless set.
    pub cwd: Option<String>,
    /// A streamable HTTP endpoint.
    pub url: Option<String>,
    /// Headers to send to the URL.
    #[serde(alias = "http_headers")]
    pub headers: BTreeMap<String, String>,
    /// The variable that holds a bearer token for the URL.
    pub bearer_token_env_var: Option<String>,
    /// Set to false to keep the server from starting.
    pub enabled: Option<bool>,
    /// How long the server may take to start and list its tools: 60 unless set.
    #[serde(alias = "startup_timeout_sec")]
    pub startup_timeout_seconds: Option<u64>,
    /// How long a call may take: 120 unless set.
    #[serde(alias = "tool_timeout_sec")]
    pub timeout_seconds: Option<u64>,
}

impl Server {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// The URL or the command line, with variables as they were written.
    pub fn target(&self) -> String {
        let words = self.command.iter().chain(&self.args).chain(&self.url);
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn startup_timeout(&self) -> Duration {
        Duration::from_secs(self.startup_timeout_seconds.unwrap_or(60))
    }

    pub(super) fn call_timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(120))
    }

    /// Also returns the fields that it doesn't know, which may be another agent's or a misspelling.
    fn from_json(entry: Value) -> Result<(Self, Vec<String>), String> {
        let Value::Object(mut fields) = entry else { return Err("it isn't an object".into()) };
        let disabled = fields.get("disabled") == Some(&Value::Bool(true));
        if !disabled && fields.get("type").and_then(Value::as_str).is_some_and(|kind| kind.eq_ignore_ascii_case("sse"))
        {
            return Err("the SSE transport isn't supported; use its streamable HTTP address".into());
        }
        // Other agents read this file too, and these fields are theirs.
        let theirs = ["type", "disabled", "description", "timeout", "autoApprove", "alwaysAllow", "oauth", "tools"];
        fields.retain(|name, value| !theirs.contains(&name.as_str()) && !value.is_null());
        let mut unknown = Vec::new();
        for (name, value) in &fields {
            match Self::deserialize(json!({name: value})).map_err(|error| error.to_string()) {
                Ok(_) => {}
                Err(why) if why.starts_with("unknown field") => unknown.push(name.clone()),
                Err(why) => return Err(format!("in `{name}`, {why}")),
            }
        }
        fields.retain(|name, _| !unknown.contains(name));
        let server = Self::deserialize(Value::Object(fields)).map_err(|error| error.to_string())?;
        Ok((if disabled { Self { enabled: Some(false), ..server } } else { server }, unknown))
    }
}

/// The servers in the text of an `.mcp.json`, and a sentence for each thing wrong with it.
/// One bad entry doesn't spoil the others.
pub fn parse_servers(text: &str, file: &str) -> (BTreeMap<String, Server>, Vec<String>) {
    let (mut servers, mut problems) = (BTreeMap::new(), Vec::new());
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return (servers, problems);
    }
    match serde_json::from_str::<serde_json::Map<String, Value>>(text) {
        Err(error) => problems.push(format!("{file} isn't valid: {error}.")),
        Ok(top) if top.is_empty() => {}
        Ok(mut top) => match top.remove("mcpServers") {
            Some(Value::Object(entries)) => {
                for (name, entry) in entries {
                    match Server::from_json(entry) {
                        Ok((server, unknown)) => {
                            let ignored = |field| format!("Ignored `{field}` of the server `{name}` in {file}.");
                            problems.extend(unknown.iter().map(ignored));
                            servers.insert(name, server);
                        }
                        Err(why) => problems.push(format!("Skipped the server `{name}` in {file}: {why}.")),
                    }
                }
            }
            _ => problems.push(format!("{file} has no `mcpServers` object.")),
        },
    }
    (servers, problems)
}
