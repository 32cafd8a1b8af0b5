//! A folder for `--file`, as a tar archive whose bytes change only when the folder does.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

/// As under YARN, links are followed, and every file can be run.
pub(super) fn pack(folder: &Path, archive: &File) -> io::Result<()> {
    let (mut archive, mut unvisited) = (Builder::new(BufWriter::new(archive)), vec![PathBuf::from(".")]);
    while let Some(name) = unvisited.pop() {
        let path = folder.join(&name);
        let within = |error: io::Error| io::Error::other(format!("{}: {error}", name.display()));
        let (about, mut header) = (fs::metadata(&path).map_err(within)?, Header::new_gnu());
        header.set_mode(0o555);
        header.set_mtime(about.mtime().max(0).cast_unsigned());
        header.set_size(if about.is_file() { about.len() } else { 0 });
        if about.is_file() {
            let contents = io::Read::take(File::open(&path).map_err(within)?, about.len());
            archive.append_data(&mut header, &name, contents)?;
        } else if about.is_dir() {
            header.set_entry_type(EntryType::Directory);
            archive.append_data(&mut header, &name, io::empty())?;
            let entries = fs::read_dir(&path).map_err(within)?.map(|entry| Ok(name.join(entry?.file_name())));
            let mut entries: Vec<_> = entries.collect::<io::Result<_>>()?;
            entries.sort();
            unvisited.extend(entries);
        } else {
            return Err(within(io::Error::other("it is neither a file nor a folder")));
        }
    }
    archive.into_inner()?.flush()
}
