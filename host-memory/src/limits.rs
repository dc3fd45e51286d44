//! The limits on a process's memory as Linux reports them: the machine's, those of its cgroups, and `ulimit -m`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::headroom::Headroom;

/// `None` if the user has switched the checks off.
static LIMITS: LazyLock<Option<Limits>> = LazyLock::new(|| {
    let is_off = std::env::var_os("WAKELINE_CHECK_HOST_MEMORY").is_some_and(|value| value == "0");
    (!is_off).then(|| Limits::find(Path::new("/"), max_resident_bytes()))
});

/// The names that one version of cgroups uses.
struct CgroupVersion {
    /// As `/proc/self/cgroup` lists it.
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys of `memory.stat` for what the system drops before it kills: the page cache, and its own caches where it tells.
    reclaimable: &'static [&'static str],
}

const CGROUP_VERSIONS: [CgroupVersion; 2] = [
    CgroupVersion {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
    CgroupVersion {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
];

/// The most memory that the process could ever have: the least of its limits. `None` on a system that does not tell.
pub fn max_bytes() -> Option<u64> {
    LIMITS.as_ref()?.headrooms().map(|headroom| headroom.limit).min()
}

/// The limit that leaves the least to grant.
pub(crate) fn tightest() -> Option<Headroom> {
    LIMITS.as_ref()?.tightest()
}

/// The process's memory, other than what files back.
pub(crate) fn resident_bytes() -> Option<u64> {
    LIMITS.as_ref()?.resident_bytes()
}

struct Limits {
    root: PathBuf,
    /// The folders of the process's cgroup and of its ancestors, as far as they have a limit.
    cgroups: Vec<(PathBuf, &'static CgroupVersion)>,
    max_resident_bytes: Option<u64>,
}

impl Limits {
    fn find(root: &Path, max_resident_bytes: Option<u64>) -> Self {
        let mut cgroups = Vec::new();
        for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let is_listed =
                |version: &&CgroupVersion| controllers.split(',').any(|name| name == version.controller);
            let Some(version) = CGROUP_VERSIONS.iter().find(is_listed) else { continue };
            // A container has its own cgroup at the mount, which is the last of these.
            for ancestor in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = root.join(version.mount).join(ancestor);
                // For no limit, version 2 has `max`, and version 1 nearly 2⁶³.
                if number_in(&folder.join(version.limit)).is_some_and(|limit| limit < 1 << 62) {
                    cgroups.push((folder, version));
                }
            }
        }
        Self { root: root.into(), cgroups, max_resident_bytes }
    }

    fn tightest(&self) -> Option<Headroom> {
        self.headrooms().min_by_key(|headroom| (headroom.available(), headroom.free))
    }

    fn headrooms(&self) -> impl Iterator<Item = Headroom> {
        let cgroups = self.cgroups.iter().filter_map(|(folder, version)| cgroup_headroom(folder, version));
        cgroups.chain(self.machine_headroom()).chain(self.process_headroom())
    }

    fn machine_headroom(&self) -> Option<Headroom> {
        let keys = ["MemTotal:", "MemAvailable:", "SwapFree:"];
        let [total, available, swap] = values_in(&self.root.join("proc/meminfo"), keys)?;
        Some(Headroom { limit: total << 10, free: (available + swap) << 10 })
    }

    fn process_headroom(&self) -> Option<Headroom> {
        let limit = self.max_resident_bytes?;
        Some(Headroom { limit, free: limit.saturating_sub(self.resident_bytes()?) })
    }

    fn resident_bytes(&self) -> Option<u64> {
        let [private, shared] = values_in(&self.root.join("proc/self/status"), ["RssAnon:", "RssShmem:"])?;
        Some((private + shared) << 10)
    }
}

fn cgroup_headroom(folder: &Path, version: &CgroupVersion) -> Option<Headroom> {
    let limit = number_in(&folder.join(version.limit))?;
    let usage = number_in(&folder.join(version.usage))?;
    let stat = fs::read_to_string(folder.join("memory.stat")).ok()?;
    let reclaimable = version.reclaimable.iter().filter_map(|key| value_after(key, &stat)).sum();
    Some(Headroom { limit, free: limit.saturating_sub(usage.saturating_sub(reclaimable)) })
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The number after each key, in a file that has a key at the start of each line.
fn values_in<const N: usize>(file: &Path, keys: [&str; N]) -> Option<[u64; N]> {
    let text = fs::read_to_string(file).ok()?;
    let mut values = [0; N];
    for (value, key) in values.iter_mut().zip(keys) {
        *value = value_after(key, &text)?;
    }
    Some(values)
}

fn value_after(key: &str, text: &str) -> Option<u64> {
    text.split_ascii_whitespace().skip_while(|&word| word != key).nth(1)?.parse().ok()
}

/// What `ulimit -m` has set. Linux itself does not enforce it.
#[cfg(target_os = "linux")]
fn max_resident_bytes() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the output is a local.
    unsafe { libc::getrlimit64(libc::RLIMIT_RSS, &mut limit) };
    Some(limit.rlim_cur).filter(|&bytes| bytes != u64::MAX)
}

#[cfg(not(target_os = "linux"))]
fn max_resident_bytes() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) =
        ("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 700 kB\nSwapFree: 100 kB\n");

    fn tightest_of(files: &[(&str, &str)], max_resident_bytes: Option<u64>) -> Option<Headroom> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Limits::find(root.path(), max_resident_bytes).tightest()
    }

    #[test]
    fn the_machine_offers_its_page_cache_and_its_swap() {
        assert_eq!(tightest_of(&[MACHINE], None), Some(Headroom { limit: 1000 << 10, free: 800 << 10 }));
    }

    #[test]
    fn a_system_without_the_files_has_no_limit() {
        assert_eq!(tightest_of(&[], None), None);
    }

    #[test]
    fn an_ancestors_limit_counts_its_other_children_and_none_of_the_page_cache() {
        let files = [
            MACHINE,
            ("proc/self/cgroup", "0::/job/step/task\n"),
            ("sys/fs/cgroup/job/step/task/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/memory.max", "8000\n"),
            ("sys/fs/cgroup/job/step/memory.current", "1000\n"),
            ("sys/fs/cgroup/job/step/memory.stat", "inactive_file 0\nactive_file 0\n"),
            ("sys/fs/cgroup/job/memory.max", "9000\n"),
            ("sys/fs/cgroup/job/memory.current", "8900\n"),
            (
                "sys/fs/cgroup/job/memory.stat",
                "anon 5900\ninactive_file 1000\nactive_file 1500\nslab_reclaimable 500\n",
            ),
        ];

        assert_eq!(tightest_of(&files, None), Some(Headroom { limit: 9000, free: 3100 }));
    }

    #[test]
    fn a_container_of_version_1_finds_its_cgroup_at_the_mount() {
        let files = [
            MACHINE,
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "active_file 1\ntotal_inactive_file 300\ntotal_active_file 200\n",
            ),
        ];

        assert_eq!(tightest_of(&files, None), Some(Headroom { limit: 9000, free: 4500 }));
    }

    #[test]
    fn a_limit_on_the_process_does_not_count_mapped_files() {
        let status = ("proc/self/status", "RssAnon:\t 30 kB\nRssFile:\t 50 kB\nRssShmem:\t 10 kB\n");

        let headroom = tightest_of(&[MACHINE, status], Some(100 << 10));

        assert_eq!(headroom, Some(Headroom { limit: 100 << 10, free: 60 << 10 }));
    }
}
