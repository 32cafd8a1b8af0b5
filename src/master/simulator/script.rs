//! What users and accidents do to the world, and the tests that play such scripts.
//!
//! `PROPTEST_CASES` makes them run longer than they do by default.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::{SERVING, World};
use crate::fuzz::seeded;
use crate::master::core::{Mode, Phase, Rejection};
use crate::model::{Drain, JobId, JobSpec, State};
use crate::storage::commit::MARK;

pub(super) const FOLDERS: [&str; 3] = ["/a", "/b", "/c"];
const INPUT: &str = "/input";
/// For a kill or a stop, whatever storage does. It covers a takeover's grace, and the waits for a killed job's folder.
const STOP_PATIENCE: Duration = Duration::from_secs(12);
const FINAL_GRACE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
enum Action {
    Submit {
        shape: Shape,
        folder: usize,
        tasks: u32,
        retries: u32,
        keep_going: bool,
        extras: Extras,
    },
    Kill {
        job: Index,
        is_awaited: bool,
    },
    Retry(Index),
    Stop,
    Resume,
    StopNow,
    /// The master dies, and `pool stop --now` finds the pool so.
    StopDeadPool,
    Crash,
    /// The master dies, and its workers are slow to find the next.
    CrashWithLateWorkers,
    Wait {
        millis: u64,
    },
    StickJournal(bool),
    Storage(Health),
    LoseWorker(Index),
    BreakConnection(Index),
    Drain {
        worker: Index,
        undo: bool,
    },
    Meddle {
        folder: usize,
        how: Meddling,
    },
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    WithoutOutput,
    Plain,
    /// Its folder is written only after another stage.
    Gated,
    /// A second stage reads the folder, and writes the next one.
    Chained,
    MapReduce,
    Led,
}

#[derive(Clone, Copy, Debug, Default)]
struct Extras {
    if_exists: Option<&'static str>,
    /// The job that it comes after.
    after: Option<Index>,
    has_final_stage: bool,
}

#[derive(Clone, Copy, Debug)]
enum Health {
    Well,
    AwayAfter { calls: u32, loses_reply: bool },
    Hung,
    Full,
}

#[derive(Clone, Copy, Debug)]
enum Meddling {
    RemoveFolder,
    RemoveFile(Index),
    AddFile,
}

#[derive(Clone, Debug)]
struct Script {
    seed: u64,
    /// Whether no look-up can tell that two jobs name the same folder, as with two mounts of one disk.
    hides_aliases: bool,
    /// Each with how many things then happen by themselves.
    actions: Vec<(Action, u8)>,
}

fn actions() -> impl Strategy<Value = Action> {
    let (index, folder) = (any::<Index>, 0..FOLDERS.len());
    let shape = prop_oneof![
        1 => Just(Shape::WithoutOutput), 4 => Just(Shape::Plain), 2 => Just(Shape::Gated), 3 => Just(Shape::Chained), 1 => Just(Shape::MapReduce),
        3 => Just(Shape::Led),
    ];
    let away = (0..20u32, any::<bool>()).prop_map(|(calls, loses_reply)| Health::AwayAfter { calls, loses_reply });
    let health = prop_oneof![3 => Just(Health::Well), 2 => away, 1 => Just(Health::Hung), 1 => Just(Health::Full)];
    let meddling =
        prop_oneof![Just(Meddling::RemoveFolder), index().prop_map(Meddling::RemoveFile), Just(Meddling::AddFile)];
    let if_exists = prop_oneof![3 => Just(None), 4 => Just(Some("replace")), 1 => Just(Some("skip"))];
    let extras = (if_exists, prop::option::weighted(0.2, index()), prop::bool::weighted(0.3))
        .prop_map(|(if_exists, after, has_final_stage)| Extras { if_exists, after, has_final_stage });
    prop_oneof![
        8 => (shape, folder.clone(), 1..5u32, 0..2u32, any::<bool>(), extras).prop_map(
            |(shape, folder, tasks, retries, keep_going, extras)| Action::Submit { shape, folder, tasks, retries, keep_going, extras }
        ),
        3 => (index(), any::<bool>()).prop_map(|(job, is_awaited)| Action::Kill { job, is_awaited }),
        4 => index().prop_map(Action::Retry),
        2 => prop_oneof![Just(Action::Stop), Just(Action::Resume), Just(Action::StopNow), Just(Action::StopDeadPool)],
        3 => prop_oneof![Just(Action::Crash), Just(Action::CrashWithLateWorkers)],
        3 => (1..2500u64).prop_map(|millis| Action::Wait { millis }),
        3 => any::<bool>().prop_map(Action::StickJournal),
        4 => health.prop_map(Action::Storage),
        2 => prop_oneof![index().prop_map(Action::LoseWorker), index().prop_map(Action::BreakConnection)],
        2 => (index(), prop::bool::weighted(0.2)).prop_map(|(worker, undo)| Action::Drain { worker, undo }),
        3 => (folder, meddling).prop_map(|(folder, how)| Action::Meddle { folder, how }),
    ]
}

