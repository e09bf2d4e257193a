//! `oda chat` through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::mock::{Answer, Mock, say};
use crate::user::{PATIENCE, User, assert_in_order};

const ROWS: u16 = 100;
const COLUMNS: u16 = 80;
const ASK_FOR_CURSOR: &[u8] = b"\x1b[6n";

struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    /// The only handle on the terminal's master side. Reads of it do not block.
    master: Option<File>,
    emulator: vt100::Parser,
    received: Vec<u8>,
    reports_cursor: bool,
}

/// How a program is tied to its terminal.
#[derive(Clone, Copy, Debug)]
enum Setup {
    Usual,
    /// It is not the controlling terminal, so closing it sends no signal.
    NoSignal,
    IgnoredHangup,
    Dumb,
}

const SETUPS: [Setup; 4] = [Setup::Usual, Setup::NoSignal, Setup::IgnoredHangup, Setup::Dumb];

/// Tries until `attempt` gives something.
fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match attempt() {
            None => std::thread::sleep(Duration::from_millis(2)),
            done => return done,
        }
    }
    None
}

impl Terminal {
    fn start(user: &User, arguments: &[&str]) -> Self {
        Self::with(Setup::Usual, user, arguments)
    }

    fn with(setup: Setup, user: &User, arguments: &[&str]) -> Self {
        let size = PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() };
        let (pty, plain) = (native_pty_system().openpty(size).unwrap(), user.command(arguments));
        let mut command = CommandBuilder::new("/bin/sh");
        let first = match setup {
            Setup::IgnoredHangup => "trap '' HUP",
            Setup::Dumb => "export TERM=dumb",
            Setup::Usual | Setup::NoSignal => ":",
        };
        command.args(["-c", &format!(r#"{first}; exec "$0" "$@""#)]);
        command.set_controlling_tty(!matches!(setup, Setup::NoSignal));
        command.arg(plain.get_program());
        command.args(plain.get_args());
        command.cwd(user.path("work"));
        command.env_clear();
        plain.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
        #[expect(unsafe_code, reason = "the library's own writer types Ctrl-D when it is dropped")]
        // SAFETY: `pty` keeps the descriptor open until this function returns.
        let master = unsafe { BorrowedFd::borrow_raw(pty.master.as_raw_fd().unwrap()) };
        rustix::fs::fcntl_setfl(master, rustix::fs::OFlags::NONBLOCK).unwrap();
        Self {
            child: pty.slave.spawn_command(command).unwrap(),
            master: Some(master.try_clone_to_owned().unwrap().into()),
            emulator: vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0),
            received: Vec::new(),
            reports_cursor: true,
        }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn wait(&mut self, what: &str, is_there: impl Fn(&vt100::Screen) -> bool) -> &mut Self {
        while !is_there(self.emulator.screen()) {
            let mut bytes = [0; 4096];
            let Some(read @ 1..) = patiently(|| self.master.as_ref()?.read(&mut bytes).ok()) else {
                panic!("no {what:?} on this screen:\n{}", self.screen());
            };
            for &byte in &bytes[..read] {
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

    fn close(&mut self) -> &mut Self {
        self.master = None;
        self
    }

    fn signal(&mut self, signal: Signal) -> &mut Self {
        let id = Pid::from_raw(self.child.process_id().unwrap().cast_signed()).unwrap();
        kill_process(id, signal).unwrap();
        self
    }

    #[track_caller]
    fn exit_code(&mut self) -> u32 {
        patiently(|| self.child.try_wait().unwrap()).expect("it never ended").exit_code()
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
    terminal.signal(Signal::KILL).exit_code();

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

#[test]
fn a_chat_ends_when_its_terminal_closes_at_a_review_or_at_the_prompt() {
    for setup in SETUPS {
        let user = User::demo();
        let mut terminal = Terminal::with(setup, &user, &["chat"]);
        terminal.at("default>").press("/plan Tidy up\r").at("plan review>");
        assert_eq!(terminal.press("1").at("plan review> 1").close().exit_code(), 143, "{setup:?}");

        let mut again = Terminal::with(setup, &user, &["chat", "--continue"]);
        again.at("plan review>").press("1\r").see("I am carrying it out").at("default>");
        assert_eq!(again.press("/a\t").close().exit_code(), 143, "{setup:?}");
        user.run(&["chats", "delete", &user.newest()]).ok();
    }
}

#[test]
fn a_chat_ends_when_its_terminal_closes_instead_of_reporting_its_cursor() {
    for setup in [Setup::Usual, Setup::NoSignal] {
        let user = User::demo();
        let mut terminal = Terminal::with(setup, &user, &["chat"]);
        patiently(|| terminal.master.as_ref()?.read(&mut [0]).ok()).unwrap();
        assert_eq!(terminal.close().exit_code(), 143, "{setup:?}");
        assert_eq!(user.chats().len(), 0);
    }
}

/// A model that runs one command, which waits for the file `go`, and then says what it printed.
fn waits_in_a_command() -> Mock {
    let command = "echo run >>runs; until [ -e go ]; do sleep 0.05; done; echo went";
    Mock::start(move |asked| match asked.results() {
        0 => Answer::Call("shell", json!({ "command": command })),
        _ => say(format!("It said {}", asked.last())),
    })
}

/// Closes the terminal while that command runs, lets the command end, and gives the exit code.
fn close_in_the_command(terminal: &mut Terminal, user: &User) -> u32 {
    patiently(|| user.path("work/runs").exists().then_some(())).unwrap();
    terminal.close();
    user.write("work/go", "");
    terminal.exit_code()
}

#[test]
fn a_turn_whose_terminal_closes_keeps_its_commands_result_and_goes_on_later() {
    let mock = waits_in_a_command();
    for setup in SETUPS {
        let user = User::of(&mock);
        let mut terminal = Terminal::with(setup, &user, &["chat", "--access", "full"]);
        terminal.at("default>").press("Go\r").see("shell");
        assert_eq!(close_in_the_command(&mut terminal, &user), 143, "{setup:?}");
        let answer = user.run(&["run", "--continue", "--access", "full"]).ok();
        assert_in_order(&answer, &["It said", "went"]);
        assert_eq!(std::fs::read_to_string(user.path("work/runs")).unwrap(), "run\n");
    }
}

#[test]
fn a_run_whose_terminal_closes_ends_on_the_hangup_or_else_finishes_its_turn() {
    let mock = waits_in_a_command();
    for setup in [Setup::NoSignal, Setup::IgnoredHangup] {
        let user = User::of(&mock);
        let mut terminal = Terminal::with(setup, &user, &["run", "--access", "full", "Go"]);
        assert_eq!(close_in_the_command(&mut terminal, &user), 1, "{setup:?}");
        assert_in_order(&user.run(&["chats", "show", &user.newest()]).ok(), &["It said", "went"]);
    }
    let mock = Mock::start(|_| Answer::Stall("Hm"));
    let user = User::of(&mock);
    let mut terminal = Terminal::start(&user, &["run", "Go"]);
    patiently(|| mock.asked().pop()).unwrap();
    assert_eq!(terminal.close().exit_code(), 143);
}

#[test]
fn sigterm_ends_a_chat_at_its_prompt() {
    for setup in SETUPS {
        let user = User::demo();
        let mut terminal = Terminal::with(setup, &user, &["chat"]);
        terminal.at("default>").press("/plan\r").at("plan>").signal(Signal::TERM).see("--resume");
        assert_eq!(terminal.exit_code(), 143, "{setup:?}");
    }
}

#[test]
fn sigterm_ends_a_command_whose_output_nobody_reads() {
    let mock = Mock::start(|_| say("A line that fills the terminal.\n".repeat(5_000)));
    let cases =
        [(Setup::Usual, &["chat"][..]), (Setup::Dumb, &["chat"]), (Setup::Usual, &["run", "Go"])];
    for (setup, arguments) in cases {
        let user = User::of(&mock);
        let mut terminal = Terminal::with(setup, &user, arguments);
        if arguments == ["chat"] {
            terminal.at("default>").press("Go\r");
        }
        assert_eq!(terminal.see("A line").signal(Signal::TERM).exit_code(), 143, "{arguments:?}");
        user.run(&["chats", "delete", &user.newest()]).ok();
    }
}

#[test]
fn a_piped_chat_ends_when_its_output_is_closed() {
    let user = User::demo();
    let mut chat = user.command(&["chat"]).spawn().unwrap();
    drop(chat.stdout.take());
    writeln!(chat.stdin.as_ref().unwrap(), "/plan").unwrap();
    assert_eq!(patiently(|| chat.try_wait().unwrap()).unwrap().code(), Some(1));
}
