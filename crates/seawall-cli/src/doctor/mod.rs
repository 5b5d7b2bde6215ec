//! `seawall doctor`: what a Redis's settings mean for the promises, and whether they hold in a trial.

mod findings;
mod trial;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use seawall::PrimaryCheckup;
use serde::Serialize;

use self::findings::{Finding, Grade};
use self::trial::Trial;
use crate::interrupt::{Interrupt, Interrupted};
use crate::server::Server;
use crate::text::{print, printable};

/// The exit status for warnings. 1 is that of any failure, and 2 that of wrong usage.
const WARNED: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if all is well, 3 for warnings, 1 for problems.")]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The findings on one primary, or those of the trial.
#[derive(Serialize)]
struct Section {
    /// The primary's address, or `all`.
    primary: String,
    findings: Vec<Finding>,
}

pub async fn run(Args { server, json }: Args) -> Result<ExitCode> {
    let checkups = server.settings().check_up(server.url()?).await?;
    let section = |checkup: &PrimaryCheckup| Section {
        primary: checkup.address.clone(),
        findings: findings::of(checkup, server.namespace()),
    };
    let mut sections: Vec<_> = checkups.iter().map(section).collect();
    let round_trip = checkups.iter().map(|checkup| checkup.round_trip).max();
    match run_trial(&server, round_trip.unwrap_or_default()).await {
        Ok(findings) => sections.push(Section {
            primary: "all".into(),
            findings,
        }),
        Err(error) => return error.downcast().map(Interrupted::exit_code),
    }

    // The exit code depends on the findings, so that of `print` is not used.
    let _ = print(&if json {
        serde_json::to_string(&sections)?
    } else {
        let text = |Section { primary, findings }: &Section| {
            let lines: Vec<_> = findings.iter().map(describe).collect();
            format!("{}\n{}", printable(primary), lines.join("\n"))
        };
        sections.iter().map(text).collect::<Vec<_>>().join("\n\n")
    })?;

    let findings = sections.iter().flat_map(|section| &section.findings);
    Ok(match findings.map(|finding| finding.grade).max() {
        Some(Grade::Problem) => ExitCode::FAILURE,
        Some(Grade::Warning) => ExitCode::from(WARNED),
        _ => ExitCode::SUCCESS,
    })
}

/// Removes the scratch namespace however the trial ends.
async fn run_trial(server: &Server, round_trip: Duration) -> Result<Vec<Finding>> {
    let mut interrupt = Interrupt::listen()?;
    let (url, (settings, scratch)) = (server.url()?, server.settings().scratch());
    let trial = Trial {
        settings,
        url,
        round_trip,
    };
    let mut findings = interrupt.or(trial.run().map(Ok)).await;
    let advice = format!("Delete the keys that match {}:*", scratch.name());
    if let (Err(error), Ok(findings)) = (scratch.remove(url).await, &mut findings) {
        let finding = Finding::ok("clean-up", error.to_string());
        findings.push(finding.but(Grade::Warning, "The trial may have left keys.", advice));
    }
    findings
}

fn describe(finding: &Finding) -> String {
    let grade = format!("{:?}", finding.grade).to_lowercase();
    let mut text = format!(
        "  {grade:8} {:12} {}",
        finding.topic,
        printable(&finding.found)
    );
    for (label, advice) in [("means", finding.means), ("mend", finding.mend.as_deref())] {
        let first = format!("{:11}{label:13}", "");
        let options = textwrap::Options::new(80).initial_indent(&first);
        let rest = " ".repeat(first.len());
        if let Some(advice) = advice {
            text = text + "\n" + &textwrap::fill(advice, options.subsequent_indent(&rest));
        }
    }
    text
}
