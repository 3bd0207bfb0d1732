//! Gets an agent's page from its port, through the API server, or else by `exec`.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bilgepump_common::page::{Page, ROUTE};
use tokio::sync::Semaphore;

use crate::cluster::{Agent, AgentError, ApiError, ExecResult, Fleet, RECEIPT, is_forbidden};
use crate::text::causes;

/// Each takes a descriptor, and macOS gives a process 256.
pub const AT_ONCE: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 1 << 20;
/// Each is a kubectl of its own.
const EXECS_AT_ONCE: usize = 16;

pub struct Scraper<'a> {
    fleet: &'a Fleet,
    limit: Duration,
    execs: Semaphore,
    /// The right that `exec` lacks. One refusal spares the other nodes the try.
    missing_right: OnceCell<String>,
    closed_ports: RefCell<BTreeSet<u16>>,
}

impl<'a> Scraper<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        let (limit, execs) = (fleet.options.timeout.unwrap_or(TIMEOUT), Semaphore::new(EXECS_AT_ONCE));
        Self { fleet, limit, execs, missing_right: OnceCell::new(), closed_ports: RefCell::default() }
    }

    pub async fn page(&self, agent: &Agent) -> Result<Page> {
        let page: Page =
            serde_json::from_str(&self.text(agent).await?).ok().context("its port serves something else")?;
        ensure!(!page.version.is_empty(), AgentError::TooOld);
        Ok(page)
    }

    async fn text(&self, agent: &Agent) -> Result<String> {
        let by_port = match self.by_port(agent).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => bail!(AgentError::TooOld),
            Err(error) if !is_forbidden(&error) => causes(error.as_ref()),
            page => return page,
        };
        let by_exec = self.by_exec(agent).await;
        if by_exec.is_ok() || self.missing_right.get().is_some() {
            self.closed_ports.borrow_mut().insert(agent.port);
        }
        by_exec.map_err(|error| anyhow!("on port {}: {by_port}; by exec: {}", agent.port, causes(error.as_ref())))
    }

    /// For each port that a firewall may have closed.
    pub fn advice(&self) -> Vec<String> {
        let advise = |port| {
            format!(
                "the API server cannot reach port {port} on some nodes; open it, or set the chart's metrics.port to \
                 one that is open"
            )
        };
        self.closed_ports.borrow().iter().map(advise).collect()
    }

    async fn by_port(&self, Agent { namespace, pod, port, .. }: &Agent) -> Result<String> {
        let path = format!("namespaces/{namespace}/pods/{pod}:{port}/proxy{ROUTE}");
        let page = tokio::time::timeout(self.limit, self.fleet.api.bytes(&path, &[], LARGEST_PAGE)).await;
        Ok(String::from_utf8_lossy(&page.map_err(|_| anyhow!("no answer in {:?}", self.limit))??).into_owned())
    }

    async fn by_exec(&self, agent: &Agent) -> Result<String> {
        // Kubectl has to start and to log in, too.
        let (command, limit) = (["metrics", RECEIPT, "--", &agent.address, ROUTE], self.limit.saturating_mul(2));
        let mut answer = self.exec(agent, &command, limit).await?;
        let (page, errors) = (std::mem::take(&mut answer.stdout), answer.finish());
        ensure!(errors.is_empty(), errors.join("; "));
        Ok(page)
    }

    /// Runs a command in one of many agents.
    pub async fn exec(&self, agent: &Agent, command: &[&str], limit: Duration) -> Result<ExecResult> {
        let _turn = self.execs.acquire().await?;
        if let Some(right) = self.missing_right.get() {
            bail!(ApiError::Forbidden(right.clone()));
        }
        self.fleet.ask_within(agent, command, limit).await.inspect_err(|error| {
            if let Some(ApiError::Forbidden(right)) = error.downcast_ref() {
                self.missing_right.get_or_init(|| right.clone());
            }
        })
    }
}
