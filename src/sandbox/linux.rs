//! The Linux sandbox, which a helper enters while it still has a single thread.
//!
//! Namespaces give read-only mounts, a private loopback and a private process list. Landlock then
//! stops writes to devices, connections to outside sockets and any change to the mounts, and seccomp
//! closes the ways around. Where namespaces are denied, the last two do what they can alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{ForkResult, fork, getegid, geteuid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::Method;
use super::layout::{Profile, Right};

const DEVICES: [&str; 8] =
    ["/dev/full", "/dev/null", "/dev/ptmx", "/dev/pts", "/dev/random", "/dev/shm", "/dev/tty", "/dev/zero"];
/// Root keeps these, to work on files of any owner: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID,
/// SETUID and NET_BIND_SERVICE.
const KEPT_CAPABILITIES: [libc::c_ulong; 8] = [0, 1, 3, 4, 5, 6, 7, 10];
/// The Landlock versions that can stop truncation, and connections to named sockets.
const GUARDS_TRUNCATION: i64 = 3;
const GUARDS_SOCKETS: i64 = 9;

/// Returns what is left unprotected.
pub(super) fn confine(method: Method, profile: &Profile) -> Result<Option<String>> {
    // SAFETY: with this flag the call reads no memory and returns Landlock's version.
    let landlock = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1usize) };
    let mut families = vec![libc::AF_VSOCK];
    let shortfall = if method == Method::Namespaces {
        let sockets = if landlock < GUARDS_SOCKETS { named_sockets() } else { Vec::new() };
        enter_namespaces(profile.network)?;
        arrange_mounts(profile, &sockets).context("mounts")?;
        (landlock < 1).then_some("This kernel has no Landlock, so commands can write to any device that you can.")
    } else {
        ensure!(landlock >= GUARDS_TRUNCATION, "Landlock is missing or too old");
        families.extend((landlock < GUARDS_SOCKETS).then_some(libc::AF_UNIX));
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_PACKET].iter().filter(|_| !profile.network));
        Some(
            "Namespaces are denied here, so commands can change git's hooks and config, the project's settings \
             and any file's mode, and have loopback only if the network is allowed.",
        )
    };
    nix::sys::prctl::set_dumpable(false)?;
    for capability in (0..64).filter(|capability| !KEPT_CAPABILITIES.contains(capability)) {
        // SAFETY: takes only numbers. It fails for those that don't exist or that we never had.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0usize, 0usize, 0usize) };
    }
    restrict_paths(profile, method == Method::Landlock).context("Landlock")?;
    restrict_calls(&families).context("seccomp")?;
    Ok(shortfall.map(Into::into))
}

/// Returns in a new process, the first of its namespace: when it ends, the kernel ends all the rest.
fn enter_namespaces(network: bool) -> Result<()> {
    let mut flags = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    flags.set(CloneFlags::CLONE_NEWNET, !network);
    // Root does without a user namespace, in which it would lose its hold on other users' files.
    if unshare(flags).is_err() {
        let (user, group) = (geteuid(), getegid());
        unshare(flags | CloneFlags::CLONE_NEWUSER).context("namespaces")?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // SAFETY: the helper has started no threads yet.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        while nix::sys::wait::waitpid(child, None) == Err(Errno::EINTR) {}
        std::process::exit(0);
    }
    nix::unistd::setsid()?;
    if !network {
        let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        // SAFETY: all zeroes is a valid `ifreq`, and it outlives the call.
        Errno::result(unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
            request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
            libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
        })
        .context("loopback")?;
    }
    Ok(())
}

/// The sockets that programs outside are listening on, such as Docker's and the SSH agent's.
fn named_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names: BTreeSet<&str> = table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..])).collect();
    // A socket mounted into a container is listed only outside it.
    let paths = names.into_iter().chain(["/var/run/docker.sock"]).flat_map(fs::canonicalize);
    paths.filter(|path| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())).collect()
}

