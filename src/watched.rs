//! State that tasks share through a `watch` channel.

use tokio::sync::watch;

/// Changes the state without waking those who watch it.
pub(crate) fn quietly<State, T: Default>(state: &watch::Sender<State>, change: impl FnOnce(&mut State) -> T) -> T {
    let mut outcome = T::default();
    state.send_if_modified(|state| {
        outcome = change(state);
        false
    });
    outcome
}
