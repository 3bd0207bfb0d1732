//! Kubelet's pod log folder: how full its disk is, and deleting one pod's logs.
//!
//! The layout is `NAMESPACE_POD_UID/CONTAINER/ATTEMPT.log[.ROTATED][.gz]`, and nothing else is deleted.
//! Below the root, each step goes by one name from a folder that is held open and follows no link, so
//! nothing that is swapped in meanwhile can lead elsewhere.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use jiff::Timestamp;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::open_files::OpenFiles;
use crate::model::{Disk, PodRef, Space};

const FOLDER: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

pub fn disk_of(path: &Path) -> io::Result<Disk> {
    let stat = statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stat.fragment_size());
    Ok(Disk {
        free: Space { bytes: bytes(stat.blocks_available()), inodes: stat.files_free() },
        size: Space { bytes: bytes(stat.blocks()), inodes: stat.files() },
        read_only: stat.flags().contains(FsFlags::ST_RDONLY),
    })
}

pub struct LogRoot(OwnedFd);

impl LogRoot {
    /// The root itself may be a link: it is the operator's setting, and kubelet follows it too.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, FOLDER, Mode::empty())?))
    }

    /// The pods that have a folder. No name in Kubernetes has an underscore.
    pub fn pods(&self) -> io::Result<Vec<PodRef>> {
        let pod = |name: CString| match Vec::from_iter(name.to_str().ok()?.split('_'))[..] {
            [namespace, pod, uid] => Some(PodRef { namespace: namespace.into(), name: pod.into(), uid: uid.into() }),
            _ => None,
        };
        Ok(names(&self.0)?.into_iter().filter_map(pod).collect())
    }

    /// What deleting a pod's logs would free. That is nothing unless each `may_go`, by when it was last written.
    pub fn measure(&self, pod: &PodRef, may_go: impl Fn(Timestamp) -> bool) -> io::Result<Space> {
        let Some(pod) = self.enter(pod)? else { return Ok(Space::default()) };
        let mut space = Space::default();
        for name in names(&pod)? {
            let Some(container) = enter(&pod, &name)? else { continue };
            let logs = logs(&container)?.collect::<io::Result<Vec<_>>>()?;
            if !logs.iter().all(|(_, file)| written(file).is_ok_and(&may_go)) {
                return Ok(Space::default());
            }
            if !logs.is_empty() {
                space = space + space_of(&fstat(&container)?) + logs.iter().map(|(_, file)| space_of(file)).sum();
            }
        }
        Ok(space)
    }

    /// Deletes a pod's logs up to the first that may not go, and adds what they held to `freed`. Its own folder stays
    /// until kubelet deletes it.
    pub fn delete(
        &self,
        pod: &PodRef,
        may_go: impl Fn(Timestamp) -> bool,
        open_files: &mut OpenFiles,
        freed: &mut Space,
    ) -> io::Result<()> {
        let Some(pod) = self.enter(pod)? else { return Ok(()) };
        let mut unlink = |folder: &OwnedFd, name: &CStr, file: &FileStat, kind: UnlinkatFlags| {
            match open_files.follow(folder, name, space_of(file), || unlinkat(folder, name, kind)) {
                Ok(()) => *freed = *freed + space_of(file),
                // Kubelet may be deleting the same files, and a folder may hold more than logs.
                Err(Errno::ENOENT | Errno::ENOTEMPTY | Errno::ENOTDIR | Errno::EBUSY) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        };
        for name in names(&pod)? {
            let Some(container) = enter(&pod, &name)? else { continue };
            for log in logs(&container)? {
                let (name, file) = log?;
                if !written(&file).is_ok_and(&may_go) {
                    return Ok(());
                }
                unlink(&container, &name, &file, UnlinkatFlags::NoRemoveDir)?;
            }
            let folder = fstat(container)?;
            unlink(&pod, &name, &folder, UnlinkatFlags::RemoveDir)?;
        }
        Ok(())
    }

    fn enter(&self, pod: &PodRef) -> io::Result<Option<OwnedFd>> {
        // The names come from the runtime, and must not lead out of the root.
        let name = format!("{}_{}_{}", pod.namespace, pod.name, pod.uid.as_str());
        CString::new(name)
            .ok()
            .filter(|name| !name.as_bytes().contains(&b'/'))
            .map_or(Ok(None), |name| enter(&self.0, &name))
    }
}

fn written(file: &FileStat) -> Result<Timestamp, jiff::Error> {
    Timestamp::new(file.st_mtime, file.st_mtime_nsec as i32)
}

fn space_of(file: &FileStat) -> Space {
    Space { bytes: file.st_blocks as u64 * 512, inodes: 1 }
}

/// `None` if it has gone, is a link or a file, or is another filesystem, which would free nothing here.
fn enter(parent: &OwnedFd, name: &CStr) -> io::Result<Option<OwnedFd>> {
    match openat(parent, name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty()) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENAMETOOLONG) => Ok(None),
        Err(error) => Err(error.into()),
        Ok(folder) => Ok((fstat(&folder)?.st_dev == fstat(parent)?.st_dev).then_some(folder)),
    }
}

