//! The line editor. It runs on a thread of its own, and prints the transcript above the prompt.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::{cursor, execute, terminal};
use oda::RequestId;
use parking_lot::Mutex;
use reedline::{
    ColumnarMenu, EditCommand, Emacs, ExternalOutput, Highlighter, HistoryItem, KeyCode,
    KeyModifiers, MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch, Reedline,
    ReedlineEvent, ReedlineMenu, RepaintSignal, Signal, StatusLine, StyledText,
    default_emacs_keybindings,
};
use tokio::sync::mpsc;

use super::completion::{self, Completion};
use super::console::{Console, Frame, Key};
use crate::show::{Paint, Tone, safe};
use crate::system::hangup;

const REFRESH: Duration = Duration::from_millis(30);
const MENU: &str = "completions";

#[derive(Default)]
struct State {
    /// Transcript that is not on the screen yet, and the frame that goes with it.
    unprinted: String,
    next: Frame,
    drawn: Frame,
    /// The request that was on the screen when the line was last empty.
    begun_at: Option<RequestId>,
    offered: Vec<String>,
    stopping: bool,
}

#[derive(Clone)]
struct Screen {
    state: Arc<Mutex<State>>,
    paint: Paint,
    repaint: RepaintSignal,
    /// Set for the prompt of a line that has been sent, which stays in the scrollback.
    is_past: bool,
}

pub(super) struct Editor {
    screen: Screen,
    interrupt: Arc<AtomicBool>,
    keys: mpsc::Receiver<io::Result<Key>>,
    unstarted: Option<(Reedline, mpsc::Sender<io::Result<Key>>)>,
}

impl Editor {
    pub(super) fn new(paint: Paint) -> Self {
        let (interrupt, mut editor) = (Arc::new(AtomicBool::new(false)), Reedline::create());
        let screen = Screen {
            state: Arc::default(),
            paint,
            repaint: editor.repaint_signal(),
            is_past: false,
        };
        let mut keys = default_emacs_keybindings();
        let complete = vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext];
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, ReedlineEvent::UntilFound(complete));
        keys.add_binding(
            KeyModifiers::ALT,
            KeyCode::Enter,
            ReedlineEvent::Edit(vec![EditCommand::InsertNewline]),
        );
        // The editor's own Ctrl-C would leave the frame behind in the scrollback.
        let in_place = ReedlineEvent::ExecuteHostCommand(String::new());
        keys.add_binding(KeyModifiers::CONTROL, KeyCode::Char('c'), in_place);
        let menu = ColumnarMenu::default().with_name(MENU).with_marker("");
        let editor = editor
            .use_bracketed_paste(true)
            .with_ansi_colors(paint.colour)
            .with_edit_mode(Box::new(Emacs::new(keys)))
            .with_completer(Box::new(Completion))
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
            .with_highlighter(Box::new(screen.clone()))
            .with_status_line(Box::new(screen.clone()))
            .with_transient_prompt(Box::new(Screen { is_past: true, ..screen.clone() }))
            .with_external_printer(screen.clone())
            .with_break_signal(interrupt.clone())
            .with_poll_interval(REFRESH);
        let (sender, keys) = mpsc::channel(64);
        Self { screen, interrupt, keys, unstarted: Some((editor, sender)) }
    }
}

impl Console for Editor {
    const EDITS: bool = true;

    fn start(&mut self, history: Vec<String>) {
        let Some((mut editor, keys)) = self.unstarted.take() else { return };
        for line in history {
            let _ = editor.history_mut().save(HistoryItem::from_command_line(line));
        }
        let screen = self.screen.clone();
        std::thread::spawn(move || {
            if let Err(error) = screen.read_lines(editor, &keys) {
                let _ = keys.blocking_send(Err(error));
            }
        });
    }

    async fn next(&mut self) -> Result<Key> {
        self.keys.recv().await.unwrap_or(Ok(Key::End)).context("The terminal cannot be used")
    }