fn scripts(most_actions: usize) -> impl Strategy<Value = Script> {
    let actions = prop::collection::vec((actions(), 0..60u8), most_actions / 4..most_actions);
    (any::<u64>(), any::<bool>(), actions).prop_map(|(seed, hides_aliases, actions)| Script {
        seed,
        hides_aliases,
        actions,
    })
}

/// Jobs that race for one folder, and masters that die with launches unsaved. Nothing excuses a failed commit here.
fn races() -> impl Strategy<Value = Script> {
    let submit = (prop_oneof![Just(Shape::Plain), Just(Shape::Gated)], 1..4u32).prop_map(|(shape, tasks)| {
        Action::Submit { shape, folder: 0, tasks, retries: 1, keep_going: false, extras: Extras::default() }
    });
    let action = prop_oneof![3 => submit, 2 => any::<bool>().prop_map(Action::StickJournal), 2 => Just(Action::CrashWithLateWorkers)];
    (any::<u64>(), prop::collection::vec((action, 0..30u8), 2..10)).prop_map(|(seed, actions)| Script {
        seed,
        hides_aliases: true,
        actions,
    })
}

fn job(shape: Shape, folder: usize, tasks: u32, extras: Extras) -> Value {
    let (output, next) = (FOLDERS[folder], FOLDERS[(folder + 1) % FOLDERS.len()]);
    let write = json!({"name": "write", "command": "true", "tasks": tasks, "output": output});
    let mut spec = match shape {
        Shape::WithoutOutput => json!({"command": "true", "tasks": tasks, "speculative": folder == 0}),
        Shape::Led => json!({"command": "true", "leader": {}}),
        Shape::Plain => write,
        Shape::Gated => json!({"stages": [
            {"name": "gate", "command": "true"},
            {"name": "write", "after": ["gate"], "command": "true", "tasks": tasks, "output": output},
        ]}),
        Shape::Chained => json!({"stages": [
            write,
            {"name": "read", "after": ["write"], "command": "true", "input": format!("{output}/part-*"), "output": next},
        ]}),
        Shape::MapReduce => json!({
            "mapreduce": {"mapper": "cat", "reducer": "cat", "reducers": 10, "split_mb": 1}, "input": INPUT, "output": output,
        }),
    };
    if !matches!(shape, Shape::WithoutOutput | Shape::Led) {
        spec["if_exists"] = extras.if_exists.into();
    }
    if let Some(stages) = spec.get_mut("stages").and_then(Value::as_array_mut).filter(|_| extras.has_final_stage) {
        stages.push(json!({"name": "last", "command": "true"}));
        spec["finally"] = "last".into();
    }
    spec
}

fn pick<T: Copy>(index: Index, items: impl IntoIterator<Item = T>) -> Option<T> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| *index.get(&items))
}

impl World {
    /// Returns how many times the journal was written before the world calmed down.
    fn play(script: &Script, fatal_write: Option<(usize, bool)>) -> usize {
        let mut world = Self::new(script.seed);
        world.journal.fatal_write = fatal_write;
        world.storage.contents().hides_aliases = script.hides_aliases;
        world.storage.contents().insert(INPUT, "line".into()).unwrap();
        world.restart(SERVING);
        for (action, steps) in &script.actions {
            world.act(action);
            for _ in 0..*steps {
                world.step();
                world.finish_orderly_stop();
            }
        }
        let writes = world.journal.writes;
        world.calm_down();
        world.retry_all();
        writes
    }

