//! The actors: a supervisor on each thread, and below it an actor for each loaded chat and helper.

mod chat;
mod live;
mod shard;
mod supervisor;

use std::sync::Arc;

use actix::{Actor, Addr, System};
use futures_util::future::join_all;
use oda_chat::ChatId;
use tokio::sync::oneshot;

pub(crate) use supervisor::{Create, Seed};

use crate::Error;
use crate::call::{Answer, Call, Responder};
use crate::lifecycle::cannot_start;
use crate::shared::Shared;
use supervisor::{Drain, Supervisor};

/// Declares that these types are messages whose handlers return nothing.
macro_rules! messages {
    ($($name:ty),*) => {$(
        impl actix::Message for $name {
            type Result = ();
        }
    )*};
}
use messages;

/// A call, with where its answer goes.
struct Ask(Call, Responder);
messages!(Ask);

/// Finds the supervisor of a chat's tree. A tree stays on one thread, so no thread sees all calls.
#[derive(Clone)]
pub(crate) struct Router {
    pub(crate) shared: Arc<Shared>,
    supervisors: Arc<[Addr<Supervisor>]>,
}

impl Router {
    pub(crate) async fn start(shared: Arc<Shared>, threads: usize) -> Result<Self, Error> {
        let mut supervisors = Vec::new();
        for _ in 0..threads {
            let (shared, (started, starting)) = (shared.clone(), oneshot::channel());
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let tokio = tokio.map_err(cannot_start)?;
            let run = move || {
                let system = System::with_tokio_rt(|| tokio);
                let supervisor = system.block_on(async {
                    Supervisor::create(|ctx| Supervisor::new(shared, threads, ctx))
                });
                drop(started.send(supervisor));
                system.run()
            };
            std::thread::Builder::new()
                .name("oda-actors".into())
                .spawn(run)
                .map_err(cannot_start)?;
            supervisors
                .push(starting.await.map_err(|error| cannot_start(std::io::Error::other(error)))?);
        }
        Ok(Self { shared, supervisors: supervisors.into() })
    }

    fn supervisor(&self, chat: ChatId) -> &Addr<Supervisor> {
        &self.supervisors[chat.parts().0 as usize % self.supervisors.len()]
    }

    pub(crate) async fn call(&self, call: Call) -> Result<Answer, Error> {
        match &self.shared.cluster {
            Some(cluster) => Box::pin(cluster.call(self, call)).await,
            None => self.call_here(call).await,
        }
    }

    /// Hands `call` to its supervisor at once, and never to another node.
    pub(crate) fn call_here(
        &self,
        call: Call,
    ) -> impl Future<Output = Result<Answer, Error>> + use<> {
        let (responder, answer) = oneshot::channel();
        self.supervisor(call.chat).do_send(Ask(call, responder));
        async { answer.await.unwrap_or_else(|_| Err(Error::shutting_down())) }
    }

    pub(crate) async fn create(&self, create: Create) -> Result<Answer, Error> {
        let (responder, answer) = oneshot::channel();
        self.supervisor(create.id).do_send(supervisor::Start(Box::new(create), responder));
        answer.await.unwrap_or_else(|_| Err(Error::shutting_down()))
    }

    /// Lets running tools finish, commits what is staged, and stops every actor.
    pub(crate) async fn drain(&self) {
        join_all(self.supervisors.iter().map(|supervisor| {
            let (done, draining) = oneshot::channel();
            supervisor.do_send(Drain(done));
            draining
        }))
        .await;
    }
}
