//! Turns the bytes that a terminal sends into events, and tells an unbracketed paste from typing.
//!
//! crossterm's reader can't be used for this: it can't be paused for an editor, and it stalls partway through a burst
//! of more than a kilobyte until the next key.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use crate::tui::keymap::typed;

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// This many characters at once are a paste even on one line.
const LONG_BURST: usize = 1000;

#[derive(Default)]
pub(super) struct Decoder {
    /// Bytes that don't yet make an event.
    pending: Vec<u8>,
    /// How much of `pending` is known not to hold the end of a paste.
    searched: usize,
    events: Vec<Event>,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        let mut at = 0;
        loop {
            let rest = &self.pending[at..];
            let (length, event) = if let Some(body) = rest.strip_prefix(PASTE_START) {
                let Some(end) = memchr::memmem::find(&body[self.searched..], PASTE_END) else {
                    self.searched = body.len().saturating_sub(PASTE_END.len());
                    break;
                };
                let end = end + std::mem::take(&mut self.searched);
                (PASTE_START.len() + end + PASTE_END.len(), Some(paste(&body[..end])))
            } else {
                let Some(decoded) = decode(rest) else { break };
                decoded
            };
            at += length;
            self.events.extend(event);
        }
        self.pending.drain(..at);
    }

    /// How long to wait for more bytes before calling [`Decoder::take`]. An ordinary key never waits.
    pub fn patience(&self) -> Option<Duration> {
        let burst = self.events.iter().rev().map_while(character).take(LONG_BURST);
        let (length, has_newline) = burst.fold((0, false), |(length, found), c| (length + 1, found || c == '\n'));
        if self.pending.starts_with(PASTE_START) {
            Some(Duration::from_secs(3))
        } else if !self.pending.is_empty() {
            Some(Duration::from_millis(100))
        } else {
            (length > 2 && has_newline || length > LONG_BURST / 4).then_some(Duration::from_millis(8))
        }
    }

    /// The events so far. A sequence that was never finished is given up on.
    pub fn take(&mut self) -> Vec<Event> {
        let Decoder { pending, mut events, .. } = std::mem::take(self);
        match pending[..] {
            [0x1b, letter] if letter.is_ascii() => events.push(key(KeyCode::Char(letter.into()), KeyModifiers::ALT)),
            _ => events.extend(pending.strip_prefix(PASTE_START).map(paste)),
        }
        let mut gathered = Vec::new();
        for run in events.chunk_by(|a, b| character(a).is_some() && character(b).is_some()) {
            let text: String = run.iter().filter_map(character).collect();
            // A line and then Enter, all at once, is how scripts type.
            let line = text.trim_end_matches('\n');
            if line.trim_start_matches('\n').contains('\n') {
                let raw = |event: &Event| if *event == ENTER { Some('\r') } else { character(event) };
                gathered.push(paste(run.iter().filter_map(raw).collect::<String>().as_bytes()));
            } else if line.len() >= LONG_BURST {
                gathered.push(Event::Paste(line.into()));
                gathered.extend_from_slice(&run[line.chars().count()..]);
            } else {
                gathered.extend_from_slice(run);
            }
        }
        gathered
    }
}

const ENTER: Event = key(KeyCode::Enter, KeyModifiers::NONE);

const fn key(code: KeyCode, modifiers: KeyModifiers) -> Event {
    Event::Key(KeyEvent::new(code, modifiers))
}

