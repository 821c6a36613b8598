//! Transom's side of a helper, and of one command that it runs.
//!
//! For each command the helper is handed a fresh socket and the output pipe. The socket carries the
//! [`Launch`] there, and then any byte to stop the command; [`Status`] numbers come back.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IoSlice, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layout::{Profile, Right};
use super::{Method, helper, seatbelt};

/// Follows the exit code, once nothing is left in the command's process group.
pub const GONE: i32 = -1;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub command: String,
    pub cwd: OsString,
}

/// A helper's answer to its profile: what it couldn't protect, or why it couldn't start.
pub type Report = Result<Option<String>, String>;

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// Only for a message after which the sender waits, since this may read beyond it.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

pub struct Helper {
    pub(super) method: Method,
    pub profile: Profile,
    pub shortfall: Option<String>,
    control: UnixStream,
    child: Option<Child>,
    used: AtomicBool,
}

impl Helper {
    pub(super) fn start(program: &Path, method: Method, profile: Profile) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let mut command =
            if method == Method::Seatbelt { seatbelt::command(program, &profile) } else { Command::new(program) };
        command.arg(helper::FLAG).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        command.envs(helper::QUIET_VARIABLES).current_dir("/");
        if method != Method::Unconfined {
            command.envs(profile.variables.iter().cloned());
        }
        for name in &profile.withheld {
            command.env_remove(name);
        }
        let child = Some(command.spawn()?);
        drop(command);
        let mut helper = Self { method, profile, shortfall: None, control, child, used: false.into() };
        helper.control.set_read_timeout(Some(PATIENCE))?;
        send(&helper.control, &(method, &helper.profile))?;
        helper.shortfall = receive::<Report>(&helper.control)?.map_err(io::Error::other)?;
        Ok(helper)
    }

    /// A living helper has nothing more to say.
    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(self.control.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }

    pub fn spawn(self: Arc<Self>, launch: &Launch) -> io::Result<Process> {
        self.used.store(true, Ordering::Relaxed);
        let (socket, theirs) = UnixStream::pair()?;
        let (output, pipe) = io::pipe()?;
        let handed = [theirs.as_raw_fd(), pipe.as_raw_fd()];
        let rights = [ControlMessage::ScmRights(&handed)];
        sendmsg::<()>(self.control.as_raw_fd(), &[IoSlice::new(b"+")], &rights, MsgFlags::empty(), None)?;
        // macOS may close a descriptor in transit if its sender does. Holding ours hides a helper's death.
        let _held = cfg!(target_os = "macos").then_some((theirs, pipe));
        socket.set_read_timeout(cfg!(target_os = "macos").then_some(PATIENCE))?;
        send(&socket, launch)?;
        // The helper's nod: from here on, a byte means stop.
        (&socket).read_exact(&mut [0])?;
        Ok(Process { output, socket: Arc::new(socket), helper: self })
    }

    pub fn close(&self) {
        drop(self.control.shutdown(Shutdown::Write));
    }

    pub fn wait_until_cleared(&self) {
        if self.used.load(Ordering::Relaxed) {
            drop((&self.control).read(&mut [0]));
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.close();
        let child = self.child.take();
        drop(std::thread::Builder::new().spawn(|| child.map(|mut child| child.wait())));
    }
}

pub enum Status {
    /// The shell's exit code, or 128 and the signal that ended it.
    Exited(i32),
    /// Nothing is left of it.
    Gone,
}

/// A running command. It is readable when [`Process::status`] won't block.
pub struct Process {
    /// Its stdout and stderr together.
    pub output: PipeReader,
    socket: Arc<UnixStream>,
    helper: Arc<Helper>,
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Process {
    pub fn status(&self) -> Status {
        let mut bytes = [0; 4];
        match (&*self.socket).read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes)) {
            Ok(GONE) | Err(_) => Status::Gone,
            Ok(code) => Status::Exited(code),
        }
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.socket.clone())
    }

    /// For a flood of output: fewer, larger reads.
    pub fn widen_pipe(&self) {
        #[cfg(target_os = "linux")]
        let _ = nix::fcntl::fcntl(&self.output, nix::fcntl::FcntlArg::F_SETPIPE_SZ(1 << 20));
    }

    /// A mount can guard only what exists, so a guarded path that has appeared is renamed afterwards.
    pub fn set_aside_planted(&self) -> Vec<PathBuf> {
        let zones = self.helper.profile.zones.iter().filter(|_| self.helper.method != Method::Unconfined);
        let absent = zones.filter(|zone| zone.right == Right::Read && zone.inode.is_none()).map(|zone| zone.path());
        let set_aside = |path: &&Path| {
            let names = (0..100).map(|n| path.with_added_extension(format!("blocked{}", "_".repeat(n))));
            let free = names.into_iter().find(|name| name.symlink_metadata().is_err());
            free.is_some_and(|name| std::fs::rename(path, name).is_ok())
        };
        absent.filter(|path| path.symlink_metadata().is_ok()).filter(set_aside).map(Into::into).collect()
    }
}

/// Ends a command and all that it started: politely, and then by force.
pub struct Stopper(Arc<UnixStream>);

impl Stopper {
    pub fn stop(&self) {
        drop((&*self.0).write(b"x"));
        drop(self.0.shutdown(Shutdown::Write));
    }
}