    fn jobs(&self, is_wanted: impl Fn(State) -> bool) -> Vec<JobId> {
        self.core.history().jobs.iter().filter(|(_, record)| is_wanted(record.state)).map(|(job, _)| *job).collect()
    }

    fn state(&self, job: JobId) -> Option<State> {
        self.core.history().jobs.get(&job).map(|record| record.state)
    }

    fn act(&mut self, action: &Action) {
        match *action {
            Action::Submit { shape, folder, tasks, retries, keep_going, extras } => {
                let mut spec = job(shape, folder, tasks, extras);
                (spec["retries"], spec["keep_going"]) = (retries.into(), keep_going.into());
                spec["after"] = json!(Vec::from_iter(extras.after.and_then(|other| pick(other, self.jobs(|_| true)))));
                drop(self.submit(serde_json::from_value::<JobSpec>(spec).unwrap().try_into().unwrap()));
            }
            Action::Kill { job, is_awaited } => {
                let (Some(job), epoch) = (pick(job, self.jobs(|state| !state.has_ended())), self.epoch) else { return };
                self.kill(job);
                let has_ended = |world: &Self| {
                    !is_awaited || world.epoch != epoch || world.state(job).is_some_and(State::has_ended)
                };
                let has_final_stage = self.core.history().jobs[&job].job.final_stage().is_some();
                let grace = if has_final_stage { FINAL_GRACE } else { Duration::ZERO };
                self.run_until("a killed job ends", STOP_PATIENCE + grace, has_ended);
            }
            Action::Retry(job) => {
                if let Some(job) = pick(job, self.jobs(|state| matches!(state, State::Failed | State::Killed))) {
                    drop(self.retry(job));
                }
            }
            Action::Stop => self.core.stop(false),
            Action::Resume => drop(self.core.resume()),
            Action::Drain { worker, undo } => {
                let names = self.core.history().workers.values().map(|worker| &worker.container.id);
                if let Some(name) = pick(worker, names).cloned() {
                    self.core.drain(&Drain { name, undo }).unwrap();
                }
            }
            Action::StopNow => {
                self.core.stop(true);
                self.finish_stop_now();
            }
            Action::StopDeadPool => {
                self.workers.clear();
                self.restart(Mode::Killing);
                self.finish_stop_now();
            }
            Action::Crash => self.restart(SERVING),
            Action::CrashWithLateWorkers => {
                self.restart(SERVING);
                self.wait(Duration::from_secs(4));
            }
            Action::Wait { millis } => self.wait(Duration::from_millis(millis)),
            Action::StickJournal(is_stuck) => self.journal.is_stuck = is_stuck,
            Action::Storage(health) => self.set_storage(health),
            Action::LoseWorker(worker) => {
                if let Some(worker) = pick(worker, self.workers.keys().copied()) {
                    self.workers.get_mut(&worker).unwrap().die();
                }
            }
            Action::BreakConnection(worker) => {
                let worker = pick(worker, self.workers.keys().copied());
                if let Some(worker) = worker.filter(|worker| self.workers.get_mut(worker).unwrap().disconnect()) {
                    self.core.on_left(worker, "it broke");
                }
            }
            Action::Meddle { folder, how } => self.meddle(FOLDERS[folder], how),
        }
        self.settle();
        self.finish_orderly_stop();
    }

    fn set_storage(&mut self, health: Health) {
        self.audit.has_been_disturbed |= matches!(health, Health::Full);
        let contents = &mut *self.storage.contents();
        (self.is_storage_hung, contents.is_full) = (matches!(health, Health::Hung), matches!(health, Health::Full));
        (contents.calls_left, contents.loses_replies) = match health {
            Health::AwayAfter { calls, loses_reply } => (Some(calls), loses_reply),
            _ => (None, false),
        };
    }

