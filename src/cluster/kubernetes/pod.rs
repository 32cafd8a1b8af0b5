//! The manifest of a master's or a worker's Pod: its template, with Mitten's own fields laid over it.

use serde_json::{Map, Value, json};

use super::names::{EPOCH_LABEL, MASTER, Names, WORKER};
use super::secret;
use crate::model::{GPU, Host, Place, Resources, WorkerId};
use crate::settings::{Kubernetes, PodSettings, Profile};

pub(super) const CONTAINER: &str = "mitten";
/// Where the master finds the ConfigMap, and a worker its part of the Secret. The script has these paths too.
pub(super) const CONFIG_FOLDER: &str = "/mitten/config";
pub(super) const SECRET_FOLDER: &str = "/mitten/secret";
pub(super) const BINARY_FILE: &str = "/mitten/bin/mitten";
/// The start script writes this to the log of a master's Pod when it needs the binary.
pub(super) const WANTS_BINARY: &str = "to send the binary";
/// Tasks inherit this variable and the next, and the Java classes read them.
pub(super) const NAME_VARIABLE: &str = "MITTEN_POD";
pub(super) const ADDRESS_VARIABLE: &str = "MITTEN_ADDRESS";
const SCRIPT: &str = include_str!("start.sh");
const WORK_FOLDER: &str = "/mitten/work";
/// Mitten ends at once on SIGTERM.
const GRACE_SECONDS: u32 = 5;
/// How long a master stays on a node that is out of touch. The usual 300 would outlast its workers' patience.
const TOLERATED_SECONDS: u32 = 5;

/// What all Pods of a pool have in common.
#[derive(Clone)]
pub(super) struct Recipe {
    pub(super) names: Names,
    pub(super) settings: Kubernetes,
    /// The SHA-256 of the binary that the Pods run. If there is none, they run the image's own.
    pub(super) build: Option<String>,
}

/// What one worker's Pod has of its own.
pub(super) struct Order<'a> {
    pub(super) worker: WorkerId,
    pub(super) epoch: u32,
    pub(super) profile: &'a Profile,
    pub(super) place: &'a Place,
    /// Hosts on which workers have lately failed.
    pub(super) avoided: &'a [Host],
    pub(super) drained: &'a [Host],
}

impl Recipe {
    /// For a Deployment. With no template of its own, it takes from the workers' what it needs to run the same image.
    pub(super) fn master(&self, size: Resources, port: u16, workers: &PodSettings) -> Value {
        let borrowed = workers.template.as_ref().map(|template| {
            let (spec, container) = (&template["spec"], &template["spec"]["containers"][0]);
            let containers = [json!({"securityContext": container["securityContext"]})];
            let [pull, security] = ["imagePullSecrets", "securityContext"].map(|field| &spec[field]);
            json!({"spec": {"imagePullSecrets": pull, "securityContext": security, "containers": containers}})
        });
        let own = &self.settings.master;
        let settings = PodSettings { template: own.template.clone().or(borrowed), image: own.image.clone() };
        let probe = json!({
            "httpGet": {"path": "/cluster", "port": port},
            "initialDelaySeconds": 300, "periodSeconds": 20, "timeoutSeconds": 10, "failureThreshold": 6,
        });
        let container = json!({
            "ports": [{"name": "mitten", "containerPort": port}],
            "livenessProbe": probe,
            "volumeMounts": [{"name": "mitten-config", "mountPath": CONFIG_FOLDER, "readOnly": true}],
        });
        let mut pod = self.pod(MASTER, &settings, size, &["kubernetes-master"], container);
        let tolerate = |taint| {
            let key = format!("node.kubernetes.io/{taint}");
            json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": TOLERATED_SECONDS})
        };
        let secret = json!({"secretName": self.names.object, "items": [{"key": secret::FIRST_LINK, "path": secret::LINK}], "optional": true});
        let spec = json!({
            "restartPolicy": "Always",
            "serviceAccountName": self.account(),
            "automountServiceAccountToken": true,
            "tolerations": [tolerate("not-ready"), tolerate("unreachable")],
            "volumes": [
                {"name": "mitten-secret", "secret": secret},
                {"name": "mitten-config", "configMap": {"name": self.names.object}},
            ],
        });
        merge(&mut pod, json!({"spec": spec}));
        pod
    }

    /// The account that the master runs as.
    pub(super) fn account(&self) -> &str {
        self.settings.service_account.as_ref().unwrap_or(&self.names.object)
    }

