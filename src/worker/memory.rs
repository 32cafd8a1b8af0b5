//! Keeping a worker under its container's limit, so that YARN never kills a hog's neighbours with it.

use std::fs;
use std::time::Duration;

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

/// The resident memory as YARN counts it: the sum over the processes, with shared pages in each.
pub(super) fn resident_mb(processes: &[Pid]) -> u64 {
    let pages =
        |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse::<u64>().ok();
    (processes.iter().filter_map(pages).sum::<u64>() * page_bytes()) >> 20
}

fn page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, libc::c_long::unsigned_abs)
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
