//! Sends one alert over a connection of its own, with no store and no retries.

use anyhow::{Result, bail};

use super::worker::{new_client_id, with_timeout};
use super::{Outcome, RemoteSettings, Transport, mqtt, nats, webhook};
use crate::endpoint::Protocol;
use crate::publish::pictures::ReadyAlert;

pub(in crate::publish) async fn send_once(
    settings: &RemoteSettings,
    alert: &ReadyAlert,
) -> Result<()> {
    // The status on a broker is that of the daemon, which may be running.
    let settings = &RemoteSettings {
        announces_status: false,
        ..settings.clone()
    };
    match settings.endpoint().protocol {
        Protocol::Mqtt => send_with::<mqtt::Mqtt>(settings, alert).await,
        Protocol::Nats => send_with::<nats::Nats>(settings, alert).await,
        Protocol::Webhook => send_with::<webhook::Webhook>(settings, alert).await,
    }
}

async fn send_with<T: Transport>(settings: &RemoteSettings, alert: &ReadyAlert) -> Result<()> {
    with_timeout(async {
        let transport = T::open(settings, &new_client_id()).await?;
        let outcome = transport.send_alert(alert).await?;
        transport.close().await;
        match outcome {
            Outcome::Accepted => Ok(()),
            Outcome::Refused(cause) | Outcome::Failed { cause, .. } => bail!(cause),
        }
    })
    .await
}
