//! A process with all that it starts. Dropping the tree ends them, and so does the worker's death.

use std::io;
use std::process::ExitStatus;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

pub use platform::Tree;

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

fn pipes(
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
) -> io::Result<Pipes> {
    let all =
        stdin.zip(stdout).zip(stderr).map(|((stdin, stdout), stderr)| (stdin, stdout, stderr));
    all.ok_or_else(|| io::Error::other("its pipes were not set up"))
}

#[cfg(unix)]
mod platform {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    use tokio::process::Child;

    use super::*;

    /// Has a value for each run. Agents give their shell commands a session of their own, and
    /// where there is a `/proc`, those are found by the mark that they inherited.
    const MARK: &str = "KBMAIL_RUN";

    /// Does what dropping the tree would, once its stdin closes, as it does if we are killed.
    const GUARD: &str = r#"
        trap '' HUP INT TERM
        read line
        for pass in 1 2; do
            for found in $(grep -lszxF "$1" /proc/[0-9]*/environ); do
                found=${found#/proc/}
                kill -s KILL "${found%/*}"
            done
        done
        kill -s KILL 0"#;

    pub struct Tree {
        child: Child,
        /// Leads the process group.
        guard: Child,
        mark: String,
    }

    impl Tree {
        pub fn spawn(mut command: Command) -> io::Result<(Self, Pipes)> {
            let run = hex::encode(crate::home::random::<12>().map_err(io::Error::other)?);
            let mark = format!("{MARK}={run}");
            let mut guard = Command::new("/bin/sh");
            guard
                .args(["-c", GUARD, "guard", &mark])
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .process_group(0);
            let guard =
                guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let group = guard.id().ok_or_else(|| io::Error::other("/bin/sh ended at once"))?;
            let mut child =
                command.env(MARK, run).process_group(group as i32).kill_on_drop(true).spawn()?;
            let pipes = pipes(child.stdin.take(), child.stdout.take(), child.stderr.take())?;
            Ok((Self { child, guard, mark }, pipes))
        }

        pub async fn wait(&mut self) -> io::Result<ExitStatus> {
            self.child.wait().await
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            // The guard has not been reaped, so its id cannot have passed to another process.
            if let Some(group) = self.guard.id().and_then(|id| Pid::from_raw(id as i32)) {
                _ = kill_process_group(group, Signal::KILL);
            }
            // A stray may start another while we look.
            _ = (0..4).all(|_| end_strays(self.mark.as_bytes()));
        }
    }

    /// Says whether there were any.
    fn end_strays(mark: &[u8]) -> bool {
        let mut found = false;
        for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) =
                process.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            else {
                continue;
            };
            let environment = std::fs::read(process.path().join("environ")).unwrap_or_default();
            if environment.split(|&byte| byte == 0).any(|entry| entry == mark) {
                found |= kill_process(pid, Signal::KILL).is_ok();
            }
        }
        found
    }
}

#[cfg(windows)]
mod platform {
    use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};

    use super::*;

    const CREATE_NO_WINDOW: u32 = 0x0800_0000;

    /// A job object, which Windows ends when its last handle closes.
    pub struct Tree(Box<dyn ChildWrapper>);

    impl Tree {
        pub fn spawn(command: Command) -> io::Result<(Self, Pipes)> {
            let mut command = CommandWrap::from(command);
            let mut child = command
                .wrap(CreationFlags(CREATE_NO_WINDOW))
                .wrap(KillOnDrop)
                .wrap(JobObject)
                .spawn()?;
            let pipes = pipes(child.stdin().take(), child.stdout().take(), child.stderr().take())?;
            Ok((Self(child), pipes))
        }

        /// Waits for the program itself. The job's own wait would last until its children end.
        pub async fn wait(&mut self) -> io::Result<ExitStatus> {
            self.0.inner_mut().wait().await
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            _ = self.0.start_kill();
        }
    }
}
