//! Starting a run: in this process, or against servers.

use std::path::PathBuf;
use std::sync::Arc;

use oda::{Access, Builder, Runtime};

use super::phases::{Run, Setup};
use crate::report::Meter;
use crate::target::{Http, Local, Remote};
use crate::{Error, Load, Report, Servers, process};

/// About how many chats of a built-in scenario are watched in process.
const WATCHED_CHATS: u64 = 200;

impl Load {
    /// Runs it on a runtime that does nothing else meanwhile. Every approval is given, so the
    /// runtime's tools really run. The chats stay in its store; those that fail or are interrupted
    /// are cancelled.
    pub async fn run(self, runtime: &Runtime) -> Result<Report, Error> {
        self.in_process(runtime, None).await
    }

    /// Starts a runtime on a temporary store, or that of [`Load::data`], [runs](Load::run) on it and
    /// shuts it down. The report then has the disk space too.
    pub async fn start_and_run(self, team: Builder) -> Result<Report, Error> {
        self.at_once(self.sockets_per_chat)?;
        let (data, mut temporary) = (self.data.clone(), None);
        let folder = match data.as_deref() {
            Some(folder) => folder,
            None => {
                let made = tempfile::Builder::new().prefix("oda-load-").tempdir();
                let unmade =
                    |error| Error::Machine(format!("No temporary store was made: {error}"));
                temporary.insert(made.map_err(unmade)?).path()
            }
        };
        let before = process::disk_bytes(folder);
        let runtime = self.isolate(team).data(folder).start().await?;
        let report = self.in_process(&runtime, Some(folder.to_owned())).await;
        runtime.shutdown().await;
        let (mut report, grown) = (report?, process::disk_bytes(folder).saturating_sub(before));
        report.disk_bytes = Some(grown);
        report.disk_bytes_per_chat = grown.checked_div(report.chats);
        Ok(report)
    }

    /// Runs it against running servers.
    pub async fn run_against(self, servers: Servers) -> Result<Report, Error> {
        let setup = Setup {
            name: servers.urls.join(" and "),
            is_remote: true,
            // A stream, and a connection for requests to each server.
            at_once: self.at_once(1 + servers.urls.len() as u32)?,
            watch_one_in: 1,
            approves_calls: servers.real_tools,
            deletes: !servers.keeps_chats && !self.leave_parked,
            folder: None,
        };
        let meter = Arc::<Meter>::default();
        let http = Http::new(servers, self.timeout, meter.clone())?;
        self.interrupt.run_until_cancelled(http.check()).await.transpose()?;
        // Only of a built-in script is it known that no call changes anything.
        let is_harmless = self.scenario.is_built_in && self.scenario.answer.is_some();
        let access = if is_harmless { Access::Ask } else { Access::ReadOnly };
        let target = Remote::new(http, Some(access).filter(|_| !setup.approves_calls));
        Run::new(self, Arc::new(target), setup, meter).execute().await
    }

    async fn in_process(self, runtime: &Runtime, folder: Option<PathBuf>) -> Result<Report, Error> {
        let at_once = self.at_once(self.sockets_per_chat)?;
        let sampled = match (self.scenario.is_built_in, self.total()) {
            (false, _) => 1,
            (true, Some(total)) => total.div_ceil(WATCHED_CHATS) as u32,
            (true, None) => at_once.div_ceil(WATCHED_CHATS as u32 / 10),
        };
        let setup = Setup {
            name: "in process".into(),
            is_remote: false,
            at_once,
            watch_one_in: self.watch_one_in.unwrap_or(sampled),
            approves_calls: true,
            deletes: false,
            folder,
        };
        Run::new(self, Arc::new(Local(runtime.clone())), setup, Arc::default()).execute().await
    }
}
