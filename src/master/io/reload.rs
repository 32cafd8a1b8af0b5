//! New settings for a running master, and saving them for the next.

use super::{Handle, Identity, Running, aside};
use crate::master::core::Rejection;
use crate::model::FieldError;
use crate::settings::{Deployed, Remembered, Settings, Sources};
use crate::staging::Lasting;

impl Handle {
    pub(crate) async fn sources(&self) -> Result<Sources, Rejection> {
        self.run(|master| master.deployed.sources.clone()).await
    }

    /// Returns notes for the user.
    pub(crate) async fn reload(&self, mut deployed: Deployed) -> Result<Vec<String>, Rejection> {
        let Identity { provider, is_unmanaged, ref pool, ref application_id, .. } = **self.identity();
        let conf = deployed.conf.clone();
        let settings = aside(async move { Settings::read(&conf, provider) }).await?;
        let settings = settings.map_err(|invalid| FieldError::new("settings", invalid.to_string()))?;
        let apply = |master: &mut Running| {
            deployed.keep_removed(&master.deployed, &settings.policy, &master.core.history().profiles_in_use());
            let note = master.core.reload(settings)?;
            master.deployed = deployed.clone();
            Ok::<_, Rejection>((Vec::from_iter(note), deployed, master.core.stops_when_idle()))
        };
        let (mut notes, deployed, stops_when_idle) = self.run(apply).await??;
        let saving = async {
            if let Some(id) = application_id {
                self.staging().save_settings(pool, id, &deployed).await?;
            }
            if stops_when_idle {
                return Ok(());
            }
            self.staging().save(pool, Lasting::Settings, &Remembered { provider, is_unmanaged, deployed }).await
        };
        if let Err(error) = saving.await {
            notes.push(format!("the new settings apply, but a restarted master would not have them: {error}"));
        }
        Ok(notes)
    }
}
