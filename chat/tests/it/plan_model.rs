//! Random commands, step ends, decisions and restarts, checked against a model of plan mode that
//! is written from its specification and shares nothing with the rules.

use oda_chat::*;

use crate::harness::*;

#[derive(Debug, Clone, Copy)]
enum Move {
    Enter,
    Leave,
    /// A message, which `/plan` carries if the flag is set.
    Send(Delivery, bool),
    Answer,
    /// A reply that presents a plan, runs a tool, or both.
    Call {
        plan: bool,
        tool: bool,
    },
    EndTool,
    Approve,
    KeepPlanning,
    Close,
    Cancel,
    Restart,
}

#[derive(Debug, Default)]
struct Step {
    asking: bool,
    tool: bool,
    review: bool,
    approved: bool,
    closed: bool,
    switch: Option<bool>,
}

#[derive(Debug)]
struct Waiting {
    text: String,
    queued: bool,
    planned: bool,
}

#[derive(Debug, Default)]
struct Model {
    planning: bool,
    step: Option<Step>,
    inbox: Vec<Waiting>,
    read: Vec<String>,
    returned: Vec<String>,
    notices: Vec<&'static str>,
}

impl Model {
    fn allows(&self, next: Move) -> bool {
        let step = |test: fn(&Step) -> bool| self.step.as_ref().is_some_and(test);
        match next {
            Move::Answer | Move::Call { .. } => step(|step| step.asking),
            Move::EndTool => step(|step| step.tool),
            Move::Approve | Move::KeepPlanning | Move::Close => step(|step| step.review),
            _ => true,
        }
    }

    fn pending(&self) -> Option<bool> {
        let step = self.step.as_ref()?;
        step.switch.filter(|&to| to != (self.planning && !step.approved))
    }

    fn switch(&mut self, on: bool) -> &'static str {
        let reply = match (on, self.step.is_some(), self.planning) {
            (true, false, _) => ON,
            (true, true, _) => ENTERING,
            (false, false, true) => "Plan mode off.",
            (false, true, true) => LEAVING,
            (false, _, false) if self.pending().is_some() => "Plan mode entry cancelled.",
            (false, _, false) => "Plan mode is already inactive.",
        };
        match &mut self.step {
            Some(step) => step.switch = Some(on),
            None => self.planning = on,
        }
        reply
    }

    fn close_review(&mut self) {
        if let Some(step) = &mut self.step {
            step.closed |= std::mem::take(&mut step.review);
        }
    }

    fn end_step(&mut self) {
        let pending = self.pending();
        self.planning &= !self.step.take().is_some_and(|step| step.approved);
        if let Some(on) = pending {
            self.planning = on;
            self.notices.push(if on { TO_PLAN } else { TO_DEFAULT });
        }
    }

    fn cancel(&mut self) {
        self.returned.extend(self.inbox.drain(..).map(|message| message.text));
        self.end_step();
    }

    /// Starts the next step, if the turn goes on or a message waits.
    fn next_step(&mut self, turn_goes_on: bool) {
        let before = self.read.len();
        self.read.extend(self.inbox.extract_if(.., |m| !m.queued).map(|message| message.text));
        if !turn_goes_on && self.read.len() == before && !self.inbox.is_empty() {
            self.read.push(self.inbox.remove(0).text);
        }
        let goes_on = turn_goes_on || self.read.len() > before;
        self.step = goes_on.then(|| Step { asking: true, ..Step::default() });
    }

    /// Makes the move, and gives the reply to a command.
    fn make(&mut self, next: Move, text: &str) -> &'static str {
        let mut reply = "";
        if let (Move::Restart, Some(on)) = (next, self.pending()) {
            self.notices.push(if on { ENTRY_DROPPED } else { EXIT_DROPPED });
        }
        match (next, &mut self.step) {
            (Move::Enter, _) => reply = self.switch(true),
            (Move::Leave, _) => {
                reply = self.switch(false);
                self.close_review();
            }
            (Move::Send(delivery, planned), _) => {
                let follows_an_entry = self.pending() == Some(true);
                if planned {
                    reply = self.switch(true);
                }
                match delivery {
                    Delivery::Steer => self.close_review(),
                    Delivery::Queue => {}
                    Delivery::Interrupt => self.cancel(),
                    _ => unreachable!("no other is sent"),
                }
                let (queued, planned) = (delivery == Delivery::Queue, planned || follows_an_entry);
                self.inbox.push(Waiting { text: text.to_owned(), queued, planned });
            }
            (Move::Cancel, _) => self.cancel(),
            (Move::Answer, _) => self.end_step(),
            (Move::Close, _) => self.close_review(),
            (Move::Call { plan, tool }, Some(step)) => {
                (step.asking, step.tool, step.review) = (false, tool, plan && self.planning);
                if step.switch == Some(false) {
                    self.close_review();
                }
            }
            (Move::EndTool, Some(step)) => step.tool = false,
            (Move::Approve, Some(step)) => {
                (step.review, step.approved, step.switch) = (false, true, None);
            }
            (Move::KeepPlanning, Some(step)) => step.review = false,
            (Move::Restart, Some(step)) => (step.switch, step.tool) = (None, false),
            (_, None) => {}
        }
        let approved = self.step.as_ref().is_some_and(|step| step.approved);
        if !self.pending().unwrap_or(self.planning && !approved) {
            self.returned.extend(self.inbox.extract_if(.., |m| m.planned).map(|m| m.text));
        }
        match &self.step {
            None => self.next_step(false),
            Some(Step { asking: false, tool: false, review: false, closed, .. }) => {
                let turn_goes_on = !closed;
                self.end_step();
                self.next_step(turn_goes_on);
            }
            // A request that a restart repeats takes in the messages that were waiting.
            Some(Step { asking: true, .. }) if matches!(next, Move::Restart) => {
                self.next_step(true)
            }
            Some(_) => {}
        }
        reply
    }
}

