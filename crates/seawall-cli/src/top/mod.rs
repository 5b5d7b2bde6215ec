//! `seawall top`: the whole fleet, live. It only reads and is not a member, so no writer waits
//! for it.

mod history;
mod screen;
mod snapshot;

use std::io::{IsTerminal, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::screen::Screen;
use self::snapshot::FleetPoller;
use crate::server::Server;
use crate::text::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// Where the locks are kept, if not on the same Redis
    #[arg(long, value_name = "URL")]
    locks_url: Option<String>,
    /// Print the tables once, as is also done when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print everything once, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let fleets = args.server.fleets_to_show().await?;
    let locks_url = args.locks_url.as_deref();
    if !args.json && (args.once || !stdout().is_terminal()) {
        let tables = async |server: &Server| {
            let snapshot = FleetPoller::connect(server, locks_url)
                .await?
                .poll()
                .await?;
            let panels = snapshot.panels().map(|panel| panel.to_string());
            Ok(panels.join("\n\n"))
        };
        return print(&fleets.tables(tables).await?);
    }

    let server = fleets.first();
    let mut poller = FleetPoller::connect(server, locks_url).await?;
    let snapshot = poller.poll().await?;
    if args.json {
        let mut fields = snapshot.to_json();
        fields["namespace"] = server.namespace().into();
        return print(&fields.to_string());
    }

    let mut screen = Screen::new(&match fleets.others() {
        Some(others) => format!("{} (also in use: {others})", server.namespace()),
        None => server.namespace().to_owned(),
    });
    screen.update(Ok(snapshot));
    let mut terminal = ratatui::try_init()?;
    let outcome = show(&mut terminal, screen, poller).await;
    ratatui::restore();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn show(
    terminal: &mut ratatui::DefaultTerminal,
    mut screen: Screen,
    mut poller: FleetPoller,
) -> Result<()> {
    let (sender, mut snapshots) = mpsc::channel(1);
    tokio::spawn(async move {
        while !sender.is_closed() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let _ = sender.send(poller.poll().await).await;
        }
    });
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    let mut terminate = signal(SignalKind::terminate())?;

    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        tokio::select! {
            Some(snapshot) = snapshots.recv() => screen.update(snapshot),
            Some(event) = events.recv() => {
                let Event::Key(key) = event? else { continue };
                match key.code {
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Char('q') => return Ok(()),
                    code => screen.press(code),
                }
            }
            _ = terminate.recv() => return Ok(()),
        }
    }
}
