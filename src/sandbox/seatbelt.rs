//! The macOS sandbox: a Seatbelt profile for `sandbox-exec`, inside which the helper starts.
//!
//! Paths go in as parameters, never as part of the profile's text. Later rules override earlier ones.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::layout::{Profile, Right};

/// Everything is denied but what compilers, test runners and git need.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (subpath "/dev/fd") (regex #"^/dev/ttys[0-9]+$"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.FSEvents"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"#;

const NETWORK: &str = r#"(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd") (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

pub fn command(program: &Path, profile: &Profile) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let mut parameters = 0;
    let mut parameter = |path: &Path| {
        parameters += 1;
        let mut definition = OsString::from(format!("-DP{parameters}="));
        definition.push(path);
        command.arg(definition);
        format!("(param \"P{parameters}\")")
    };
    let mut text = [BASE, if profile.network { NETWORK } else { "" }].concat();
    for zone in &profile.zones {
        let verdict = match zone.right {
            Right::Write => "allow file-write*",
            Right::Read => "deny file-write*",
            Right::Nothing => "deny file-read* file-write*",
        };
        text += &format!("({verdict} (subpath {}))\n", parameter(zone.path()));
    }
    // Renaming a folder would carry what is guarded out from under its rule.
    let guarded = profile.zones.iter().filter(|zone| zone.right != Right::Write);
    for folder in guarded.flat_map(|zone| zone.path().ancestors().skip(1)).collect::<std::collections::BTreeSet<_>>() {
        text += &format!("(deny file-write-unlink (literal {}))\n", parameter(folder));
    }
    command.arg("-p").arg(text).arg(program);
    command
}
