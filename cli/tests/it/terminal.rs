//! `oda chat` through a pseudo-terminal.

use std::io::Write;
use std::sync::mpsc::Receiver;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use serde_json::json;

use crate::mock::{Answer, Mock, say};
use crate::user::{PATIENCE, User, assert_in_order, chunks};

const ROWS: u16 = 100;
const COLUMNS: u16 = 80;
const ASK_FOR_CURSOR: &[u8] = b"\x1b[6n";

struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    emulator: vt100::Parser,
    received: Vec<u8>,
    reports_cursor: bool,
    _open: Box<dyn MasterPty + Send>,
}

impl Terminal {
    fn start(user: &User, arguments: &[&str]) -> Self {
        let size = PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() };
        let (pty, plain) = (native_pty_system().openpty(size).unwrap(), user.command(arguments));
        let mut command = CommandBuilder::new(plain.get_program());
        command.args(plain.get_args());
        command.cwd(user.path("work"));
        command.env_clear();
        plain.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
        Self {
            child: pty.slave.spawn_command(command).unwrap(),
            keyboard: pty.master.take_writer().unwrap(),
            output: chunks(pty.master.try_clone_reader().unwrap()),
            emulator: vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0),
            received: Vec::new(),
            reports_cursor: true,
            _open: pty.master,
        }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn wait(&mut self, what: &str, is_there: impl Fn(&vt100::Screen) -> bool) -> &mut Self {
        while !is_there(self.emulator.screen()) {
            let Ok(bytes) = self.output.recv_timeout(PATIENCE) else {
                panic!("no {what:?} on this screen:\n{}", self.screen());
            };
            for byte in bytes {
                self.emulator.process(&[byte]);
                self.received.push(byte);
                if self.reports_cursor && self.received.ends_with(ASK_FOR_CURSOR) {
                    let (row, column) = self.emulator.screen().cursor_position();
                    self.press(&format!("\x1b[{};{}R", row + 1, column + 1));
                }
            }
        }
        self
    }

    #[track_caller]
    fn see(&mut self, text: &str) -> &mut Self {
        self.wait(text, |screen| screen.contents().contains(text))
    }

    /// Waits until the prompt, with what has been typed at it, is `line`.
    #[track_caller]
    fn at(&mut self, line: &str) -> &mut Self {
        self.wait(line, |screen| {
            let (row, column) = screen.cursor_position();
            !screen.hide_cursor() && screen.contents_between(row, 0, row, column).trim_end() == line
        })
    }

    fn screen(&self) -> String {
        self.emulator.screen().contents()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_plan_is_asked_for_sent_back_and_approved_from_the_menu() {
    let user = User::demo();
    let mut terminal = Terminal::start(&user, &["chat"]);
    terminal.at("default>").press("/pl").see("[off|message]").see("Enter or leave plan mode");
    terminal.press("\t").at("default> /plan").press("Tidy up\r").at("plan review>");
    terminal.press("\r").press("9\r").see("The choices are").at("plan review>");
    terminal.press("2\r").at("plan review> /keep").press("be brief\r");
    terminal.see("Follow your feedback: be brief").at("plan review>");
    terminal.press("1\r").see("I am carrying it out").at("default>");
    assert_in_order(
        &terminal.screen(),
        &[
            "Plan mode on.",
            "Plan review",
            "│ Plan: Tidy up",
            "Approve this plan and leave plan mode?",
            "Keep planning",
        ],
    );
    terminal.press("\x04").see("--resume");
    assert!(terminal.child.wait().unwrap().success());

    let mut again = Terminal::start(&user, &["chat", "--continue"]);
    again.see("I am carrying it out").at("default>").press("\x1b[A").at("default> /plan Tidy up");
}

#[test]
fn a_person_types_while_it_works_and_ctrl_c_hands_their_message_back() {
    let mock = Mock::start(|asked| match asked.mentions("Later") {
        true => say("Done \x1b]0;title\x07later."),
        false => Answer::Stall("Half a thought"),
    });
    let user = User::of(&mock);
    let mut terminal = Terminal::start(&user, &["chat"]);
    terminal.at("default>").press("Think\r").see("Half a thought").at("default>");
    terminal
        .press("/plan\r")
        .see("Entering plan mode (applies from the next step).")
        .at("default→plan>");
    terminal.press("/plan off\r").see("Plan mode entry cancelled.").at("default>");
    terminal.press("/queue Later\r").see("queued for after this turn").at("default>");
    terminal.press("\x03").see("The turn was cancelled.").at("default> Later");
    terminal.press("\r").see("Done \\u001b]0;title\\u0007later.");
    assert_eq!(terminal.screen().matches("Half a thought").count(), 1);
}

#[test]
fn a_line_that_was_begun_before_a_request_showed_does_not_answer_it() {
    let (release, released) = std::sync::mpsc::channel();
    let released = std::sync::Mutex::new(released);
    let mock = Mock::start(move |_| {
        let _ = released.lock().unwrap().recv();
        Answer::Call("write_file", json!({ "path": "new.txt", "content": "x" }))
    });
    let user = User::of(&mock);
    let mut terminal = Terminal::start(&user, &["chat"]);
    terminal.at("default>").press("Write\r").see("working").press("y").at("default> y");
    release.send(()).unwrap();
    terminal
        .at("default approval> y")
        .press("\r")
        .see("nothing was decided")
        .at("default approval>");
    assert!(!user.path("work/new.txt").exists());
    terminal.press("y\r").see("↳ write_file");
    assert!(user.path("work/new.txt").exists());
}

#[test]
fn a_task_that_waited_for_plan_mode_comes_back_to_the_prompt_after_kill_9() {
    let mock = Mock::start(|_| Answer::Stall("Hm"));
    let user = User::of(&mock);
    let mut terminal = Terminal::start(&user, &["chat"]);
    terminal.at("default>").press("Think\r").see("Hm").at("default>");
    terminal.press("/attach README.md\r").see("goes with your next").at("default>");
    terminal.press("/plan Repaint\r").see("read at the next step");
    let id = rustix::process::Pid::from_raw(terminal.child.process_id().unwrap() as i32).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::KILL).unwrap();
    terminal.child.wait().unwrap();

    let mut again = Terminal::start(&user, &["chat", "--continue"]);
    again
        .see("Returned unread: Repaint")
        .at("default> /plan Repaint")
        .press("\x15")
        .see("1 file attached");
    assert!(!mock.asked().iter().any(|asked| asked.mentions("Repaint")));
}

#[test]
fn a_terminal_that_never_reports_its_cursor_gets_a_plain_chat() {
    let mock = Mock::start(|asked| match asked.mentions("Again") {
        true => say("Whole."),
        false => Answer::Stall("Half"),
    });
    let user = User::of(&mock);
    let mut terminal = Terminal::start(&user, &["chat"]);
    terminal.reports_cursor = false;
    terminal.press("/plan\r").at("plan>").press("Think\r").see("Half");
    terminal.press("\x03").see("The turn was cancelled.").at("plan>");
    terminal.press("Again\r").see("Whole.").at("plan>").press("\x04").see("--resume");
    assert!(terminal.child.wait().unwrap().success());
}
