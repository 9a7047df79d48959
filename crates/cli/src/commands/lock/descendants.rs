//! Finds the processes that descend from this one.

use std::{collections::BTreeMap, io};

use nix::unistd::{Pid, getpid};

/// Parents come before their children.
pub fn list() -> io::Result<Vec<Pid>> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (pid, parent) in processes()? {
        children.entry(Pid::from_raw(parent)).or_default().push(Pid::from_raw(pid));
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(pid) = found.get(visited) {
        let more = children.remove(pid).unwrap_or_default();
        found.extend(more);
        visited += 1;
    }
    Ok(found)
}

/// Every process, with its parent.
#[cfg(target_os = "linux")]
fn processes() -> io::Result<Vec<(i32, i32)>> {
    use std::fs;
    let process = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // "PID (NAME) STATE PARENT ...", where NAME may hold any bytes.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        Some((pid, str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(process).collect())
}

#[cfg(not(target_os = "linux"))]
fn processes() -> io::Result<Vec<(i32, i32)>> {
    use std::process::{Command, Stdio};
    let ps = Command::new("ps").args(["-A", "-opid=", "-oppid="]).stdout(Stdio::piped()).spawn()?;
    let own = ps.id().cast_signed();
    let process = |line: &str| {
        let (pid, parent) = line.trim().split_once(' ')?;
        Some((pid.parse().ok().filter(|&pid| pid != own)?, parent.trim().parse().ok()?))
    };
    Ok(String::from_utf8_lossy(&ps.wait_with_output()?.stdout)
        .lines()
        .filter_map(process)
        .collect())
}