    fn meddle(&mut self, folder: &'static str, how: Meddling) {
        // No storage can make the last look at a folder and its mark one step.
        if self.errands.iter().any(|errand| errand.is_marking) {
            return;
        }
        self.audit.has_been_disturbed = true;
        let contents = &mut *self.storage.contents();
        if let Some((_, marked_at)) = contents.objects.get(&format!("{folder}/{MARK}")) {
            self.audit.spoiled_marks.insert(folder, *marked_at);
        }
        match how {
            Meddling::RemoveFolder => contents.delete(folder),
            Meddling::RemoveFile(file) => {
                if let Some(path) =
                    pick(file, contents.below(folder).map(|(name, _)| name)).map(|name| format!("{folder}/{name}"))
                {
                    contents.delete(&path);
                }
            }
            Meddling::AddFile => drop(contents.insert(&format!("{folder}/stray"), "stray".into())),
        }
    }

    /// A master that was stopped in order is drained only when its journal has how all jobs ended.
    fn finish_orderly_stop(&mut self) {
        if self.is_drained() {
            assert_eq!(self.journal.history().unfinished(), 0, "an orderly stop has not waited for the journal");
            self.start_again();
        }
    }

    fn finish_stop_now(&mut self) {
        let epoch = self.epoch;
        self.settle();
        self.run_until("a pool stops", STOP_PATIENCE, |world| world.epoch != epoch || world.is_drained());
        if self.epoch == epoch {
            self.start_again();
        }
    }

    fn start_again(&mut self) {
        let is_success = self.close();
        assert!(
            !is_success || self.journal.history().unfinished() == 0,
            "a stop was reported, and its jobs will run again"
        );
        self.workers.clear();
        self.restart(SERVING);
    }

    /// Every job must then end, and leave nothing behind.
    fn calm_down(&mut self) {
        (self.is_calm, self.journal.is_stuck, self.journal.fatal_write) = (true, false, None);
        self.set_storage(Health::Well);
        let is_at_rest = |world: &Self| {
            !world.core.history().has_work_left() && world.errands.is_empty() && !world.journal.can_write()
        };
        self.run_until("all jobs end", PATIENCE, |world| is_at_rest(world) || world.is_drained());
        if *self.core.phase() != Phase::Running {
            self.run_until("a pool stops", PATIENCE, Self::is_drained);
            self.finish_orderly_stop();
            return self.calm_down();
        }
        self.check_replay(self.journal.safe);
        self.check_output(self.core.history());
        let contents = self.storage.contents();
        let left = Vec::from_iter(contents.objects.keys().filter(|path| path.contains("_temporary")));
        assert!(left.is_empty(), "{left:?} is left");
    }

    /// A retry completes the output, or is refused at once. Its advice, to remove the folder, must then help.
    fn retry_all(&mut self) {
        let has_excuse = self.core.history().jobs.len() > 1 || self.audit.has_been_disturbed;
        let mut jobs = self.jobs(|state| matches!(state, State::Failed | State::Killed));
        // One that waits for a job which has failed needs to be told of another.
        jobs.retain(|job| self.core.history().jobs[job].awaited.is_empty());
        for job in jobs {
            let retry = self.retry(job).unwrap_or_else(|refusal| {
                assert!(matches!(refusal, Rejection::Refused(_)) && has_excuse, "{refusal}");
                for folder in FOLDERS {
                    self.meddle(folder, Meddling::RemoveFolder);
                }
                self.retry(job).unwrap()
            });
            self.calm_down();
            let failure = &self.core.history().jobs[&retry].failure;
            assert_eq!(self.state(retry), Some(State::Succeeded), "the retry of {job} was taken: {failure:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_promises_hold_whatever_happens(script in scripts(32)) {
        World::play(&script, None);
    }

    #[test]
    fn the_promises_hold_when_writers_race(script in races()) {
        World::play(&script, None);
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn the_promises_hold_with_a_crash_at_every_write_of_the_journal(script in scripts(12)) {
        for write in 1..=World::play(&script, None) {
            World::play(&script, Some((write, false)));
            World::play(&script, Some((write, true)));
        }
    }
}