fn paste(bytes: &[u8]) -> Event {
    Event::Paste(String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The character that an event would be in pasted text.
fn character(event: &Event) -> Option<char> {
    let Event::Key(key) = *event else { return None };
    match (key.code, key.modifiers) {
        (KeyCode::Enter, KeyModifiers::NONE) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => typed(key),
    }
}

/// The length of the first sequence in `bytes` and its event if it has one, or `None` if it is not all there.
fn decode(bytes: &[u8]) -> Option<(usize, Option<Event>)> {
    match bytes {
        [] | [0x1b, b'O'] | [0x1b, b'[', b'['] => None,
        [0x1b] | [0x1b, 0x1b, ..] => Some((1, Some(key(KeyCode::Esc, KeyModifiers::NONE)))),
        // The Linux console's first five function keys.
        [0x1b, b'[', b'[', last @ b'A'..=b'E', ..] => Some((4, Some(key(KeyCode::F(last - 64), KeyModifiers::NONE)))),
        [0x1b, b'[', rest @ ..] => {
            let end = rest.iter().position(|byte| !(0x20..0x40).contains(byte))?;
            Some((end + 3, control_sequence(&String::from_utf8_lossy(&rest[..end]), rest[end])))
        }
        [0x1b, b'O', last, ..] => Some((3, lettered(*last).map(|code| key(code, KeyModifiers::NONE)))),
        [0x1b, rest @ ..] => plain(rest, KeyModifiers::ALT).map(|(length, event)| (length + 1, event)),
        _ => plain(bytes, KeyModifiers::NONE),
    }
}

fn plain(bytes: &[u8], modifiers: KeyModifiers) -> Option<(usize, Option<Event>)> {
    let length = (bytes[0].leading_ones() as usize).clamp(1, 4);
    let character = match str::from_utf8(&bytes[..length.min(bytes.len())]) {
        Ok(text) => text.chars().next()?,
        Err(error) => return error.error_len().map(|length| (length, None)),
    };
    let control = |letter: u8| key(KeyCode::Char(letter.into()), modifiers | KeyModifiers::CONTROL);
    let event = match character {
        '\r' | '\t' | '\x7f' => key(named(character), modifiers),
        '\0' => control(b' '),
        '\x01'..='\x1f' => control((character as u8 + 0x40).to_ascii_lowercase()),
        _ => key(KeyCode::Char(character), modifiers),
    };
    Some((length, Some(event)))
}

fn named(character: char) -> KeyCode {
    match character {
        '\r' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        '\x7f' => KeyCode::Backspace,
        _ => KeyCode::Char(character),
    }
}

fn lettered(letter: u8) -> Option<KeyCode> {
    Some(match letter {
        b'A' => KeyCode::Up,
        b'B' => KeyCode::Down,
        b'C' => KeyCode::Right,
        b'D' => KeyCode::Left,
        b'F' => KeyCode::End,
        b'H' => KeyCode::Home,
        b'M' => KeyCode::Enter,
        b'P'..=b'S' => KeyCode::F(letter - b'O'),
        b'Z' => KeyCode::BackTab,
        _ => return None,
    })
}

fn numbered(number: u32) -> Option<KeyCode> {
    Some(match number {
        1 | 7 => KeyCode::Home,
        2 => KeyCode::Insert,
        3 => KeyCode::Delete,
        4 | 8 => KeyCode::End,
        5 => KeyCode::PageUp,
        6 => KeyCode::PageDown,
        11..=15 => KeyCode::F(number as u8 - 10),
        17..=21 => KeyCode::F(number as u8 - 11),
        23 | 24 => KeyCode::F(number as u8 - 12),
        _ => return None,
    })
}

/// A key by its code point. Kitty's protocol puts the keypad, and keys of no use here, in the private use area.
fn coded(code: u32) -> Option<KeyCode> {
    use KeyCode::*;
    match code {
        57399..=57416 => "0123456789./*-+\r=,".chars().nth(code as usize - 57399).map(named),
        57417..=57426 => {
            Some([Left, Right, Up, Down, PageUp, PageDown, Home, End, Insert, Delete][code as usize - 57417])
        }
        57344..=63743 => None,
        _ => char::from_u32(code).map(named),
    }
}

fn control_sequence(parameters: &str, last: u8) -> Option<Event> {
    // With shift, kitty's protocol gives the character that it makes after a colon.
    let number = |text: &str| text.split(':').take(2).filter_map(|part| part.parse().ok()).last().unwrap_or(1);
    let numbers: Vec<u32> = parameters.trim_start_matches('<').split(';').map(number).collect();
    let code = match (last, &numbers[..]) {
        (b'M' | b'm', &[button, x, y]) => return mouse(button, x, y, last == b'm'),
        (b'I', _) => return Some(Event::FocusGained),
        (b'O', _) => return Some(Event::FocusLost),
        (b'u', &[code, ..]) | (b'~', &[27, _, code]) => coded(code),
        (b'~', &[number, ..]) => numbered(number),
        _ => lettered(last),
    };
    Some(key(code?, modifiers(numbers.get(1).map_or(0, |bits| bits.saturating_sub(1)))))
}

fn modifiers(bits: u32) -> KeyModifiers {
    let all = [KeyModifiers::SHIFT, KeyModifiers::ALT, KeyModifiers::CONTROL, KeyModifiers::SUPER];
    (0..all.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| all[bit]).collect()
}

fn mouse(code: u32, x: u32, y: u32, released: bool) -> Option<Event> {
    use MouseEventKind::*;
    let which = code as usize & 3;
    let button = [MouseButton::Left, MouseButton::Middle, MouseButton::Right].get(which).copied();
    let kind = match code >> 5 {
        0 if released => Up(button?),
        0 => Down(button?),
        1 => Drag(button?),
        2 => [ScrollUp, ScrollDown, ScrollLeft, ScrollRight][which],
        _ => return None,
    };
    let cell = |position: u32| u16::try_from(position.saturating_sub(1)).ok();
    Some(Event::Mouse(MouseEvent { kind, column: cell(x)?, row: cell(y)?, modifiers: modifiers(code >> 2 & 7) }))
}
