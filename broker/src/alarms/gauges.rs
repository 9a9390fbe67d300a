//! How much memory and disk there is, and how much of it is in use.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn kilobytes(file: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    value.trim().strip_suffix(" kB")?.parse::<u64>().ok().map(|count| count << 10)
}

/// The process's resident memory, but for mapped files, which the system can drop. `None` on a system without `/proc`.
pub fn memory_used() -> Option<u64> {
    kilobytes("/proc/self/status", "RssAnon:")
}

/// The machine's memory, or less if a control group says so.
pub fn memory_total() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = group_limit(Path::new("/sys/fs/cgroup"), &groups);
    limit.into_iter().chain(kilobytes("/proc/meminfo", "MemTotal:")).min()
}

/// The lowest limit from the process's group up to the root, which in a container is the only one in sight.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let mut files = Vec::<PathBuf>::new();
    for line in groups.lines() {
        let (folder, names, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (root.to_owned(), &["memory.max", "memory.high"][..], group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"][..], group)
            }
            _ => continue,
        };
        for level in Path::new(group.trim_start_matches('/')).ancestors() {
            files.extend(names.iter().map(|name| folder.join(level).join(name)));
        }
    }
    files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

pub fn disk_free(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lowest_limit_of_the_group_and_its_parents_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pods/memory.max", "300\n"),
            ("pods/one/memory.max", "max\n"),
            ("pods/two/memory.high", "200\n"),
            ("memory/memory.limit_in_bytes", "100\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limits = ["0::/pods/one", "0::/pods/two", "0::/", "3:cpu:/pods\n4:memory:/docker/out-of-sight"];
        assert_eq!(
            limits.map(|groups| group_limit(root.path(), groups)),
            [Some(300), Some(200), None, Some(100)]
        );
    }
}
