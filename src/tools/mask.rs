//! Stars out provider keys on their way to a spill, even one that arrives in two pieces.

use memchr::memmem::Finder;

use super::output::Output;

pub struct Mask {
    keys: Vec<Finder<'static>>,
    /// The end of the last chunk, if it could be the start of a key.
    held: Vec<u8>,
}

impl Mask {
    pub fn new(keys: &[String]) -> Self {
        Self { keys: keys.iter().map(|key| Finder::new(key).into_owned()).collect(), held: Vec::new() }
    }

    pub fn pass(&mut self, chunk: &mut [u8], output: &mut Output) {
        let mut joined = std::mem::take(&mut self.held);
        let chunk = if joined.is_empty() {
            chunk
        } else {
            joined.extend(&*chunk);
            &mut joined[..]
        };
        for key in &self.keys {
            let mut from = 0;
            while let Some(at) = key.find(&chunk[from..]).map(|at| from + at) {
                from = at + key.needle().len();
                chunk[at..from].fill(b'*');
            }
        }
        let starts = self.keys.iter().flat_map(|key| (1..key.needle().len()).map(|length| &key.needle()[..length]));
        let unsure = starts.filter(|start| chunk.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
        let (sure, unsure) = chunk.split_at(chunk.len() - unsure);
        output.push(sure);
        self.held = unsure.to_vec();
    }

    pub fn flush(&mut self, output: &mut Output) {
        output.push(&std::mem::take(&mut self.held));
    }
}
