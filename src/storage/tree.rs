//! Removing a local folder, however deep it is.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Removes a file, or a folder with all that is in it, even where its owner has taken away their own rights. Links are
/// never followed, and that there is nothing is no error. It blocks.
///
/// A walk down the tree would need a descriptor, a stack frame or a longer path for each level. So each folder is
/// first moved up to the top, and emptied there.
pub(crate) fn remove_tree(root: &Path) -> io::Result<()> {
    match root.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        Err(error) => return Err(error),
        Ok(file) if !file.is_dir() => return fs::remove_file(root),
        Ok(_) if fs::remove_dir(root).is_ok() => return Ok(()),
        Ok(_) => unlock(root),
    }
    let (mut folders, mut moved) = (vec![root.to_owned()], 0_u64);
    let prefix = format!(".removed-{:x}", getrandom::u64().map_err(io::Error::other)?);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            unlock(&path);
            if folder != root {
                moved += 1;
                let deep = std::mem::replace(&mut path, root.join(format!("{prefix}-{moved}")));
                fs::rename(deep, &path)?;
            }
            folders.push(path);
        }
        if folder != root {
            fs::remove_dir(folder)?;
        }
    }
    fs::remove_dir(root)
}

/// If this is refused and was needed, the next step says so.
fn unlock(folder: &Path) {
    drop(fs::set_permissions(folder, Permissions::from_mode(0o700)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_goes_and_what_it_links_to_stays() {
        let folder = tempfile::tempdir().unwrap();
        let [tree, outer, kept] = ["tree", "outer", "kept"].map(|name| folder.path().join(name));
        for made in [&tree, &kept] {
            fs::create_dir(made).unwrap();
            fs::write(made.join("file"), "").unwrap();
        }
        std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
        for _ in 0..5000 {
            fs::create_dir(&outer).unwrap();
            fs::rename(&tree, outer.join("d")).unwrap();
            fs::set_permissions(outer.join("d"), Permissions::from_mode(0o000)).unwrap();
            fs::rename(&outer, &tree).unwrap();
        }
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("file").exists());
    }
}
