//! The tools as the model knows them: names, arguments and the schemas derived from those.
//!
//! Doc comments on fields are sent to the model with every request, so each has to earn its tokens.

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Outcome, command, patch};
use crate::context::{Call, ToolSpec};

#[derive(Deserialize, JsonSchema)]
pub struct Read {
    #[serde(alias = "file_path", alias = "file")]
    pub path: String,
    /// First line, from 1
    #[serde(default, deserialize_with = "lenient")]
    pub offset: Option<u64>,
    /// Number of lines
    #[serde(default, deserialize_with = "lenient")]
    pub limit: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    #[serde(alias = "query", alias = "regex")]
    pub pattern: String,
    #[serde(alias = "file_path")]
    pub path: Option<String>,
    /// Only files that match, such as *.py
    #[serde(alias = "include")]
    pub glob: Option<String>,
    #[serde(alias = "output_mode")]
    pub mode: Option<GrepMode>,
    /// Lines around each match
    #[serde(default, alias = "-C", deserialize_with = "lenient")]
    pub context: Option<usize>,
    #[serde(default, rename = "-B", deserialize_with = "lenient")]
    #[schemars(skip)]
    pub before: Option<usize>,
    #[serde(default, rename = "-A", deserialize_with = "lenient")]
    #[schemars(skip)]
    pub after: Option<usize>,
    #[serde(default, alias = "-i", alias = "case_insensitive", deserialize_with = "lenient")]
    #[schemars(skip)]
    pub ignore_case: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum GrepMode {
    #[serde(alias = "files_with_matches")]
    Files,
    #[serde(alias = "content")]
    Lines,
    Count,
}

#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    #[serde(alias = "glob")]
    pub pattern: String,
    pub path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Edit {
    #[serde(alias = "file_path", alias = "file")]
    pub path: String,
    #[serde(alias = "old_str", alias = "oldText")]
    pub old_string: String,
    #[serde(alias = "new_str", alias = "newText")]
    pub new_string: String,
    #[serde(default, deserialize_with = "lenient")]
    pub replace_all: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Write {
    #[serde(alias = "file_path", alias = "file")]
    pub path: String,
    #[serde(alias = "file_text", alias = "contents")]
    pub content: String,
}

#[derive(Deserialize, JsonSchema)]
struct Patch {
    #[serde(alias = "patch")]
    input: String,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct Shell {
    #[serde(alias = "cmd", deserialize_with = "line_or_words")]
    pub command: String,
    #[serde(default, deserialize_with = "lenient")]
    pub timeout_seconds: Option<u64>,
    /// For servers and watchers: returns at once with a job number
    #[serde(default, alias = "run_in_background", deserialize_with = "lenient")]
    pub background: Option<bool>,
    /// Only if the sandbox blocks it: asks the user to run it outside
    pub unsandboxed_reason: Option<String>,
    #[serde(default, alias = "timeout", deserialize_with = "lenient")]
    #[schemars(skip)]
    pub timeout_ms: Option<u64>,
    #[serde(alias = "cwd")]
    #[schemars(skip)]
    pub workdir: Option<String>,
}

/// Small models write `"10"` for 10 and `"true"` for true.
fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text),
        Value::Number(number) if number.is_f64() => T::deserialize(json!(number.as_f64().map(|n| n.ceil() as i64))),
        value => T::deserialize(value),
    }
    .map_err(D::Error::custom)
}

fn line_or_words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(line) => Ok(line),
        value => {
            let words = Vec::<String>::deserialize(value).map_err(|_| D::Error::custom("`command` is not a string"))?;
            shlex::try_join(words.iter().map(String::as_str)).map_err(D::Error::custom)
        }
    }
}

pub enum Request {
    Read(Read),
    Grep(Grep),
    Glob(Glob),
    Edit(Edit),
    Write(Write),
    /// With the folder that its paths start from.
    Patch(String, String),
    Shell(Shell),
}

impl Request {
    pub fn parse(call: &Call) -> Outcome<Self> {
        let text = call.arguments.as_str();
        Ok(match canonical_name(&call.name) {
            "read" => Self::Read(arguments(text)?),
            "grep" => Self::Grep(arguments(text)?),
            "glob" => Self::Glob(arguments(text)?),
            "edit" => Self::Edit(arguments(text)?),
            "write" => Self::Write(arguments(text)?),
            "apply_patch" if text.trim_start().starts_with('{') => {
                Self::Patch(arguments::<Patch>(text)?.input, String::new())
            }
            "apply_patch" => Self::Patch(text.to_owned(), String::new()),
            "shell" => {
                let shell: Shell = arguments(text)?;
                match patch::in_command(&shell.command) {
                    Some(patch) => Self::Patch(patch, shell.workdir.unwrap_or_default()),
                    None => Self::Shell(shell),
                }
            }
            name => return Err(format!("There is no tool named `{name}`.")),
        })
    }
}

