//! The way in to the actors, from any thread.

use std::io;
use std::sync::Arc;

use actix::{Addr, System};
use futures_util::future::join_all;
use oda_chat::{ChatId, Error};
use tokio::sync::oneshot;

use super::supervisor::{Adopt, Drain, Supervisor};
use crate::jobs::JobRunner;
use crate::protocol::{Envelope, Operation, Response};
use crate::services::Services;
use crate::storage::Ledger;

/// Finds the supervisor of a chat's tree. A tree stays on one thread, so no thread sees all operations.
#[derive(Clone)]
pub(crate) struct Router {
    pub(crate) services: Arc<Services>,
    supervisors: Arc<[Addr<Supervisor>]>,
}

impl Router {
    /// Starts `threads` threads, with a supervisor on each.
    pub(crate) async fn start(
        services: Arc<Services>,
        runner: Arc<dyn JobRunner>,
        threads: usize,
    ) -> io::Result<Self> {
        let mut supervisors = Vec::new();
        for _ in 0..threads {
            let (services, runner) = (services.clone(), runner.clone());
            let (started, starting) = oneshot::channel();
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name("oda-actors".into()).spawn(move || {
                let system = System::with_tokio_rt(|| tokio);
                drop(
                    started.send(
                        system.block_on(async { Supervisor::start(services, runner, threads) }),
                    ),
                );
                system.run()
            })?;
            supervisors.push(starting.await.map_err(io::Error::other)?);
        }
        Ok(Self { services, supervisors: supervisors.into() })
    }

    /// Starts one supervisor in the actix system of this thread.
    #[cfg(feature = "testing")]
    pub(crate) fn start_here(services: Arc<Services>, runner: Arc<dyn JobRunner>) -> Self {
        Self { supervisors: [Supervisor::start(services.clone(), runner, 1)].into(), services }
    }

    fn supervisor(&self, chat: ChatId) -> &Addr<Supervisor> {
        &self.supervisors[chat.parts().0 as usize % self.supervisors.len()]
    }

    /// Hands `operation` to its supervisor at once, and never to another node.
    pub(crate) fn send(
        &self,
        operation: Operation,
    ) -> impl Future<Output = Result<Response, Error>> + use<> {
        let (responder, response) = oneshot::channel();
        self.supervisor(operation.chat).do_send(Envelope(operation, responder));
        async { response.await.unwrap_or_else(|_| Err(Error::shutting_down())) }
    }

    /// Starts the actor of a new tree with its `first` operation. The response comes once it is stored.
    pub(crate) async fn create(
        &self,
        ledger: Box<Ledger>,
        first: Operation,
    ) -> Result<Response, Error> {
        let (responder, response) = oneshot::channel();
        self.supervisor(first.chat).do_send(Adopt(ledger, Envelope(first, responder)));
        response.await.unwrap_or_else(|_| Err(Error::shutting_down()))
    }

    /// Lets running tools finish, commits what is staged, and stops every actor.
    pub(crate) async fn drain(&self) {
        join_all(self.supervisors.iter().map(|supervisor| {
            let (drained, draining) = oneshot::channel();
            supervisor.do_send(Drain(drained));
            draining
        }))
        .await;
    }
}
