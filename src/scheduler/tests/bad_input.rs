//! Whatever gets past the checks on jobs and settings must also be safe to schedule.

use super::*;
use crate::fuzz::{assert_mixed, damaged};
use crate::hadoop::conf::Configuration;
use crate::model::{JobSpec, ProviderKind, from_json};
use crate::scheduler::simulator::configuration;
use crate::settings::Settings;

/// Returns whether the settings were accepted.
fn schedule_under(conf: &Configuration) -> bool {
    let Ok(Settings { policy, .. }) = Settings::read(conf, ProviderKind::Yarn) else { return false };
    let leaves = Vec::from_iter(policy.queues.leaves().map(|leaf| policy.queues[leaf].path.clone()));
    let mut rig = Rig::new("");
    rig.scheduler = Scheduler::new(policy, rig.now);
    for queue in &leaves {
        _ = rig.try_submit("ann", json!({"queue": queue, "tasks": 9, "hosts": ["n1"]}));
    }
    rig.wait(10);
    if !rig.requests.is_empty() {
        rig.grant("n0");
    }
    rig.wait(1000);
    assert!(rig.scheduler.queues().iter().all(|queue| (0.0..=100.1).contains(&queue.summary.absolute_capacity)));
    true
}

#[test]
fn a_damaged_file_is_obeyed_or_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_mixed(damaged(include_bytes!("../../../conf/capacity-scheduler.xml"), 500).map(|contents| {
        std::fs::write(&file, contents).unwrap();
        let mut conf = Configuration::default();
        conf.load(file.path(), |_| true).is_ok() && schedule_under(&conf)
    }));
}

#[test]
fn damaged_values_are_obeyed_or_refused() {
    let settings = "~legacy-queue-mode.enabled=false ~root.queues=a,b \
        ~root.a.capacity=[memory=2Gi,vcores=1w] ~root.b.capacity=1e1
        ~root.a.maximum-capacity=[memory=9999] ~user-limit-factor=9e9 ~minimum-user-limit-percent=1 \
        ~root.user-settings.ann.weight=0.1
        ~root.maximum-application-lifetime=99 ~app-backoff.enabled=true ~app-backoff.interval-ms=99d \
        ~queue-mappings=u:%user:${x} x=a
        ~root.b.maximum-allocation=memory-mb=9999 ~root.b.acl_application_max_priority=[user=*␣max_priority=9]
        mitten.scheduler.locality-wait=99d mitten.scheduler.preemption.enabled=true mitten.scheduler.preemption.wait=0
        mitten.worker.vcores=9 mitten.pool.idle-timeout=99d mitten.master.port=1-9 mitten.local.hosts=n:/r";
    assert_mixed(
        damaged(settings.as_bytes(), 500).map(|text| schedule_under(&configuration(&String::from_utf8_lossy(&text)))),
    );
}

#[test]
fn a_damaged_job_is_run_or_refused() {
    let job =
        br#"{"command": ["a"], "tasks": [{"hosts": ["n0"], "env": {"A": "b"}}, {}], "racks": ["r"], "strict": true,
        "priority": -99999999, "memory_mb": 9, "vcores": 1, "timeout_s": 1e-9, "max_parallel": 99999, "retries": 9}"#;
    let mut rig = Rig::fixed(&["n0"], 4, "");
    assert_mixed((0..).zip(damaged(job, 2000)).map(|(id, job)| {
        let spec = from_json::<JobSpec>(&job).ok().and_then(|spec| spec.try_into().ok());
        let admitted = spec.is_some_and(|spec| rig.scheduler.submit(JobId(id), "ann", &spec).is_ok());
        rig.settle();
        rig.scheduler.waiting(JobId(id));
        rig.scheduler.kill(JobId(id));
        rig.settle();
        rig.stop_doomed();
        assert_eq!(rig.job_ends.remove(&JobId(id)).is_some(), admitted);
        admitted
    }));
}
