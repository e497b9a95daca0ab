//! A command in a pseudo-terminal of 80 columns, with an emulator that shows its screen.

use std::{
    fs::File,
    io::{Read, Write},
    process::ExitStatus,
    time::Duration,
};

use nix::{
    pty::{Winsize, openpty},
    sys::{
        signal::{Signal, kill},
        termios::{LocalFlags, tcgetattr},
    },
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    sync::watch,
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(90);
const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

pub(super) struct Terminal {
    child: Child,
    keyboard: File,
    emulator: watch::Receiver<vt100::Parser>,
}

impl Terminal {
    pub(super) fn start(command: &Command) -> Self {
        let pty =
            openpty(&Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let command = command.as_std();
        // In a session of its own, this is its controlling terminal, whatever the tests run in.
        let mut session = Command::new("setsid");
        session.arg("--ctty").arg(command.get_program()).args(command.get_args());
        session
            .current_dir(command.get_current_dir().unwrap())
            .env_clear()
            .env("TERM", "xterm")
            .env("NO_COLOR", "1");
        let device = || pty.slave.try_clone().unwrap();
        let child =
            session.stdin(device()).stdout(device()).stderr(device()).kill_on_drop(true).spawn().unwrap();

        let (shown, emulator) =
            watch::channel(vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0));
        let mut output = File::from(pty.master.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.send_modify(|emulator| emulator.process(&buffer[..length]));
            }
        });
        Self { child, keyboard: pty.master.into(), emulator }
    }

    pub(super) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen has all these texts. Runs of spaces count as one.
    pub(super) async fn shows(&mut self, texts: &[&str]) {
        let has_all = |screen: &vt100::Screen| {
            let words = screen.contents().split_whitespace().collect::<Vec<_>>().join(" ");
            texts.iter().all(|text| words.contains(text))
        };
        self.until(&format!("{texts:?}"), has_all).await;
    }

    async fn until(&mut self, what: &str, condition: impl Fn(&vt100::Screen) -> bool) {
        let waiting = self.emulator.wait_for(|emulator| condition(emulator.screen()));
        let is_met = timeout(PATIENCE, waiting).await.is_ok_and(|met| met.is_ok());
        assert!(is_met, "waited in vain for {what} on:\n{}", self.emulator.borrow().screen().contents());
    }

    pub(super) fn has_colour(&self) -> bool {
        let emulator = self.emulator.borrow();
        let mut cells = (0..ROWS).flat_map(|row| (0..COLUMNS).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            emulator.screen().cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), signal).unwrap();
    }

    /// Waits for the exit, and checks that the terminal is as it was.
    pub(super) async fn ends_restored(mut self) -> ExitStatus {
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
        self.until("the first screen, with its cursor", |screen| {
            !screen.alternate_screen() && !screen.hide_cursor()
        })
        .await;
        let modes = tcgetattr(&self.keyboard).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON), "{modes:?}");
        status
    }
}
