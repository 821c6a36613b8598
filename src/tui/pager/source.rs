//! The bytes behind a pager, cut into pieces that can be found from any offset without reading from the start.
//!
//! A piece is a line. A very long line is cut into several, so that no step reads more than a few kilobytes.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// A line is cut at each multiple of this that comes after so many bytes without a newline.
const STRIDE: u64 = 4096;

pub(super) enum Source {
    Text(String),
    File(File),
}

impl Source {
    pub fn len(&self) -> u64 {
        match self {
            Source::Text(text) => text.len() as u64,
            Source::File(file) => file.metadata().map_or(0, |file| file.len()),
        }
    }

    /// As much of `range` as there is.
    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        let length = self.read_into(range.start, &mut bytes).len();
        bytes.truncate(length);
        bytes
    }

    /// The part of `buffer` that could be filled from `offset` on.
    pub fn read_into<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = match self {
            Source::Text(text) => text.as_bytes().get(offset as usize..).unwrap_or_default().read(buffer),
            Source::File(file) => file.read_at(buffer, offset),
        };
        &buffer[..length.unwrap_or(0)]
    }

    /// The piece that holds `offset`, with its newline.
    pub fn piece(&self, offset: u64) -> Range<u64> {
        let base = (offset / STRIDE).saturating_sub(2) * STRIDE;
        let bytes = self.read(base..offset + 2 * STRIDE + 4);
        let (at, stride) = (((offset - base) as usize).min(bytes.len()), STRIDE as usize);
        let mut start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |newline| newline + 1);
        let mut end = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |newline| at + newline + 1);
        for cut in ((start + stride).next_multiple_of(stride)..end.saturating_sub(1)).step_by(stride) {
            // A cut waits for the end of a character.
            let cut = cut + bytes[cut..].iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            if cut <= at {
                start = cut;
            } else {
                end = end.min(cut);
            }
        }
        base + start as u64..base + end as u64
    }
}