    pub(super) fn worker(&self, Order { worker, epoch, profile, place, avoided, drained }: &Order<'_>) -> Value {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "spec": {"automountServiceAccountToken": false, "serviceAccountName": self.settings.service_account},
        });
        let role = ["kubernetes-worker", &worker.0.to_string()];
        merge(&mut pod, self.pod(WORKER, &profile.pod, profile.size, &role, json!({})));
        let secret = json!({"secretName": self.names.object, "items": items(&[secret::BRIEFING, secret::LINK])});
        let own = json!({
            "metadata": {"name": self.names.of_worker(*worker), "labels": {EPOCH_LABEL: epoch.to_string()}},
            "spec": {"restartPolicy": "Never", "volumes": [{"name": "mitten-secret", "secret": secret}]},
        });
        merge(&mut pod, own);
        add_affinity(&mut pod, place, avoided, drained);
        pod
    }

    fn pod(&self, role: &str, settings: &PodSettings, size: Resources, arguments: &[&str], more: Value) -> Value {
        let mut template = settings.template.clone().unwrap_or_default();
        let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
        let (mut containers, mut container) = (containers.map(std::mem::take).unwrap_or_default(), json!({}));
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let secrets = self.settings.env_secrets.iter().map(|name| json!({"secretRef": {"name": name}}));
        let head = ["/bin/sh", "-c", SCRIPT, "mitten", self.build.as_deref().unwrap_or("any"), std::env::consts::ARCH];
        let own = json!({
            "name": CONTAINER,
            "image": settings.image,
            "command": ([&head[..], arguments].concat()),
            "workingDir": WORK_FOLDER,
            "resources": resources(size),
            "env": [field(NAME_VARIABLE, "metadata.name"), field(ADDRESS_VARIABLE, "status.podIP")],
            "envFrom": Vec::from_iter(secrets),
            "volumeMounts": [
                {"name": "mitten-work", "mountPath": WORK_FOLDER},
                {"name": "mitten-bin", "mountPath": "/mitten/bin"},
                {"name": "mitten-secret", "mountPath": SECRET_FOLDER, "readOnly": true},
            ],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        if !containers.is_empty() {
            merge(&mut container, containers.remove(0));
        }
        if let Some(fields) = container.as_object_mut() {
            fields.retain(|name, _| name != "command" && name != "args");
        }
        merge(&mut container, own);
        merge(&mut container, more);
        containers.insert(0, container);

        // A worker that is idle is kept warm on purpose, and can be busy a millisecond later.
        let kept =
            json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"});
        let mut pod = json!({
            "metadata": {"annotations": (role == WORKER).then_some(kept)},
            "spec": {"enableServiceLinks": false, "terminationGracePeriodSeconds": GRACE_SECONDS},
        });
        let given = template["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        let scratch =
            ["mitten-work", "mitten-bin"].into_iter().filter(|name| given.iter().all(|it| it["name"] != *name));
        let volumes = Vec::from_iter(scratch.map(|name| json!({"name": name, "emptyDir": {}})));
        merge(&mut pod, template);
        let spec = json!({"containers": containers, "volumes": volumes});
        merge(&mut pod, json!({"metadata": {"labels": self.names.labels(role)}, "spec": spec}));
        pod
    }
}

/// Maps are merged, lists are joined, and any other value is replaced. A null says nothing.
pub(super) fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (_, Value::Null) => {}
        (Value::Array(base), Value::Array(more)) => base.extend(more),
        (base, Value::Object(more)) => {
            let mut fields = if let Value::Object(fields) = base.take() { fields } else { Map::new() };
            for (name, value) in more {
                merge(fields.entry(name).or_insert(Value::Null), value);
            }
            fields.retain(|_, value| !value.is_null());
            *base = fields.into();
        }
        (base, more) => *base = more,
    }
}

fn items(keys: &[&str]) -> Vec<Value> {
    keys.iter().map(|key| json!({"key": key, "path": key})).collect()
}

/// As on YARN, memory is a limit and vcores are a share.
fn resources(size: Resources) -> Value {
    let name_of = |name: &str| if name == GPU { "nvidia.com/gpu".into() } else { name.to_owned() };
    let mut limits = Map::from_iter(size.named().map(|(name, amount)| (name_of(name), amount.to_string().into())));
    limits.insert("memory".into(), format!("{}Mi", size.memory_mb).into());
    let mut requests = limits.clone();
    requests.insert("cpu".into(), size.vcores.to_string().into());
    json!({"requests": requests, "limits": limits})
}

