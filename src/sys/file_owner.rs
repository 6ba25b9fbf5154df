//! Lets root create files as the user whose home it was given, as by `sudo -E`.
//!
//! Giving files away afterwards would follow whatever links that user had put in their place.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// While it lives, this thread reaches and creates files as another user.
pub struct AsOwner {
    /// The user and the group to go back to.
    previous: (u32, u32),
    /// The ids belong to one thread.
    _not_send: PhantomData<*const ()>,
}

impl AsOwner {
    /// `None` unless we are root, and the owner of `HOME` is another user who also owns `path`,
    /// or the folder in which it would be made.
    pub fn of_home(path: &Path) -> Option<Self> {
        rustix::process::geteuid().is_root().then_some(())?;
        let home = std::env::home_dir()?.metadata().ok()?;
        let path = std::path::absolute(path).ok()?;
        let nearest = path.ancestors().find_map(|it| it.metadata().ok())?;
        (home.uid() != 0 && nearest.uid() == home.uid()).then(|| Self {
            previous: switch((home.uid(), home.gid())),
            _not_send: PhantomData,
        })
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        switch(self.previous);
    }
}

/// Returns the ids that were in use.
fn switch((user, group): (u32, u32)) -> (u32, u32) {
    // SAFETY: both take and return plain numbers, and change only the calling thread.
    unsafe { (libc::setfsuid(user) as u32, libc::setfsgid(group) as u32) }
}