fn make(chat: &mut Chat, next: Move, text: &str) -> String {
    match next {
        Move::Enter => return chat.send("/plan"),
        Move::Leave => return chat.send("/plan off"),
        Move::Send(delivery, planned) => {
            let command = if planned { "/plan " } else { "" };
            return chat.send(Draft::new(format!("{command}{text}")).delivery(delivery));
        }
        Move::Answer => chat.say("done"),
        Move::Call { plan, tool } => {
            let read = Reply::call("read", serde_json::json!({ "for": text }));
            let plan = plan.then(|| present(&format!("# {text}")));
            chat.reply(together(plan.into_iter().chain(tool.then_some(read))));
        }
        Move::EndTool => chat.finish(chat.running()[0], "read"),
        Move::Approve => chat.decide(Decision::approve()),
        Move::KeepPlanning => chat.decide(Decision::keep_planning("more")),
        Move::Close => chat.decide(Decision::close()),
        Move::Cancel => chat.cancel(),
        Move::Restart => chat.restart(),
    }
    String::new()
}

fn random_move(random: &mut fastrand::Rng) -> Move {
    let deliveries =
        [Delivery::Steer, Delivery::Steer, Delivery::Queue, Delivery::Queue, Delivery::Interrupt];
    match random.u8(..48) {
        0..3 | 32..35 => Move::Enter,
        3..5 => Move::Leave,
        5..8 => Move::Send(random.choice(deliveries).unwrap(), random.bool()),
        8..10 => Move::Answer,
        10..16 | 35..44 => Move::Call { plan: true, tool: random.bool() },
        16..18 => Move::Call { plan: false, tool: true },
        18..21 => Move::EndTool,
        21..26 | 44.. => Move::Approve,
        26..28 => Move::KeepPlanning,
        28 => Move::Close,
        29 => Move::Cancel,
        30..32 => Move::Restart,
    }
}

#[test]
fn plan_mode_agrees_with_an_independent_model_of_it() {
    let mode = |planning| if planning { Mode::Plan } else { Mode::Default };
    let mut approvals = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut chat, mut model, mut moves) = (Chat::new(), Model::default(), Vec::new());
        while moves.len() < 40 {
            let next = random_move(&mut random);
            if !model.allows(next) {
                continue;
            }
            moves.push(next);
            approvals += usize::from(matches!(next, Move::Approve));
            let text = format!("task {}", moves.len());
            let (reply, expected) = (make(&mut chat, next, &text), model.make(next, &text));

            let status = match &model.step {
                None => Status::Idle,
                Some(step) if step.review => Status::Waiting,
                Some(_) => Status::Running,
            };
            let asking = model.allows(Move::Answer);
            let read = chat.texts().into_iter().filter(|text| text.starts_with("task "));
            let read: Vec<_> = read.map(str::to_owned).collect();
            assert_eq!(
                (&*reply, chat.modes(), chat.status(), chat.asking(chat.id).is_some()),
                (expected, (mode(model.planning), model.pending().map(mode)), status, asking),
                "seed {seed}: {moves:?}"
            );
            assert_eq!(
                (&read, &chat.returned(), chat.is_told_to_plan()),
                (&model.read, &model.returned, model.planning),
                "seed {seed}: {moves:?}"
            );
            assert_eq!(chat.notices(), model.notices, "seed {seed}: {moves:?}");
        }
    }
    assert!(approvals > 300, "only {approvals} approvals were reached");
}
