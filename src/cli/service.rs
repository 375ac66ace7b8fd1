//! `service`.

use anyhow::Result;
use clap::Subcommand;

use super::screen::Screen;
use crate::home::Home;
use crate::service::{self, Service, State};

#[derive(Subcommand)]
pub enum Order {
    /// Start the worker now and at every login, with this shell's PATH and proxies
    Install {
        /// Also give it this variable, such as a model's key
        #[arg(long, value_name = "NAME")]
        env: Vec<String>,
    },
    /// Stop the service and remove it
    Uninstall,
    /// Say whether it is installed and running, and where its log is
    Status,
    #[command(hide = true)]
    Run,
}

pub async fn service(home: &Home, order: Order, screen: Screen) -> Result<()> {
    match order {
        Order::Install { env } => {
            let state = Service::of(home)?.install(&env)?;
            screen.result(&state, || describe(&state, "is installed and starting"))
        }
        Order::Uninstall => {
            let removed = Service::of(home)?.uninstall()?;
            let text =
                if removed { "The service is removed." } else { "This home has no service." };
            screen.result(&serde_json::json!({ "removed": removed }), || text.to_owned())
        }
        Order::Status => {
            let state = Service::of(home)?.state()?;
            screen.result(&state, || match (state.installed, state.running) {
                (false, _) => "This home has no service; `kbmail service install` adds one.".into(),
                (true, true) => describe(&state, "is installed, and the worker is running"),
                (true, false) => describe(&state, "is installed, but no worker is running"),
            })
        }
        Order::Run => service::launch(home).await,
    }
}

fn describe(state: &State, condition: &str) -> String {
    format!("{} {condition}.\nLog: {}\n{}", state.name, state.log, state.notes.join("\n"))
}
