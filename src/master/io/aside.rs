//! A second thread, for work whose cost a user chooses: reading a large request, looking up a glob, committing a folder.
//!
//! It has blocking threads of its own too, so a user's hung mount cannot take those that the journal needs.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

/// The thread starts when it is first needed, which for most jobs is never.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("mitten-aside".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

/// Runs `work` on that thread. Dropping the future ends it.
pub(crate) async fn aside<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(format!("no thread can be started: {error}")))?;
    Ok(AbortOnDropHandle::new(runtime.spawn(work)).await?)
}
