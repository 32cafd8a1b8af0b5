//! Making a pool's objects, and watching its master start.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::{AttachParams, LogParams};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::api::{self, Api, Kind};
use super::names::Names;
use super::objects::{self, Grants};
use super::pod::{self, Order, Recipe, merge};
use super::rights::{self, Right};
use super::secret::Credentials;
use super::standing::{self, Standing};
use super::{reach, standing_of_master};
use crate::cluster::{Blueprint, Pool};
use crate::model::{Address, Place, WorkerId};
use crate::process;
use crate::retry::{MayPass, poll_pause};
use crate::settings::Settings;

/// The user is not told why a Pod waits until it has waited this long.
const PATIENCE: Duration = Duration::from_secs(3);
const SENDING_TIMEOUT: Duration = Duration::from_secs(600);

/// Checks what is particular to this provider, and takes the secrets out of the blueprint.
fn prepare(blueprint: &mut Blueprint, settings: &Settings) -> Result<Credentials> {
    let (own, site) = (&settings.startup.kubernetes, &mut blueprint.site);
    ensure!(own.master.image.is_some(), "set mitten.kubernetes.image to Mitten's image, or to any that has glibc");
    ensure!(
        site.staging.url.scheme() != "file" || settings.startup.staging_dir.is_some() && own.master.template.is_some(),
        "set mitten.staging.dir to a folder that every Pod can reach, such as s3://bucket/mitten; a file:// folder must \
         be mounted by mitten.kubernetes.pod-template and mitten.kubernetes.master.pod-template"
    );
    // The Pods have an identity of their own, and a person's credentials may last only hours.
    if !own.env_secrets.is_empty() || own.service_account.is_some() {
        site.s3.forget_identity_variables();
    }
    Ok(Credentials::take_from(blueprint))
}

/// Returns the pool's objects as YAML, without asking the cluster anything.
pub(super) async fn print(pool: &Pool<'_>, mut blueprint: Blueprint, settings: &Settings) -> Result<String> {
    let own = &settings.startup.kubernetes;
    if !prepare(&mut blueprint, settings)?.is_empty() {
        (pool.progress)(
            "this machine's credentials are left out: give the Pods theirs by mitten.kubernetes.env-secrets",
        );
    }
    let of_context = Api::connect(&own.target).await.ok().map(|api| api.namespace);
    let namespace = own.target.namespace.clone().or(of_context).unwrap_or_else(|| "default".into());
    let recipe = Recipe { names: Names::of(pool.name), settings: own.clone(), build: None };
    let grants = Grants { in_namespace: true, in_cluster: true };
    let mut objects = objects::manifests((&recipe, &namespace), (&blueprint, settings), None, grants)?;
    // The Deployment goes last, since its Pod needs all the other objects.
    objects.rotate_left(1);
    let documents = objects.iter().map(|(_, object)| serde_saphyr::to_string(object));
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n").trim_end().into())
}

