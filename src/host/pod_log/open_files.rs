//! Deleted files that something still holds open, as a log shipper does. The disk shows their space only afterwards.
//!
//! The agent's pod cannot see who holds a file. But inotify reports a deletion only when the last holder lets go.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tracing::warn;

use crate::logging::Reminder;
use crate::model::Space;

#[derive(Default)]
pub struct OpenFiles {
    /// Made at the first need, since a host has few to give.
    inotify: Option<Inotify>,
    held: HashMap<WatchDescriptor, Space>,
    unwatched: Reminder,
}

impl OpenFiles {
    /// What they will free. A file counts once more after it is closed, since the disk may lag a moment behind.
    pub fn space(&mut self) -> Space {
        let space = self.held.values().copied().sum();
        self.forget_closed();
        space
    }

    /// Runs `delete` on the file `name` in `folder`, and follows that file from then on.
    pub(super) fn follow(
        &mut self,
        folder: &OwnedFd,
        name: &CStr,
        space: Space,
        delete: impl FnOnce() -> nix::Result<()>,
    ) -> nix::Result<()> {
        let path =
            Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(OsStr::from_bytes(name.to_bytes()));
        let watch = self.watch(&path);
        delete()?;
        // Uncounted, it may cost one more collected log. Counted for ever, it could cost a live pod its place.
        if let Some(error) = self.unwatched.due(watch.err()) {
            warn!(%error, "cannot tell whether a deleted log is still open; raise the limits in fs.inotify");
        }
        self.held.extend(watch.map(|watch| (watch, space)));
        self.forget_closed();
        Ok(())
    }

    fn watch(&mut self, path: &Path) -> nix::Result<WatchDescriptor> {
        let inotify = match &self.inotify {
            Some(inotify) => inotify,
            None => self.inotify.insert(Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?),
        };
        inotify.add_watch(path, AddWatchFlags::IN_DELETE_SELF | AddWatchFlags::IN_DONT_FOLLOW)
    }

    fn forget_closed(&mut self) {
        while let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events) {
            for event in events {
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    self.held.clear();
                }
                self.held.remove(&event.wd);
            }
        }
    }
}