fn arguments<T: DeserializeOwned + JsonSchema>(text: &str) -> Outcome<T> {
    serde_json::from_str(text).map_err(|error| {
        let schema = schema::<T>();
        let fields = schema["properties"].as_object().into_iter().flatten().map(|(name, field)| {
            let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            format!("\"{name}\"{}: {}", if required { "" } else { "?" }, field["type"].as_str().unwrap_or("string"))
        });
        format!("Bad arguments: {error}. Send one JSON object: {{{}}}", fields.collect::<Vec<_>>().join(", "))
    })
}

/// The schema of `T` with only what a model needs. An optional field is one that isn't required.
fn schema<T: JsonSchema>() -> Value {
    let mut schema = schemars::schema_for!(T).to_value();
    for field in schema["properties"].as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        let Some(field) = field.as_object_mut() else { continue };
        field.retain(|key, _| matches!(key.as_str(), "type" | "enum" | "description"));
        if let Some(Value::Array(values)) = field.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        if let Some(Value::Array(types)) = field.get("type") {
            field["type"] = types[0].clone();
        }
    }
    json!({"type": "object", "properties": schema["properties"], "required": schema["required"]})
}

fn spec<T: JsonSchema>(name: &str, description: &str) -> ToolSpec {
    ToolSpec { name: name.into(), description: description.trim_end().into(), parameters: schema::<T>(), grammar: None }
}

/// With `patch`, `apply_patch` takes the place of `edit` and `write`.
pub fn specs(patch: bool) -> Vec<ToolSpec> {
    let mut specs = vec![
        spec::<Read>("read", include_str!("../../assets/tools/read.md")),
        spec::<Grep>("grep", include_str!("../../assets/tools/grep.md")),
        spec::<Glob>("glob", include_str!("../../assets/tools/glob.md")),
    ];
    if patch {
        specs.push(ToolSpec {
            grammar: Some(include_str!("../../assets/tools/apply_patch.lark").into()),
            ..spec::<Patch>("apply_patch", include_str!("../../assets/tools/apply_patch.md"))
        });
    } else {
        specs.push(spec::<Edit>("edit", include_str!("../../assets/tools/edit.md")));
        specs.push(spec::<Write>("write", include_str!("../../assets/tools/write.md")));
    }
    specs.push(spec::<Shell>("shell", include_str!("../../assets/tools/shell.md")));
    specs
}

/// Our name for a tool that a model may know from elsewhere.
pub fn canonical_name(name: &str) -> &str {
    match name.to_ascii_lowercase().as_str() {
        "read" | "read_file" => "read",
        "grep" | "grep_files" => "grep",
        "glob" => "glob",
        "edit" | "edit_file" | "str_replace" => "edit",
        "write" | "write_file" => "write",
        "apply_patch" | "applypatch" => "apply_patch",
        "shell" | "bash" | "shell_command" | "exec_command" | "run_shell_command" => "shell",
        _ => name,
    }
}

/// False only for a call that is sure to leave files as they are.
pub fn may_write(call: &Call) -> bool {
    match canonical_name(&call.name) {
        "read" | "grep" | "glob" => false,
        "shell" => !matches!(Request::parse(call), Ok(Request::Shell(shell)) if command::only_reads(&shell.command)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(name: &str, arguments: Value) -> Call {
        Call { name: name.into(), arguments: arguments.to_string(), ..Call::default() }
    }

    #[test]
    fn definitions_are_small_and_plain() {
        for patch in [false, true] {
            let text = serde_json::to_string(&specs(patch)).unwrap();
            let tokens = crate::tokenizer::count_exactly(&text);
            assert!(tokens <= 1_000, "{tokens} tokens");
            assert!(!["null", "$ref", "anyOf", "timeout_ms"].iter().any(|noise| text.contains(noise)), "{text}");
        }
        let mode = &specs(false)[1].parameters["properties"]["mode"];
        assert_eq!(*mode, json!({"type": "string", "enum": ["files", "lines", "count"]}));
    }

    #[test]
    fn other_agents_spellings_are_accepted() {
        let bash = call("Bash", json!({"cmd": ["bash", "-c", "echo a b"], "timeout": "5000", "description": "x"}));
        let Ok(Request::Shell(shell)) = Request::parse(&bash) else { panic!() };
        assert_eq!((shell.command.as_str(), shell.timeout_ms), ("bash -c 'echo a b'", Some(5000)));
        let Ok(Request::Read(read)) =
            Request::parse(&call("Read", json!({"file_path": "a", "offset": 2.0, "limit": null})))
        else {
            panic!()
        };
        assert_eq!((read.path.as_str(), read.offset, read.limit), ("a", Some(2), None));
    }

    #[test]
    fn bad_arguments_get_the_expected_shape() {
        let broken = Call { arguments: "{\"path\": \"a".into(), ..call("read", Value::Null) };
        let error = Request::parse(&broken).err().unwrap();
        assert!(error.ends_with(r#"{"path": string, "offset"?: integer, "limit"?: integer}"#), "{error}");
    }

    #[test]
    fn only_sure_readers_skip_the_checkpoint() {
        assert!(!may_write(&call("grep", json!({}))));
        assert!(!may_write(&call("shell", json!({"command": "git log"}))));
        assert!(may_write(&call("shell", json!({"command": "make"}))));
        assert!(may_write(&call("edit", json!({}))));
    }
}
