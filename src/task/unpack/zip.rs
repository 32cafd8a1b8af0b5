//! Zip archives, and so jars, wheels and eggs.

use std::io::{self, Read, Seek};
use std::path::PathBuf;

use nix::sys::time::TimeSpec;
use zip::{DateTime, ExtraField, System, ZipArchive};

use super::target::Target;

const MAX_LINK_BYTES: u64 = 4096;
/// Windows counts tenths of microseconds from 1601.
const WINDOWS_TICKS: u64 = 10_000_000;
const WINDOWS_EPOCH: i64 = -11_644_473_600;

pub(super) fn unpack(mut bytes: impl Read + Seek, target: &mut Target<'_>) -> io::Result<()> {
    let mut head = [0; 2];
    let begins_as_zip = bytes.read_exact(&mut head).is_ok() && head == *b"PK";
    // A zip is read from its end, and may have a program before it.
    let mut archive =
        ZipArchive::new(bytes).map_err(|error| if begins_as_zip { error.into() } else { super::no_archive() })?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        // Most tools write UTF-8 without saying so, and some on Windows write its own slashes.
        let name = str::from_utf8(entry.name_raw()).map_or_else(|_| entry.name(), |name| Ok(name.into()))?;
        let (is_folder, name) = (name.ends_with(['/', '\\']), PathBuf::from(name.replace('\\', "/")));
        let time = entry.extra_data_fields().filter_map(exact_time).last();
        let time = time.unwrap_or_else(|| local_time(entry.last_modified().unwrap_or_default()));
        if is_folder {
            target.add_folder(&name, time)?;
        } else if entry.is_symlink() {
            target.add_link(&name, io::read_to_string(entry.take(MAX_LINK_BYTES))?.as_ref(), time)?;
        } else {
            // A jar or a zip from Windows has no modes, and a NodeManager lets any file run.
            let mode = entry.unix_mode().filter(|_| entry.system() == System::Unix).unwrap_or(0o555);
            target.add_file(&name, entry, mode, time)?;
        }
    }
    Ok(())
}

fn exact_time(field: &ExtraField) -> Option<TimeSpec> {
    match field {
        ExtraField::ExtendedTimestamp(times) => Some(TimeSpec::new(times.mod_time()?.into(), 0)),
        ExtraField::Ntfs(times) => {
            let (seconds, ticks) = (times.mtime() / WINDOWS_TICKS, times.mtime() % WINDOWS_TICKS);
            Some(TimeSpec::new(WINDOWS_EPOCH + seconds.cast_signed(), 100 * ticks.cast_signed()))
        }
        _ => None,
    }
}

/// The format's own time has no zone. Like Java, this takes the node's.
#[allow(unsafe_code)]
fn local_time(time: DateTime) -> TimeSpec {
    // SAFETY: all zeros are a valid `tm`, and `mktime` only reads and writes that.
    let seconds = unsafe {
        libc::mktime(&mut libc::tm {
            tm_year: i32::from(time.year()) - 1900,
            tm_mon: i32::from(time.month()) - 1,
            tm_mday: time.day().into(),
            tm_hour: time.hour().into(),
            tm_min: time.minute().into(),
            tm_sec: time.second().into(),
            tm_isdst: -1,
            ..std::mem::zeroed()
        })
    };
    TimeSpec::new(seconds, 0)
}