fn names(folder: impl AsFd) -> io::Result<Vec<CString>> {
    let mut folder = Dir::openat(folder, ".", FOLDER, Mode::empty())?;
    let names = folder.iter().map(|entry| entry.map(|entry| entry.file_name().to_owned()));
    Ok(names
        .filter(|name| !name.as_deref().is_ok_and(|name| name == c"." || name == c".."))
        .collect::<Result<_, _>>()?)
}

/// The regular files in a container's folder that are named as kubelet names a log. One that has a second
/// name is left out, since deleting it frees nothing. Each is looked at only when its turn comes.
fn logs(container: &OwnedFd) -> io::Result<impl Iterator<Item = io::Result<(CString, FileStat)>>> {
    let is_log = |name: &CString| {
        let parts = name.to_str().ok().and_then(|name| name.split_once(".log"));
        parts
            .is_some_and(|(attempt, rest)| attempt.parse::<u32>().is_ok() && (rest.is_empty() || rest.starts_with('.')))
    };
    let look = move |name: CString| match fstatat(container, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
        Ok(file) if file.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFREG.bits() && file.st_nlink == 1 => {
            Some(Ok((name, file)))
        }
        Ok(_) | Err(Errno::ENOENT) => None,
        Err(error) => Some(Err(error.into())),
    };
    Ok(names(container)?.into_iter().filter(is_log).filter_map(look))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn job() -> PodRef {
        PodRef { namespace: "ci".into(), name: "job".into(), uid: "uid".into() }
    }

    fn write(path: &Path) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "text")).unwrap();
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn a_folder_that_is_swapped_for_a_link_meanwhile_leads_nowhere() {
        use std::sync::atomic::{AtomicBool, Ordering};

        use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        ["outside/main/0.log", "pods/ci_job_uid/main/notes"].iter().for_each(|name| write(&path(name)));
        let (root, done) = (LogRoot::open(&path("pods")).unwrap(), AtomicBool::new(false));
        let (pod, mut open_files) = (job(), OpenFiles::default());
        let container = open(&path("pods/ci_job_uid/main"), FOLDER, Mode::empty()).unwrap();
        for (folder, target) in [("pods/ci_job_uid", "outside"), ("pods/ci_job_uid/main", "outside/main")] {
            let (mut freed, mut rounds) = (Space::default(), 0);
            std::os::unix::fs::symlink(path(target), path("link")).unwrap();
            done.store(false, Ordering::Relaxed);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let swap =
                        || renameat2(AT_FDCWD, &path(folder), AT_FDCWD, &path("link"), RenameFlags::RENAME_EXCHANGE);
                    while !done.load(Ordering::Relaxed) {
                        swap().and_then(|()| swap()).unwrap();
                    }
                });
                while freed.inodes < 500 && rounds < 1_000_000 {
                    openat(&container, "0.log", OFlag::O_CREAT | OFlag::O_CLOEXEC, Mode::S_IRWXU).ok();
                    root.delete(&pod, |_| true, &mut open_files, &mut freed).ok();
                    rounds += 1;
                }
                done.store(true, Ordering::Relaxed);
            });
            assert!(freed.inodes >= 500 && path("outside/main/0.log").exists());
            fs::remove_file(path("link")).unwrap();
        }
    }

    #[test]
    fn a_pod_with_one_log_that_may_not_go_has_nothing_to_free() {
        let dir = tempfile::tempdir().unwrap();
        let [old, new] = ["a", "b"].map(|container| dir.path().join(format!("ci_job_uid/{container}/0.log")));
        [&old, &new].iter().for_each(|log| write(log));
        fs::File::open(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let root = LogRoot::open(dir.path()).unwrap();
        assert!(root.measure(&job(), |written| written == Timestamp::UNIX_EPOCH).unwrap().is_zero());
        assert_eq!(root.measure(&job(), |_| true).unwrap().inodes, 4);
    }

    #[test]
    fn a_file_that_is_written_while_an_earlier_one_goes_stays() {
        let dir = tempfile::tempdir().unwrap();
        let logs = [0, 1].map(|attempt| dir.path().join(format!("ci_job_uid/main/{attempt}.log")));
        for log in &logs {
            write(log);
            fs::File::open(log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        let may_go = |written| {
            logs.iter().filter(|log| log.exists()).for_each(|log| write(log));
            written == Timestamp::UNIX_EPOCH
        };
        let root = LogRoot::open(dir.path()).unwrap();
        root.delete(&job(), may_go, &mut OpenFiles::default(), &mut Space::default()).unwrap();
        assert_eq!(logs.iter().filter(|log| log.exists()).count(), 1);
    }

    #[test]
    fn a_name_that_is_a_path_leads_nowhere() {
        let dir = tempfile::tempdir().unwrap();
        ["outside_job_uid/main/0.log", "pods/other"].iter().for_each(|name| write(&dir.path().join(name)));
        let (root, pod) =
            (LogRoot::open(&dir.path().join("pods")).unwrap(), PodRef { namespace: "../outside".into(), ..job() });
        root.delete(&pod, |_| true, &mut OpenFiles::default(), &mut Space::default()).unwrap();
        assert!(dir.path().join("outside_job_uid/main/0.log").exists());
    }
}
