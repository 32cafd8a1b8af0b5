//! Keeping a worker under its container's limit, so that YARN never kills a hog's neighbours with it.

use std::ffi::{c_int, c_void};
use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The share of the limit at which a hog is killed. The rest is for what it takes between two checks.
const ALARM_PERCENT: u64 = 90;

/// What one attempt has booked, and what it really uses.
pub(super) struct Usage {
    pub(super) booked_mb: u64,
    pub(super) used_mb: u64,
}

/// The attempt furthest over its booking, if together they are near the limit.
pub(super) fn hog(usages: &[Usage], overhead_mb: u64, limit_mb: u64) -> Option<usize> {
    let excesses = usages.iter().map(|usage| usage.used_mb.saturating_sub(usage.booked_mb)).enumerate();
    let (index, excess) = excesses.max_by_key(|(_, excess)| *excess)?;
    (excess > 0 && is_near_limit(usages, overhead_mb, limit_mb)).then_some(index)
}

pub(super) fn is_near_limit(usages: &[Usage], overhead_mb: u64, limit_mb: u64) -> bool {
    (overhead_mb + usages.iter().map(|usage| usage.used_mb).sum::<u64>()) * 100 >= limit_mb * ALARM_PERCENT
}

/// As YARN counts it: the sum over the processes, with shared pages in each.
pub(super) fn resident_mb(processes: &[Pid]) -> u64 {
    let pages =
        |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse::<u64>().ok();
    (processes.iter().filter_map(pages).sum::<u64>() * page_bytes()) >> 20
}

/// Unmaps this process's code and constants, and its libraries'. What it goes on using comes back from the page cache,
/// and what only its start has touched no longer counts against the container.
#[allow(unsafe_code)]
pub(super) fn shed_start_up_pages() {
    unsafe extern "C" fn shed(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description of an object that is loaded.
        let (base, segments) = unsafe {
            ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        for segment in segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let (start, page) = (base + segment.p_vaddr, page_bytes());
            let (start, end) = (start.next_multiple_of(page), (start + segment.p_memsz) / page * page);
            // SAFETY: these whole pages were never writable, so they read the same when they are mapped again.
            unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start) as usize, libc::MADV_DONTNEED) };
        }
        0
    }
    // SAFETY: `shed` has no use for the last argument.
    unsafe { libc::dl_iterate_phdr(Some(shed), std::ptr::null_mut()) };
}

fn page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, libc::c_long::unsigned_abs)
}

/// By the kernel's lists of children, which are cheap to read but may miss one that comes or goes.
pub(super) fn descendants(root: Pid) -> Vec<Pid> {
    let (mut found, mut unvisited) = (Vec::new(), vec![root]);
    while let Some(parent) = unvisited.pop() {
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            let children = listed.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid::from_raw);
            unvisited.extend(children.clone());
            found.extend(children);
        }
    }
    found
}

/// With no grace, since a hog may grow by a gigabyte a second.
pub(super) fn kill_all(processes: &[Pid]) {
    for pid in processes {
        let _ = kill(*pid, Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hog_among(usages: &[(u64, u64)]) -> Option<usize> {
        hog(&Vec::from_iter(usages.iter().map(|&(booked_mb, used_mb)| Usage { booked_mb, used_mb })), 10, 1000)
    }

    #[test]
    fn a_booking_is_no_ceiling_while_there_is_room() {
        assert_eq!(hog_among(&[(100, 800), (500, 89)]), None);
    }

    #[test]
    fn the_one_furthest_over_its_booking_dies_rather_than_the_largest() {
        assert_eq!(hog_among(&[(700, 710), (100, 180)]), Some(1));
    }

    #[test]
    fn nobody_within_their_booking_dies() {
        assert_eq!(hog_among(&[(500, 500), (500, 490)]), None);
    }
}
