//! Reads the small text files that users write: settings, instructions, roles, skills and commands.

use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

const LARGEST: u64 = 1 << 20;

/// The file's text without a BOM and with LF line ends, or `None` if there is no such file.
/// An error names the file.
pub fn read(path: &Path) -> io::Result<Option<String>> {
    let refuse = |cause: &dyn std::fmt::Display| io::Error::other(format!("can't read {}: {cause}", path.display()));
    let metadata = match path.metadata() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other.map_err(|error| refuse(&error))?,
    };
    if !metadata.is_file() {
        return Err(refuse(&"it isn't a regular file"));
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| refuse(&error))?;
    file.take(LARGEST + 1).read_to_end(&mut bytes).map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > LARGEST {
        return Err(refuse(&"it is larger than 1 MiB"));
    }
    if bytes.contains(&0) {
        return Err(refuse(&"it isn't UTF-8 text"));
    }
    Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")))
}

/// Splits Markdown into its YAML front matter, if it has any, and its body.
pub fn front_matter<T: DeserializeOwned + Default>(text: &str) -> Result<(T, &str), String> {
    let text = text.trim_start();
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Ok((T::default(), text.trim_end()));
    };
    let length: usize = lines.take_while(|line| line.trim_end() != "---").map(str::len).sum();
    let (yaml, rest) = text[opening.len()..].split_at(length);
    let body = rest.strip_prefix("---").ok_or("its front matter has no closing ---")?;
    let fields = if yaml.trim().is_empty() { Ok(T::default()) } else { serde_saphyr::from_str(yaml) };
    Ok((fields.map_err(|error| format!("its front matter isn't valid: {error}"))?, body.trim()))
}
