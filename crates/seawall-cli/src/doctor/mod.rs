//! `seawall doctor`: what a Redis's settings mean for the promises.

mod findings;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use self::findings::{Finding, Grade};
use crate::server::Server;
use crate::text::{print, printable};

/// 1 is any failure's status, and 2 that of wrong usage.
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

pub async fn run(Args { server, json }: Args) -> Result<ExitCode> {
    let checkups = server.settings().check_up(server.url()?).await?;
    let primaries: Vec<_> = (checkups.iter())
        .map(|checkup| (&checkup.address, findings::of(checkup, &server.namespace)))
        .collect();

    print(&if json {
        let object =
            |(address, findings): &(_, _)| json!({ "primary": address, "findings": findings });
        serde_json::Value::from_iter(primaries.iter().map(object)).to_string()
    } else {
        let section = |(address, findings): &(&String, [Finding; _])| {
            format!(
                "{}\n{}",
                printable(address),
                findings.each_ref().map(describe).join("\n")
            )
        };
        primaries
            .iter()
            .map(section)
            .collect::<Vec<_>>()
            .join("\n\n")
    })?;

    let grades = primaries.iter().flat_map(|(_, findings)| findings);
    Ok(match grades.map(|finding| finding.grade).max() {
        Some(Grade::Problem) => ExitCode::FAILURE,
        Some(Grade::Warning) => ExitCode::from(WARNED),
        _ => ExitCode::SUCCESS,
    })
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