fn arrange_mounts(profile: &Profile, sockets: &[PathBuf]) -> Result<()> {
    const NONE: Option<&str> = None;
    let fresh = |kind: &str, at: &Path, flags, options: &str| mount(Some(kind), at, Some(kind), flags, Some(options));
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;

    let zones = profile.zones.iter().filter(|zone| zone.inode.is_some());
    let mut plan: BTreeMap<&Path, Right> = zones.map(|zone| (zone.path(), zone.right)).collect();
    // A mount point can't be renamed, so each folder on the way to a guarded path becomes one.
    for (path, _) in plan.clone().into_iter().filter(|&(_, right)| right != Right::Write) {
        let between: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !plan.contains_key(folder)).collect();
        if path.ancestors().nth(between.len() + 1).is_some_and(|outer| plan[outer] == Right::Write) {
            plan.extend(between.into_iter().map(|folder| (folder, Right::Write)));
        }
    }
    plan.extend(sockets.iter().map(|path| (path.as_path(), Right::Nothing)));

    // Copies taken before the rest turns read-only keep the rights that they really have.
    let copy = |(&path, &right)| Ok((path, right, (right == Right::Write).then(|| copy_tree(path)).transpose()?));
    let steps = plan.iter().map(copy).collect::<Result<Vec<(&Path, Right, _)>>>()?;
    make_read_only("/".as_ref())?;
    // Containers may refuse these. Commands then see the outer ones, which Landlock still guards.
    let _ = fresh(
        "proc",
        "/proc".as_ref(),
        MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC,
        "",
    );
    let _ = fresh("devpts", "/dev/pts".as_ref(), MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, "newinstance,ptmxmode=0666");
    if !plan.keys().any(|path| path.starts_with("/dev/shm")) {
        let _ = fresh("tmpfs", "/dev/shm".as_ref(), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, "");
    }
    for (path, right, copy) in steps {
        match (right, copy) {
            (_, Some(copy)) => attach(&copy, path)?,
            // It lies in a folder that has been hidden.
            _ if path.symlink_metadata().is_err() => {}
            (Right::Nothing, _) if path.is_dir() => fresh("tmpfs", path, MsFlags::MS_RDONLY, "mode=0")?,
            (Right::Nothing, _) => attach(&copy_tree("/dev/null".as_ref())?, path)?,
            _ => {
                attach(&copy_tree(path)?, path)?;
                make_read_only(path)?;
            }
        }
    }
    Ok(())
}

const WHOLE_TREE: libc::c_int = libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW;

fn copy_tree(path: &Path) -> Result<OwnedFd> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | WHOLE_TREE as libc::c_uint;
    // SAFETY: `name` outlives the call, and the descriptor that it returns is ours alone.
    unsafe {
        let tree = Errno::result(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, name.as_ptr(), flags))?;
        Ok(OwnedFd::from_raw_fd(tree as _))
    }
}

fn attach(tree: &OwnedFd, path: &Path) -> Result<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let (tree, flags) = (tree.as_raw_fd(), libc::MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: both strings outlive the call.
    let result =
        unsafe { libc::syscall(libc::SYS_move_mount, tree, c"".as_ptr(), libc::AT_FDCWD, name.as_ptr(), flags) };
    Ok(Errno::result(result).map(drop)?)
}

fn make_read_only(path: &Path) -> Result<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&change);
    // SAFETY: `name` and `change` outlive the call.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, name.as_ptr(), WHOLE_TREE, &change, size) };
    Ok(Errno::result(result).map(drop)?)
}

/// `alone` says that no mounts hide anything, so Landlock has to.
fn restrict_paths(profile: &Profile, alone: bool) -> Result<()> {
    let with = |right| profile.zones.iter().filter(move |z| z.right == right && z.inode.is_some()).map(|z| z.path());
    let hidden: Vec<&Path> = with(Right::Nothing).filter(|_| alone).collect();
    // No rule grants `ResolveUnix`, which leaves only the sockets made inside the sandbox.
    let writing = AccessFs::from_write(ABI::V3);
    let mut readable = Vec::new();
    all_except(&hidden, "/".into(), &mut readable);
    Ruleset::default()
        .handle_access(writing | AccessFs::ReadFile | AccessFs::ResolveUnix)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(with(Right::Write).chain(DEVICES.map(Path::new)), writing))?
        .restrict_self()?;
    Ok(())
}

/// Landlock can only allow, so a path is hidden by allowing everything beside it.
fn all_except(hidden: &[&Path], path: PathBuf, allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(&path)) {
        allowed.extend(Some(path).filter(|path| !path.is_symlink()));
    } else if !hidden.contains(&path.as_path()) {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| all_except(hidden, entry.path(), allowed));
    }
}

fn restrict_calls(families: &[libc::c_int]) -> Result<()> {
    let argument_is = |index, value: u64| {
        SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value)?])
    };
    let denied = BTreeMap::from([
        (libc::SYS_socket, families.iter().map(|&family| argument_is(0, family as u64)).collect::<Result<_, _>>()?),
        // Typing into a terminal, making sockets by another road, and reading the user's keyring.
        (libc::SYS_ioctl, vec![argument_is(1, libc::TIOCSTI as _)?, argument_is(1, libc::TIOCLINUX as _)?]),
        (libc::SYS_io_uring_setup, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
    ]);
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(denied, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
