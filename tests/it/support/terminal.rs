//! Runs a program in a pseudo-terminal, types at it, and reads its screen through an emulator.

use std::io::{Read, Write};
use std::num::NonZero;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::termios::LocalFlags;
use nix::unistd::Pid;
use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

struct Output {
    emulator: vt100::Parser,
    raw: Vec<u8>,
    /// How much of `raw` the emulator has had: everything but a frame that has not ended.
    shown: usize,
    closed: bool,
}

impl Output {
    fn receive(&mut self, bytes: &[u8]) {
        self.raw.extend_from_slice(bytes);
        let fresh = &self.raw[self.shown..];
        let last = |marker: &[u8]| memchr::memmem::rfind(fresh, marker);
        let end = match (last(b"\x1b[?2026h"), last(b"\x1b[?2026l")) {
            (Some(begun), ended) if ended.is_none_or(|ended| ended < begun) => begun,
            _ => fresh.len(),
        };
        self.emulator.process(&fresh[..end]);
        self.shown += end;
    }
}

/// The program is killed when this is dropped.
pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    input: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    output: Arc<Mutex<Output>>,
}

impl Terminal {
    /// Runs `command` with its arguments and folder. Its environment is `PATH`, `TERM` and what `command` sets.
    pub fn spawn(command: &Command, columns: u16, rows: u16) -> Terminal {
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().map_or_else(|| std::env::current_dir().unwrap(), Into::into));
        builder.env_clear();
        builder.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        builder.env("TERM", "xterm-256color");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => builder.env(name, value),
                None => builder.env_remove(name),
            }
        }
        let pair = native_pty_system().openpty(size(columns, rows)).unwrap();
        let child = pair.slave.spawn_command(builder).unwrap();
        let output = Output {
            emulator: vt100::Parser::new(cells(rows), cells(columns), 0),
            raw: Vec::new(),
            shown: 0,
            closed: false,
        };
        let output = Arc::new(Mutex::new(output));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), output.clone());
        thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                shared.lock().unwrap().receive(&chunk[..length]);
            }
            shared.lock().unwrap().closed = true;
        });
        Terminal { input: pair.master.take_writer().unwrap(), master: pair.master, child, output }
    }

    /// Sends `text` in one write. `\r` is Enter; with more text straight after it, the whole counts as a paste.
    pub fn type_text(&mut self, text: &str) {
        self.input.write_all(text.as_bytes()).unwrap();
    }

    /// Presses keys named as in a keymap and parted by spaces: `"tab j ctrl+p enter"`.
    pub fn keys(&mut self, keys: &str) {
        self.type_text(&keys.split_whitespace().map(encode).collect::<String>());
    }

    pub fn paste(&mut self, text: &str) {
        self.type_text(&format!("\x1b[200~{text}\x1b[201~"));
    }

    /// Columns and rows count from 0.
    pub fn click(&mut self, column: u16, row: u16) {
        self.type_text(&(mouse(0, column, row, 'M') + &mouse(0, column, row, 'm')));
    }

    pub fn drag(&mut self, from: (u16, u16), to: (u16, u16)) {
        self.type_text(
            &[mouse(0, from.0, from.1, 'M'), mouse(32, to.0, to.1, 'M'), mouse(0, to.0, to.1, 'm')].concat(),
        );
    }

    /// Turns the wheel down, or up if `notches` is negative.
    pub fn scroll(&mut self, column: u16, row: u16, notches: isize) {
        self.type_text(&mouse(if notches < 0 { 64 } else { 65 }, column, row, 'M').repeat(notches.unsigned_abs()));
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.output.lock().unwrap().emulator.screen_mut().set_size(cells(rows), cells(columns));
        self.master.resize(size(columns, rows)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.process_id().unwrap() as i32), signal).unwrap();
    }

    /// The text on screen, a line to each row.
    pub fn screen(&self) -> String {
        self.inspect(|screen| {
            screen.rows(0, screen.size().1.get()).map(|row| row.trim_end().to_string()).collect::<Vec<_>>().join("\n")
        })
    }

    /// Looks at cells, colours, modes or the cursor.
    pub fn inspect<T>(&self, look: impl FnOnce(&vt100::Screen) -> T) -> T {
        look(self.output.lock().unwrap().emulator.screen())
    }

    /// The column and row at which `text` first shows, if the characters before it are narrow.
    pub fn find(&self, text: &str) -> Option<(u16, u16)> {
        let screen = self.screen();
        screen.lines().zip(0..).find_map(|(line, row)| Some((line[..line.find(text)?].chars().count() as u16, row)))
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    /// How many bytes of whole frames the program has written.
    pub fn written(&self) -> usize {
        self.output.lock().unwrap().shown
    }

    /// Everything that the program has written.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap().raw).into_owned()
    }

    /// Whether the terminal is as a shell expects to find it.
    pub fn is_restored(&self) -> bool {
        let cooked = (LocalFlags::ICANON | LocalFlags::ECHO).bits();
        let raw = self.raw();
        self.master.get_termios().is_some_and(|modes| modes.local_flags.bits() & cooked == cooked)
            && raw.matches("\x1b[>5u").count() == raw.matches("\x1b[<u").count()
            && self.inspect(|screen| {
                !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
                    && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
            })
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(&format!("{text:?} to show"), |terminal| terminal.screen().contains(text));
    }

    #[track_caller]
    pub fn wait_for_gone(&self, text: &str) {
        self.wait_until(&format!("{text:?} to go"), |terminal| !terminal.screen().contains(text));
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut happened: impl FnMut(&Terminal) -> bool) {
        let due = Instant::now() + PATIENCE;
        while !happened(self) {
            assert!(Instant::now() < due, "gave up waiting for {what}; the screen shows\n{}", self.screen());
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits for the program to end and for the last of its output.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.wait_until("the program to end", |terminal| terminal.output.lock().unwrap().closed);
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// The emulator needs room for a wide character, however small the program is told that the terminal is.
fn cells(count: u16) -> NonZero<u16> {
    NonZero::new(count.max(2)).unwrap()
}

fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

fn mouse(button: u8, column: u16, row: u16, end: char) -> String {
    format!("\x1b[<{button};{};{}{end}", column + 1, row + 1)
}

/// Enter, Esc and ctrl+j go in kitty's form, which can't run together with the keys after them however busy the machine.
fn encode(key: &str) -> String {
    let sequence = match key {
        "space" => return " ".into(),
        "tab" => return "\t".into(),
        "backspace" => return "\x7f".into(),
        "enter" => "13u",
        "esc" => "27u",
        "ctrl+j" => "106;5u",
        "ctrl+/" => "47;5u",
        "shift+enter" => "13;2u",
        "shift+tab" => "Z",
        "up" => "A",
        "down" => "B",
        "right" => "C",
        "left" => "D",
        "alt+up" => "1;3A",
        "home" => "H",
        "end" => "F",
        "delete" => "3~",
        "pageup" => "5~",
        "pagedown" => "6~",
        "f1" => "11~",
        _ => {
            return match key.split_once('+') {
                Some(("ctrl", letter)) if letter.len() == 1 => char::from(letter.as_bytes()[0] & 0x1f).into(),
                Some(("alt", key)) if key.len() == 1 => format!("\x1b{key}"),
                _ => key.parse::<char>().unwrap_or_else(|_| panic!("no key is named {key}")).into(),
            };
        }
    };
    format!("\x1b[{sequence}")
}
