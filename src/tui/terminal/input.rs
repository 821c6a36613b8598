//! The thread that waits for keys and signals. It sleeps until one comes.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, IntoRawFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use crossterm::event::Event;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

use super::decode::Decoder;
use super::{Input, modes};

const CAUGHT: [Signal; 6] =
    [Signal::SIGWINCH, Signal::SIGTSTP, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT];
/// How long the program has to shut down by itself after a signal.
const GRACE: Duration = Duration::from_secs(5);
/// Sent down the pipe like a signal's number, to end the thread.
const STOP: i32 = 0;

/// The pipe that carries signals to the thread. It is never closed, since a handler may be about to write to it.
static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn forward(signal: i32) {
    let errno = Errno::last_raw();
    // SAFETY: `write` may be called in a signal handler, and the buffer holds the one byte.
    unsafe { libc::write(PIPE.load(Ordering::Acquire), [signal as u8].as_ptr().cast(), 1) };
    Errno::set_raw(errno);
}

fn handle(signal: Signal, handler: SigHandler) {
    // SAFETY: the only handler passed here is `forward`. It fails only for signals that can't be caught.
    let _ = unsafe { signal::sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) };
}

/// Catches signals, enters the full screen and starts the thread. Keys already typed are delivered before it returns.
pub(super) fn start(deliver: impl Fn(Input) + Send + 'static) -> io::Result<()> {
    let (signals, pipe) = io::pipe()?;
    PIPE.store(pipe.into_raw_fd(), Ordering::Release);
    CAUGHT.into_iter().for_each(|signal| handle(signal, SigHandler::Handler(forward)));
    modes::enter()?;
    // Until now the terminal was turning Enter into a line feed.
    let early: Vec<u8> = modes::read().into_iter().map(|byte| if byte == b'\n' { b'\r' } else { byte }).collect();
    let mut decoder = Decoder::default();
    decoder.feed(&early);
    if !early.is_empty() && decoder.patience().is_none() {
        deliver(Input::Events(decoder.take()));
    }
    std::thread::Builder::new().name("input".into()).spawn(move || listen(signals, decoder, &deliver)).map(drop)
}

pub(super) fn stop() {
    CAUGHT.into_iter().for_each(|signal| handle(signal, SigHandler::SigDfl));
    forward(STOP);
}

/// Takes the terminal back. The thread starts reading again and reports the size, which brings a redraw.
pub(super) fn resume() -> io::Result<()> {
    modes::enter()?;
    super::STALE.store(true, Ordering::Release);
    forward(libc::SIGWINCH);
    Ok(())
}

/// Stops the whole job until the shell continues it.
pub(super) fn suspend() -> io::Result<()> {
    let was_ours = modes::is_ours();
    modes::leave();
    // The others in the job stop first. Only a signal to this very thread is sure to act before the call returns.
    handle(Signal::SIGTSTP, SigHandler::SigIgn);
    let _ = signal::killpg(nix::unistd::getpgrp(), Signal::SIGTSTP);
    handle(Signal::SIGTSTP, SigHandler::SigDfl);
    let _ = signal::raise(Signal::SIGTSTP);
    handle(Signal::SIGTSTP, SigHandler::Handler(forward));
    if was_ours { resume() } else { Ok(()) }
}

fn listen(mut signals: PipeReader, mut decoder: Decoder, deliver: &dyn Fn(Input)) {
    let stdin = io::stdin();
    let mut connected = true;
    loop {
        let mut fds = [signals.as_fd(), stdin.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let watched = if connected && modes::is_ours() { 2 } else { 1 };
        let timeout = decoder.patience().and_then(|wait| wait.try_into().ok()).unwrap_or(PollTimeout::NONE);
        let Ok(ready) = poll(&mut fds[..watched], timeout) else { continue };
        let [signalled, keys] = fds.map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
        if keys.intersects(PollFlags::POLLHUP | PollFlags::POLLERR | PollFlags::POLLNVAL) {
            connected = false;
            shut_down(libc::SIGHUP, deliver);
        } else if !keys.is_empty() {
            decoder.feed(&modes::read());
        }
        if ready == 0 || decoder.patience().is_none() {
            let events = decoder.take();
            if !events.is_empty() {
                deliver(Input::Events(events));
            }
        }
        let mut number = [0];
        if signalled.is_empty() || signals.read_exact(&mut number).is_err() {
            continue;
        }
        match i32::from(number[0]) {
            // A handler that is still running must not write to a pipe with no reader.
            STOP => return std::mem::forget(signals),
            libc::SIGTSTP => drop(suspend()),
            // While an editor has the terminal, these are meant for it.
            libc::SIGWINCH | libc::SIGINT | libc::SIGQUIT if !modes::is_ours() => {}
            libc::SIGWINCH => {
                let (columns, rows) = crossterm::terminal::size().unwrap_or_default();
                deliver(Input::Events(vec![Event::Resize(columns, rows)]));
            }
            fatal => shut_down(fatal, deliver),
        }
    }
}

fn shut_down(signal: i32, deliver: &dyn Fn(Input)) {
    std::thread::spawn(move || {
        std::thread::sleep(GRACE);
        modes::leave();
        std::process::exit(128 + signal);
    });
    deliver(Input::Signal(signal));
}
