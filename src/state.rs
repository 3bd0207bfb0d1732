//! Files under `state_dir`, which only root may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Opens a file, making it and its folders if need be. An error names the path.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let folder = path.parent().map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder));
    folder.and_then(|()| options.create(true).mode(0o600).open(path)).map_err(naming(path))
}

/// Replaces a file in one step, so that no reader and no crash sees half of it.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = open(&draft, File::options().write(true).truncate(true))?;
    file.write_all(contents)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .map_err(naming(path))
}

pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
