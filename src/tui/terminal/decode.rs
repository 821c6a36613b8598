//! Turns the bytes that a terminal sends into events, and tells an unbracketed paste from typing.
//!
//! crossterm's reader can't be used for this: it can't be paused for an editor, and it stalls partway through a burst
//! of more than a kilobyte until the next key.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// This many characters at once are a paste even on one line.
const LONG_BURST: usize = 1000;
const NEWLINES: [char; 2] = ['\r', '\n'];

#[derive(Default)]
pub(super) struct Decoder {
    /// Bytes that don't yet make an event.
    pending: Vec<u8>,
    /// How much of `pending` is known not to hold the end of a paste.
    searched: usize,
    events: Vec<Event>,
    /// The text that has come since the last of `events`: keys, or else a paste.
    burst: String,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        let mut at = 0;
        loop {
            let rest = &self.pending[at..];
            if let Some((length, Some(character))) = next_character(rest)
                && (!character.is_control() || matches!(character, '\t' | '\r' | '\n'))
            {
                self.burst.push(character);
                at += length;
                continue;
            }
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
            if let Some(event) = event {
                self.end_burst();
                self.events.push(event);
            }
        }
        self.pending.drain(..at);
    }

    /// How long to wait for more bytes before calling [`Decoder::take`]. An ordinary key never waits.
    pub fn patience(&self) -> Option<Duration> {
        if self.pending.starts_with(PASTE_START) {
            Some(Duration::from_secs(3))
        } else if !self.pending.is_empty() {
            Some(Duration::from_millis(100))
        } else {
            let length = self.burst.len();
            (length > LONG_BURST / 4 || length > 2 && self.burst.contains(NEWLINES)).then_some(Duration::from_millis(8))
        }
    }

    /// The events so far. A sequence that was never finished is given up on.
    pub fn take(&mut self) -> Vec<Event> {
        self.end_burst();
        let Decoder { pending, mut events, .. } = std::mem::take(self);
        match pending[..] {
            [0x1b, letter] if letter.is_ascii() => events.push(key(KeyCode::Char(letter.into()), KeyModifiers::ALT)),
            _ => events.extend(pending.strip_prefix(PASTE_START).map(paste)),
        }
        events
    }

    fn end_burst(&mut self) {
        let burst = std::mem::take(&mut self.burst);
        // A line and then Enter, all at once, is how scripts type.
        let line = burst.trim_end_matches(NEWLINES);
        let pasted = match line.trim_start_matches(NEWLINES).contains(NEWLINES) {
            true => burst.as_str(),
            false if line.len() >= LONG_BURST => line,
            false => "",
        };
        self.events.extend((!pasted.is_empty()).then(|| paste(pasted.as_bytes())));
        self.events.extend(burst[pasted.len()..].chars().map(|character| pressed(character, KeyModifiers::NONE)));
    }
}

fn key(code: KeyCode, modifiers: KeyModifiers) -> Event {
    Event::Key(KeyEvent::new(code, modifiers))
}

fn paste(bytes: &[u8]) -> Event {
    Event::Paste(String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n"))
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
    next_character(bytes).map(|(length, character)| (length, character.map(|character| pressed(character, modifiers))))
}

/// The length of the first character and, if it is valid, the character. `None` if it is not all there.
fn next_character(bytes: &[u8]) -> Option<(usize, Option<char>)> {
    let length = (bytes.first()?.leading_ones() as usize).clamp(1, 4);
    match str::from_utf8(&bytes[..length.min(bytes.len())]) {
        Ok(text) => Some((length, text.chars().next())),
        Err(error) => error.error_len().map(|length| (length, None)),
    }
}

fn pressed(character: char, modifiers: KeyModifiers) -> Event {
    let control = |letter: u8| key(KeyCode::Char(letter.into()), modifiers | KeyModifiers::CONTROL);
    match character {
        '\r' | '\t' | '\x7f' => key(named(character), modifiers),
        '\0' => control(b' '),
        '\x01'..='\x1f' => control((character as u8 + 0x40).to_ascii_lowercase()),
        _ => key(KeyCode::Char(character), modifiers),
    }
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