/// A node must match one of the required terms, and each term names one node. So every term of the template's is paired
/// with every host.
fn add_affinity(pod: &mut Value, place: &Place, avoided: &[Host], drained: &[Host]) {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let term = |operator, host: &Host| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [host]}]});
    let wanted = place.hosts.iter().map(|host| term("In", host));
    let mut affinity = json!({});
    let mut preferred =
        Vec::from_iter(avoided.iter().map(|host| json!({"weight": 50, "preference": term("NotIn", host)})));
    let is_strict = place.strict && !place.hosts.is_empty();
    let mut elsewhere = json!({});
    for host in drained {
        merge(&mut elsewhere, term("NotIn", host));
    }
    let required =
        if is_strict { wanted.clone().collect() } else { Vec::from_iter((!drained.is_empty()).then_some(elsewhere)) };
    if !required.is_empty() {
        let given = pod.pointer_mut(&format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"));
        let given = given.and_then(Value::as_array_mut).map(std::mem::take).filter(|terms| !terms.is_empty());
        let mut terms = Vec::new();
        for host in required {
            for mut term in given.clone().unwrap_or_else(|| vec![json!({})]) {
                merge(&mut term, host.clone());
                terms.push(term);
            }
        }
        affinity[REQUIRED] = json!({"nodeSelectorTerms": terms});
    }
    if !is_strict {
        preferred.extend(wanted.map(|term| json!({"weight": 100, "preference": term})));
    }
    if !preferred.is_empty() {
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = preferred.into();
    }
    if affinity != json!({}) {
        merge(pod, json!({"spec": {"affinity": {"nodeAffinity": affinity}}}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(template: Value, hosts: &[&str], strict: bool) -> Value {
        let recipe = Recipe { names: Names::of("p"), settings: Kubernetes::default(), build: None };
        let pod = PodSettings { image: Some("image".into()), template: Some(template) };
        let profile = Profile { size: Resources::new(512, 2), pod, ..Profile::default() };
        let place = Place { hosts: hosts.iter().map(|host| Host::new(host)).collect(), strict };
        recipe.worker(&Order {
            worker: WorkerId(26),
            epoch: 7,
            profile: &profile,
            place: &place,
            avoided: &[],
            drained: &[],
        })
    }

    #[test]
    fn a_template_keeps_all_that_mitten_does_not_need_for_itself() {
        let container =
            json!({"name": "x", "args": ["no"], "env": [{"name": "A"}], "resources": {"limits": {"cpu": "3"}}});
        let spec = json!({
            "restartPolicy": "Always", "newField": 1, "automountServiceAccountToken": true,
            "containers": [container, {"name": "sidecar"}], "volumes": [{"name": "mitten-work", "hostPath": {}}],
        });
        let pod = worker(json!({"metadata": {"labels": {"a": "b", "mitten/role": "x"}}, "spec": spec}), &[], false);
        let labels = json!({"a": "b", "mitten/pool": "p", "mitten/role": "worker", "mitten/epoch": "7"});
        let (spec, own) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert_eq!((&pod["metadata"]["labels"], &pod["metadata"]["name"]), (&labels, &json!("mitten-p-1a")));
        assert!(
            spec["restartPolicy"] == "Never" && spec["newField"] == 1 && spec["automountServiceAccountToken"] == true
        );
        assert!(own["args"].is_null() && own["env"][0]["name"] == "A" && spec["containers"][1]["name"] == "sidecar");
        assert_eq!(own["resources"]["limits"], json!({"cpu": "3", "memory": "512Mi"}));
        assert_eq!(spec["volumes"].as_array().unwrap().iter().filter(|it| it["name"] == "mitten-work").count(), 1);
    }

    #[test]
    fn a_strict_host_narrows_the_templates_affinity_and_never_widens_it() {
        let required = |terms| json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let template = json!({"spec": {"affinity": {"nodeAffinity": required(json!([{"matchExpressions": [1]}]))}}});
        let on = |host| json!({"matchExpressions": [1], "matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]});
        let pod = worker(template, &["a", "b"], true);
        assert_eq!(pod["spec"]["affinity"]["nodeAffinity"], required(json!([on("a"), on("b")])));
    }

    #[test]
    fn the_script_has_the_paths_and_words_that_the_code_counts_on() {
        for part in [BINARY_FILE, &format!("{SECRET_FOLDER}/{}", secret::LINK), WANTS_BINARY] {
            assert!(SCRIPT.contains(part), "{part}");
        }
        // Kubernetes would turn it into one.
        assert!(!SCRIPT.contains("$$"));
    }
}
