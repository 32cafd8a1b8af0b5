//! A leader that books, fills and gives back rooms at random, and then says how its job ends, or fails to.

use super::World;
use crate::model::{AttemptState, WantedRooms};
use crate::model::{Booking, JobResult, KnownRooms, Outcome, RoomName, StageSpec, Started, Status, TaskCaller};

const KINDS: [&str; 2] = ["maps", "reducers"];

impl World {
    /// Takes one step. Returns how its process ends, once it does.
    pub(super) fn lead(&mut self, Started { attempt, job, task, number }: Started) -> Option<Outcome> {
        let (caller, is_last_step) = (TaskCaller { job, task, number }, self.rng.u8(..10) == 0);
        // Its token holds only while the master knows that it runs.
        if !self.core.history().running.contains_key(&attempt) {
            return None;
        }
        if is_last_step {
            let results = [None, Some(JobResult::Failed), Some(JobResult::Killed), Some(JobResult::Succeeded)];
            let result = results[if self.is_calm { 3 } else { self.rng.usize(..4) }];
            self.core.publish(caller, Status { result, ..Status::default() }).unwrap();
            if result == Some(JobResult::Succeeded) {
                self.audit.declared_successes.insert(job);
            }
            return Some(Outcome::Exited(self.rng.i32(0..2)));
        }
        let rooms = self.core.views().room_news(caller, &KnownRooms::default()).unwrap().rooms;
        let open = Vec::from_iter(rooms.iter().filter(|room| room.state == AttemptState::Running));
        let chosen = self.rng.choice(open).map(|room| RoomName { stage: room.stage.clone(), task: room.task });
        match chosen.clone().filter(|_| self.rng.bool()) {
            Some(room) => self.core.start_in_room(caller, &(room, StageSpec::default(), None)).unwrap(),
            None => {
                let stage = String::from(KINDS[self.rng.usize(..KINDS.len())]);
                let seen = rooms.iter().filter(|room| room.stage == stage).count() as u32;
                let hosts = vec![Vec::new(); self.rng.usize(..3)];
                let wanted = vec![WantedRooms { stage, seen, hosts, ..WantedRooms::default() }];
                let release = Vec::from_iter(chosen.filter(|_| self.rng.bool()));
                self.core.book_rooms(caller, Booking { wanted, release }).unwrap();
            }
        }
        None
    }
}
