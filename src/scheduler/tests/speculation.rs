use super::*;

/// Task 0 took a second, and task 1 has been running for as long, on n0.
fn with_a_straggler(job: Value) -> (Rig, JobId) {
    let mut rig = Rig::fixed(&["n0", "n1"], 2, "");
    let job = rig.submit(job);
    rig.wait(1000);
    rig.finish(job);
    (rig, job)
}

#[test]
fn a_straggler_gets_one_rival_on_another_host_once_it_is_twice_as_slow() {
    let (mut rig, job) = with_a_straggler(json!({"tasks": 2, "speculative": true}));
    rig.wait(900);
    assert_eq!(rig.counts([job]), [1]);
    rig.wait(60_000);
    assert_eq!(rig.places(job), ["n0:-", "n1:-"]);
    rig.end(*rig.running.keys().last().unwrap(), Verdict::Succeeded);
    rig.stop_doomed();
    assert_eq!((rig.attempt_ends.last(), rig.job_ends[&job]), (Some(&AttemptState::Killed), Ending::Succeeded));
}

#[test]
fn a_task_fails_only_when_both_attempts_have() {
    for (second, ending) in [(Verdict::Succeeded, Ending::Succeeded), (Verdict::Failed, Ending::Failed)] {
        let (mut rig, job) = with_a_straggler(json!({"tasks": 2, "speculative": true}));
        rig.wait(2000);
        rig.end_one(job, Verdict::Failed);
        rig.end_one(job, second);
        assert_eq!(rig.job_ends[&job], ending);
    }
}

#[test]
fn a_rival_takes_no_room_that_is_wanted_or_forbidden() {
    let (mut rig, job) = with_a_straggler(json!({"tasks": 2, "speculative": true}));
    rig.submit(json!({"tasks": 9}));
    rig.wait(60_000);
    assert_eq!(rig.counts([job]), [1]);
    let (mut rig, job) = with_a_straggler(json!({"tasks": 2, "speculative": true, "hosts": ["n0"], "strict": true}));
    rig.wait(60_000);
    assert_eq!(rig.places(job), ["n0:host"; 2]);
    let (mut rig, job) = with_a_straggler(json!({"tasks": 2}));
    rig.wait(60_000);
    assert_eq!(rig.counts([job]), [1]);
}
