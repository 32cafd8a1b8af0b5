//! The commands on tokens: users' for the pool, and the pool's for its cluster.

use anyhow::{Context as _, Result, bail};

use super::args::TokenCommand;
use super::connect::Context;
use super::{jobs, print};
use crate::hadoop::login::delegation::Renewer;
use crate::master::Renewal;
use crate::model::{NewToken, Revocation, TokenList, TokenView};

pub(super) async fn manage(context: &Context, command: TokenCommand) -> Result<()> {
    let client = context.client().await?;
    match command {
        TokenCommand::Create { user, admin, groups, expires } => {
            let groups = Vec::from_iter(groups.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()));
            let wanted = NewToken { user, admin, groups, lifetime: expires };
            let created: TokenView = client.post("/internal/tokens", &wanted).await?;
            if created.groups != wanted.groups || created.expires_at.is_some() != expires.is_some() {
                client.post::<TokenView>("/internal/tokens/revoke", &Revocation { id: created.id }).await?;
                bail!("the pool's master is of a release that has no --groups or --expires: start the pool again");
            }
            if !context.json {
                print::note(&format!("its id is {}; the token itself is not shown again", created.id));
            }
            print::either(context.json, &created, |it| it.token.iter().map(|token| token.expose()).collect())
        }
        TokenCommand::List => {
            let row = |it: &TokenView| {
                let (admin, expires) =
                    (if it.admin { "yes" } else { "no" }, it.expires_at.map_or("never".into(), jobs::time));
                [it.id.clone(), it.user.clone(), admin.into(), jobs::time(it.created_at), expires, it.groups.join(",")]
            };
            let list: TokenList = client.get("/internal/tokens", &[]).await?;
            print::either(context.json, &list, |list| {
                print::table(&["ID", "USER", "ADMIN", "CREATED", "EXPIRES", "GROUPS"], list.tokens.iter().map(row))
            })
        }
        TokenCommand::Revoke { id } => {
            let revoked: TokenView = client.post("/internal/tokens/revoke", &Revocation { id }).await?;
            print::either(context.json, &revoked, |it| format!("the token {} of {} is revoked", it.id, it.user))
        }
    }
}

pub(super) async fn renew(context: &Context) -> Result<()> {
    let found = context.connect().await?;
    let (mut view, name) = (found.view.clone(), &found.view.name);
    if view.delegation.is_some() {
        let site = context.pools.configured_site().await?;
        let issuers = site.kerberos.context("set HADOOP_CONF_DIR to the Kerberized cluster's files")?;
        // Only the owner may renew the tokens, or tasks would act with the rights of whoever ran this command.
        let (you, owner) = (&site.caller.user, &view.user);
        anyhow::ensure!(you == owner, "you are logged in as {you}, but the pool {name} is {owner}'s");
        let mut tokens = issuers.storage_tokens(&site.caller, Renewer::Owner).await?;
        tokens.extend(issuers.yarn_token(&site.caller, Renewer::Owner).await?);
        view = found.client.post("/internal/delegation", &Renewal { tokens }).await?;
    }
    print::either(context.json, &view, |view| match &view.delegation {
        Some(tokens) => format!("the tokens of the pool {name} last until {}", jobs::time(tokens.expires_at)),
        None => format!("the pool {name} needs no delegation tokens"),
    })
}