/// Makes the pool unless it exists, and returns once its master takes jobs. A pool that it has made and that does not
/// start is removed again.
pub(super) async fn start(
    pool: &Pool<'_>,
    mut blueprint: Blueprint,
    settings: &Settings,
    patience: Duration,
) -> Result<Address> {
    let (credentials, own) = (prepare(&mut blueprint, settings)?, &settings.startup.kubernetes);
    let (api, names) = (Api::connect(&own.target).await?, Names::of(pool.name));
    let grants = grants(&api, &names, settings, pool).await?;
    let recipe = Recipe { names: names.clone(), settings: own.clone(), build: Some(process::build()?) };
    let mut objects =
        objects::manifests((&recipe, &api.namespace), (&blueprint, settings), Some(&credentials), grants)?;
    let (_, mut deployment) = objects.remove(0);
    // The Deployment begins with no Pod: the other objects need its id, and its Pod needs them.
    merge(&mut deployment, json!({"spec": {"replicas": 0}}));
    let deployment = match api.create(api::DEPLOYMENT, &deployment, false).await {
        Err(error) if error.has_code(409) => {
            let id = names.application_id(&api.namespace);
            ensure!(
                objects::find(&api, api::DEPLOYMENT, &names).await?.is_some(),
                "{id} was not made by Mitten: give the pool another name"
            );
            let outcome = await_master(&api, &names, pool, patience).await;
            return outcome.map_err(|error| anyhow!("{id} exists, but {error:#}; `mitten pool stop --now` removes it"));
        }
        outcome => outcome.context("Kubernetes refuses the master's Deployment")?,
    };
    let starting = async {
        try_workers(&api, &recipe, settings).await?;
        create(&api, &names, &deployment, objects).await?;
        api.patch(api::DEPLOYMENT, &names.object, &json!({"spec": {"replicas": 1}})).await?;
        (pool.progress)(&format!("created {}", names.application_id(&api.namespace)));
        await_master(&api, &names, pool, patience).await
    };
    let interrupted = process::asked_to_end()?;
    let outcome = tokio::select! {
        outcome = starting => outcome,
        () = interrupted => Err(anyhow!("the start was interrupted")),
    };
    if outcome.is_err()
        && let Err(error) = objects::remove(&api, &names).await
    {
        (pool.progress)(&format!("`mitten pool stop` removes what is left of the pool: {error:#}"));
    }
    outcome
}

/// Kubernetes lets a user give only the rights that they have themselves.
async fn grants(api: &Api, names: &Names, settings: &Settings, pool: &Pool<'_>) -> Result<Grants> {
    let may_grant = async |kinds: &[Kind], granted: Vec<Right>| {
        let needed = Vec::from_iter(rights::to_make(kinds).into_iter().chain(granted));
        rights::lacking(api, &needed).await.map(|lacked| lacked.is_empty())
    };
    let mut needed = rights::of_user();
    if settings.startup.kubernetes.service_account.is_none() {
        needed.extend(rights::to_make(&[api::ACCOUNT, api::ROLE, api::BINDING]));
        needed.extend(rights::of_master(names));
    }
    rights::demand(api, "a user who starts a pool", &needed).await?;
    let in_namespace = may_grant(&[api::ROLE, api::BINDING], rights::of_master(names)).await?;
    let in_cluster = may_grant(&[api::CLUSTER_ROLE, api::CLUSTER_BINDING], vec![rights::to_see_nodes()]).await?;
    if !in_cluster && settings.startup.kubernetes.service_account.is_none() {
        (pool.progress)(
            "you may not let the master list nodes, so it knows a node's zone only if its Pods are labelled with it",
        );
    }
    Ok(Grants { in_namespace, in_cluster })
}

/// A mistake in a template is told now, and not by the first job. A quota or a missing right proves nothing.
async fn try_workers(api: &Api, recipe: &Recipe, settings: &Settings) -> Result<()> {
    for profile in &settings.policy.profiles {
        let order =
            Order { worker: WorkerId(0), epoch: 0, profile, place: &Place::default(), avoided: &[], drained: &[] };
        match api.create(api::POD, &recipe.worker(&order), true).await {
            Err(error) if error.has_code(400) || error.has_code(422) => {
                bail!("Kubernetes refuses the Pods of the profile {}: {error}", profile.name)
            }
            _ => {}
        }
    }
    Ok(())
}

async fn create(api: &Api, names: &Names, deployment: &Value, objects: Vec<(Kind, Value)>) -> Result<()> {
    let mut cluster_role = Value::Null;
    for (kind, mut object) in objects {
        if kind.is_namespaced {
            merge(&mut object, objects::owned_by(api::DEPLOYMENT, deployment));
        } else if kind == api::CLUSTER_BINDING {
            merge(&mut object, objects::owned_by(api::CLUSTER_ROLE, &cluster_role));
        }
        let mut outcome = api.create(kind, &object, false).await;
        // An earlier pool of this name has left the object behind.
        if outcome.as_ref().is_err_and(|error| error.has_code(409)) {
            if objects::find(api, kind, names).await?.is_some() {
                api.delete(kind, standing::name_of(&object), false).await?;
            }
            outcome = api.create(kind, &object, false).await;
        }
        let made = outcome.with_context(|| format!("Kubernetes refuses the pool's {}", kind.name))?;
        if kind == api::CLUSTER_ROLE {
            cluster_role = made;
        }
    }
    Ok(())
}

