//! What people ask of their chats.

use fastrand::Rng;
use oda::Runtime;
use oda_chat::*;

use crate::agents::output_of;
use crate::seen::{Order, Wish};

pub(crate) fn any_order(chat: ChatId, random: &mut Rng) -> Order {
    let words = format!("words {:016x}", random.u64(..));
    let settings = [
        "/access read_only",
        "/access ask",
        "/access workspace",
        "/access full",
        "/always revoke all",
        "/model model",
    ];
    let wish = match random.u8(..32) {
        0..4 => Wish::Command("/plan"),
        4..7 => Wish::Command("/plan off"),
        7..9 => Wish::Command("/compact"),
        9..12 => Wish::Command(random.choice(settings).unwrap()),
        12 => Wish::AddContext(words),
        13 => Wish::DeclareTools,
        14 => return Order { chat, wish: Wish::Cancel, key: None },
        _ => Wish::Send {
            words,
            planned: random.u8(..3) == 0,
            delivery: match random.u8(..12) {
                0 => Delivery::Interrupt,
                1..5 => Delivery::Queue,
                _ => Delivery::Steer,
            },
            // Few sizes, so that chats share files. The store keeps the largest apart.
            file_bytes: (random.u8(..8) == 0).then(|| random.choice([10, 200, 70_000]).unwrap()),
        },
    };
    Order { chat, wish, key: random.bool().then(|| random.u64(..).to_string()) }
}

pub(crate) fn decision(request: &Request, random: &mut Rng) -> Order {
    let choices = match request.kind {
        RequestKind::Review { .. } => [
            Decision::approve(),
            Decision::approve(),
            Decision::keep_planning("no"),
            Decision::close(),
        ],
        RequestKind::Approval { .. } => {
            [Decision::approve(), Decision::approve(), Decision::always(), Decision::deny("no")]
        }
        _ => {
            [Decision::answer("a"), Decision::answer("b"), Decision::answer("c"), Decision::close()]
        }
    };
    let wish = Wish::Decide(request.id, random.choice(choices).unwrap());
    Order { chat: request.id.0.chat, wish, key: None }
}

impl Order {
    /// Makes the call that it stands for.
    pub(crate) async fn place(&self, runtime: &Runtime) -> Result<Option<Text>, Error> {
        let mut chat = runtime.chat(self.chat);
        if let Some(key) = &self.key {
            chat = chat.once(&**key);
        }
        let done = match self.wish.clone() {
            Wish::Create => unreachable!("a chat has no id to order by until it is created"),
            Wish::Send { words, planned, delivery, file_bytes } => {
                let draft = Draft::new(if planned { format!("/plan {words}") } else { words });
                let file = file_bytes.map(|bytes| File::new("a", "image/png", vec![7; bytes]));
                return chat
                    .send(file.into_iter().fold(draft.delivery(delivery), Draft::attach))
                    .await;
            }
            Wish::Command(command) => return chat.send(command).await,
            Wish::AddContext(words) => chat.add_context(words).await,
            Wish::Cancel => chat.cancel().await,
            Wish::Decide(request, decision) => runtime.decide(request, decision).await,
            Wish::FinishCall(call) => {
                let call = CallRef { chat: self.chat, call };
                runtime.finish_call(call, output_of(call)).await
            }
            Wish::DeclareTools => {
                chat.declare_tools(vec![ToolSpec::new("clients", "", ().into())]).await
            }
        };
        done.map(|()| None)
    }
}