    fn draw(&mut self, lines: String, frame: Frame) {
        let mut state = self.screen.state.lock();
        state.unprinted += &lines;
        state.next = frame;
    }

    fn offer(&mut self, text: &str) {
        if !text.is_empty() {
            self.screen.state.lock().offered.push(text.to_owned());
            self.interrupt.store(true, Relaxed);
        }
    }

    async fn stop(&mut self, lines: String) {
        self.screen.state.lock().stopping = true;
        self.interrupt.store(true, Relaxed);
        // The editor's thread never returns from reading a terminal that has closed.
        tokio::select! {
            () = async { while self.keys.recv().await.is_some() {} } => {}
            () = hangup::closed() => return,
        }
        let unprinted = std::mem::take(&mut self.screen.state.lock().unprinted);
        let _ = io::stdout().write_all((unprinted + &lines).as_bytes());
    }
}

impl Screen {
    fn read_lines(
        &self,
        mut editor: Reedline,
        keys: &mpsc::Sender<io::Result<Key>>,
    ) -> io::Result<()> {
        loop {
            let key = match editor.read_line(self)? {
                Signal::Success(line) => Key::Line(line, self.state.lock().begun_at),
                Signal::HostCommand(_) => {
                    let typed = editor.current_buffer_contents().to_owned();
                    editor.run_edit_commands(&[EditCommand::Clear]);
                    Key::Interrupt(typed)
                }
                Signal::CtrlD => return Ok(()),
                _ if self.state.lock().stopping => {
                    let clear = terminal::Clear(terminal::ClearType::FromCursorDown);
                    return execute!(io::stderr(), cursor::MoveToColumn(0), clear);
                }
                _ => {
                    for text in std::mem::take(&mut self.state.lock().offered) {
                        let joint =
                            if editor.current_buffer_contents().is_empty() { "" } else { "\n" };
                        let insert = EditCommand::InsertString(format!("{joint}{text}"));
                        editor
                            .run_edit_commands(&[EditCommand::MoveToEnd { select: false }, insert]);
                    }
                    continue;
                }
            };
            if keys.blocking_send(Ok(key)).is_err() {
                return Ok(());
            }
        }
    }
}

impl ExternalOutput for Screen {
    fn drain(&mut self) -> io::Result<Vec<String>> {
        let state = &mut *self.state.lock();
        if state.drawn != state.next {
            state.drawn = state.next.clone();
            self.repaint.request_repaint();
        }
        let lines = std::mem::take(&mut state.unprinted);
        // The editor counts rows to find its prompt again, and cannot count a tab.
        Ok(if lines.is_empty() { Vec::new() } else { vec![lines.replace('\t', "    ")] })
    }
}

impl Highlighter for Screen {
    fn highlight(&self, line: &str, _: usize) -> StyledText {
        if line.is_empty() {
            let mut state = self.state.lock();
            state.begun_at = state.drawn.request;
        }
        StyledText { buffer: vec![(Default::default(), line.to_owned())] }
    }
}

impl StatusLine for Screen {
    fn status(&mut self, line: &str, _: usize, _: u16, _: bool) -> String {
        let hints = completion::hints(line);
        let rows =
            if hints.is_empty() { vec![self.state.lock().drawn.status.clone()] } else { hints };
        self.paint.tone(Tone::Faint, &rows.join("\n"))
    }
}

impl Prompt for Screen {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        let state = self.state.lock();
        let rows = state.drawn.unfinished.iter().filter(|_| !self.is_past);
        let above: String = rows.map(|row| format!("{}\n", row.replace('\t', "    "))).collect();
        let tone = if state.drawn.prompt.contains("plan") { Tone::Notice } else { Tone::Good };
        (above + &self.paint.tone(tone, &state.drawn.prompt)).into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "… ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", safe::line(&search.term)).into()
    }

    fn get_prompt_color(&self) -> reedline::Color {
        reedline::Color::Default
    }
}