async fn await_master(api: &Api, names: &Names, pool: &Pool<'_>, patience: Duration) -> Result<Address> {
    let (mut started, mut last_said, mut served) = (Instant::now(), String::new(), String::new());
    loop {
        let cause = match standing_of_master(api, names).await {
            Err(error) if error.may_pass() => format!("is out of sight: {error}"),
            Err(error) => return Err(error.into()),
            Ok((Standing::Stuck(cause) | Standing::Ended(cause), _)) => bail!("the master's Pod {cause}"),
            Ok((Standing::Unscheduled(cause), _)) => cause,
            Ok((Standing::Starting, pod)) => standing::latest_news(api, &pod).await,
            Ok((Standing::Running { .. }, pod)) => {
                if let Some(address) = reach::address(api, names).await? {
                    match reach::connect(api, names, pool.home, address).await {
                        Ok(found) => return Ok(found.client.address),
                        Err(error) => format!("runs, but {error}"),
                    }
                } else if standing::name_of(&pod) != served && wants_binary(api, &pod).await? {
                    (pool.progress)("sending the binary to the master's Pod, since its image lacks this build");
                    let sending = Instant::now();
                    send_binary(api, standing::name_of(&pod)).await.context("cannot send the binary to the master")?;
                    (served, started) = (standing::name_of(&pod).into(), started + sending.elapsed());
                    continue;
                } else {
                    "runs, but has yet to take jobs".into()
                }
            }
        };
        if started.elapsed() >= patience {
            let patience = humantime::format_duration(patience);
            bail!("after {patience} (--timeout waits longer), the master's Pod {cause}");
        }
        if started.elapsed() >= PATIENCE && cause != last_said {
            (pool.progress)(&format!("the master's Pod {cause}"));
            last_said = cause;
        }
        sleep(poll_pause(started).max(Duration::from_millis(100))).await;
    }
}

async fn wants_binary(api: &Api, pod: &Value) -> Result<bool> {
    let params = LogParams { container: Some(pod::CONTAINER.into()), tail_lines: Some(1), ..LogParams::default() };
    match api.call(api.pods().logs(standing::name_of(pod), &params)).await {
        Err(error) if error.has_code(403) => {
            rights::demand(api, "a user who starts a pool", &[rights::to_read_logs()]).await.map(|()| false)
        }
        outcome => Ok(outcome.is_ok_and(|line| line.contains(pod::WANTS_BINARY))),
    }
}

/// Through the API server, so that this machine need not reach staging. The master then puts it there for all others.
async fn send_binary(api: &Api, pod_name: &str) -> Result<()> {
    const RECEIVE: &str =
        r#"head -c "$1" >"$0.sent" && [ "$(wc -c <"$0.sent")" -eq "$1" ] && chmod +x "$0.sent" && mv "$0.sent" "$0""#;
    rights::demand(api, "a user whose image lacks this build of Mitten", &[Right::to_connect("exec")]).await?;
    let binary = std::fs::read(process::THIS_PROGRAM)?;
    let command = ["/bin/sh", "-c", RECEIVE, pod::BINARY_FILE, &binary.len().to_string()].map(String::from);
    let params = AttachParams::default().container(pod::CONTAINER).stdin(true).stdout(false).stderr(false);
    let params = params.max_stdin_buf_size(256 << 10);
    let mut process = api.call(api.pods().exec(pod_name, command, &params)).await?;
    let (mut input, status) = process.stdin().zip(process.take_status()).context("its Pod takes no input")?;
    let sending = async {
        input.write_all(&binary).await?;
        anyhow::Ok(status.await)
    };
    let status = timeout(SENDING_TIMEOUT, sending).await??.context("the connection broke")?;
    ensure!(status.status.as_deref() == Some("Success"), "{}", status.message.unwrap_or_default());
    Ok(())
}
