//! Reads a session file line by line: compressed or not, with any line ends, with or without a BOM.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const LONGEST_LINE: usize = 128 << 20;
const LARGEST_FILE: u64 = 4 << 30;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub struct Lines {
    /// How many lines have been handed out.
    pub number: usize,
    path: PathBuf,
    /// Shares its position with `reader`.
    file: File,
    length: u64,
    reader: Box<dyn BufRead>,
    compressed: bool,
    read: u64,
    line: Vec<u8>,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let metadata = path.metadata()?;
            ensure!(!metadata.is_dir(), "it is a folder");
            ensure!(metadata.is_file(), "it isn't a regular file");
            ensure!(metadata.len() <= LARGEST_FILE, "it is larger than 4 GiB");
            let file = File::open(path)?;
            let mut raw = BufReader::with_capacity(1 << 15, file.try_clone()?);
            let compressed = raw.fill_buf()?.starts_with(&ZSTD_MAGIC);
            let reader: Box<dyn BufRead> = match compressed {
                true => Box::new(BufReader::with_capacity(1 << 15, zstd::Decoder::with_buffer(raw)?)),
                false => Box::new(raw),
            };
            let (path, length) = (path.to_owned(), metadata.len());
            Ok(Self { number: 0, path, file, length, reader, compressed, read: 0, line: Vec::new() })
        };
        open().with_context(|| format!("can't read {}", path.display()))
    }

    /// The next line that isn't blank.
    pub fn next(&mut self) -> Result<Option<Cow<'_, str>>> {
        self.line.clear();
        loop {
            let buffer = match self.reader.fill_buf() {
                // A compressed file that was cut short ends like a plain one, in a torn line.
                Err(error) if self.compressed && error.kind() == std::io::ErrorKind::UnexpectedEof => &[],
                other => other.with_context(|| format!("can't read {}", self.path.display()))?,
            };
            let (end, finished) = (memchr::memchr2(b'\n', b'\r', buffer), buffer.is_empty());
            self.line.extend(&buffer[..end.unwrap_or(buffer.len())]);
            let taken = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(taken);
            self.read += taken as u64;
            ensure!(self.line.len() <= LONGEST_LINE, "{} has a line longer than 128 MiB", self.path.display());
            ensure!(self.read <= LARGEST_FILE, "{} holds more than 4 GiB", self.path.display());
            if (end.is_some() || finished) && !self.bytes().is_empty() {
                self.number += 1;
                return Ok(Some(self.current()));
            } else if finished {
                return Ok(None);
            }
        }
    }

    fn bytes(&self) -> &[u8] {
        self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii()
    }

    /// The line that `next` last gave.
    pub fn current(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }

    /// How much of the file has been read, from 0 to 1.
    pub fn share(&self) -> f64 {
        ((&self.file).stream_position().unwrap_or(0) as f64 / self.length.max(1) as f64).min(1.0)
    }
}
