//! `nodegate-agent check`: probes from files, with no cluster.

mod report;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::ResourceExt;
use nodegate_cluster::daemon::{self, Fatal};
use nodegate_rules::probe::{Check, NodeReadinessProbe, ProbeSpec};
use nodegate_rules::{Status, Verdict};
use tokio::sync::mpsc;

use self::report::Report;
use crate::args::{CheckArgs, Output};
use crate::checks::Context;
use crate::{config, prober};

/// So that a check that passes only every other time is not run without rest.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn main(args: CheckArgs) -> Result<ExitCode, Fatal> {
    let probes = config::load(&args.config)?;
    let context = args.host.context()?;
    // Only from here on: a read that blocks above must stay open to Ctrl-C.
    let shutdown = daemon::shutdown()?;
    for probe in probes.iter().filter(|probe| probe.spec.node_selector.is_some()) {
        tell(&format!("note: {} runs whatever its nodeSelector says: labels need a cluster", probe.name_any()));
    }

    let mut report = Report::new(&probes, args.wait.is_some());
    let deadline = async {
        match args.wait {
            Some(wait) => tokio::time::sleep(wait).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = settle(&probes, &context, args.wait.is_some(), &mut report) => {}
        () = deadline => {}
        () = shutdown => {}
    }

    let text = match args.output {
        Output::Text => report.text(),
        Output::Json => format!("{:#}\n", report.json()),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Fatal::Failed(format!("cannot print: {error}"))),
        _ => Ok(if report.is_ready() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

/// A polled check may have broken since it passed, so a wait ends only with one run in which all pass.
async fn settle(probes: &[NodeReadinessProbe], context: &Context, wait: bool, report: &mut Report) {
    follow(probes, context, wait, report).await;
    while wait && !confirm(probes, context, report).await {
        tokio::time::sleep(PAUSE).await;
        follow(probes, context, wait, report).await;
    }
}

async fn confirm(probes: &[NodeReadinessProbe], context: &Context, report: &mut Report) -> bool {
    // The wait may end at any moment of this run.
    report.doubt();
    let mut runs: FuturesUnordered<_> = checks(probes)
        .filter(|(index, _)| report.is_required(*index))
        .map(|(index, (spec, check))| async move { (index, run_once(spec, check, context).await) })
        .collect();
    while let Some((index, verdict)) = runs.next().await {
        let fails = verdict.status != Status::True;
        report.record(index, verdict).filter(|_| fails).iter().for_each(|news| tell(news));
    }
    report.is_ready()
}

/// Each with the number of its row in the report.
fn checks(probes: &[NodeReadinessProbe]) -> impl Iterator<Item = (usize, (&ProbeSpec, &Check))> {
    probes.iter().flat_map(|probe| probe.spec.checks.iter().map(move |check| (&probe.spec, check))).enumerate()
}

/// Fills in the report until every check has answered and, if `wait`, the host is ready.
async fn follow(probes: &[NodeReadinessProbe], context: &Context, wait: bool, report: &mut Report) {
    // A check has one run at a time, and the loop below empties this between runs.
    let (sender, mut verdicts) = mpsc::unbounded_channel();
    // Each runs by itself, so that one that is stuck hides no other's result.
    let mut running: FuturesUnordered<_> = checks(probes)
        .map(|(index, (spec, check))| {
            let sender = sender.clone();
            run(spec, check, context, wait && report.is_required(index), move |verdict| {
                sender.send((index, verdict)).ok();
            })
        })
        .collect();
    while !report.is_complete() || (wait && !report.is_ready()) {
        tokio::select! {
            Some(()) = running.next() => {}
            Some(first) = verdicts.recv() => {
                // A failure may be queued behind the pass that would end the wait.
                for (index, verdict) in std::iter::successors(Some(first), |_| verdicts.try_recv().ok()) {
                    if let Some(news) = report.record(index, verdict).filter(|_| wait) {
                        tell(&news);
                    }
                }
            }
        }
    }
}

async fn run(spec: &ProbeSpec, check: &Check, context: &Context, repeat: bool, publish: impl Fn(Verdict) + Send) {
    let once = || run_once(spec, check, context);
    if !repeat {
        return publish(once().await);
    }
    // These two protect a node that is in service. Here they would call a broken host ready.
    let checks = vec![check.clone()];
    let alone = ProbeSpec { checks, failure_threshold: 1, until_success: false, ..spec.clone() };
    prober::repeat(&alone, false, context, once, publish).await;
}

async fn run_once(spec: &ProbeSpec, check: &Check, context: &Context) -> Verdict {
    crate::checks::run(check, spec.timeout(), context).await.err().unwrap_or_else(report::passing)
}

/// The result does not depend on anyone reading this.
fn tell(line: &str) {
    writeln!(io::stderr(), "{line}").ok();
}
