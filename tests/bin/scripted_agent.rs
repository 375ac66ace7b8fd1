//! A stand-in for an agent that behaves alike on every system. Its arguments are steps, done in
//! order; `count FILE` notes each run, so that a test can tell how many there were.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, process, thread};

/// Nothing that a failed test leaves behind lives longer than this.
const LIFETIME: Duration = Duration::from_secs(120);

fn main() -> io::Result<()> {
    let mut steps = env::args().skip(1);
    let mut runs = 0;
    while let Some(step) = steps.next() {
        let mut argument = || steps.next().expect("the step lacks an argument");
        match &*step {
            "say" => println!("{}", argument()),
            "complain" => eprintln!("{}", argument()),
            "echo" => print!("{}", brief()?),
            "keep-brief" => fs::write(argument(), brief()?)?,
            "print" => io::stdout().write_all(&fs::read(argument())?)?,
            "env" => env::vars().for_each(|(name, value)| println!("{name}={value}")),
            "arguments" => steps.by_ref().for_each(|argument| println!("{argument}")),
            "exit" => process::exit(argument().parse().unwrap()),
            "count" => runs = append(Path::new(&argument()))?,
            "fail-first" if runs <= argument().parse().unwrap() => process::exit(3),
            "hang-first" if runs <= argument().parse().unwrap() => thread::sleep(LIFETIME),
            "fail-first" | "hang-first" => {}
            "hang" => thread::sleep(LIFETIME),
            "await" => {
                let path = PathBuf::from(argument());
                repeat_until(|| path.exists());
            }
            "flood" => while io::stdout().write_all(&[b'x'; 1 << 16]).is_ok() {},
            "flood-log" => (0..64).try_for_each(|_| io::stderr().write_all(&[b'x'; 1 << 16]))?,
            "return" => {
                let path = out().join(argument());
                fs::create_dir_all(path.parent().unwrap())?;
                fs::copy(argument(), path)?;
            }
            // Holds a lock on the file for as long as it lives, which shows whether it does.
            "live" => {
                let file = fs::File::create(argument())?;
                file.lock()?;
                (&file).write_all(b"alive")?;
                thread::sleep(LIFETIME);
            }
            "leave-child" | "leave-detached-child" => {
                let path = PathBuf::from(argument());
                let mut child = Command::new(env::current_exe()?);
                child.arg("live").arg(&path).stdin(Stdio::null());
                #[cfg(unix)]
                if step == "leave-detached-child" {
                    std::os::unix::process::CommandExt::process_group(&mut child, 0);
                }
                drop(child.spawn()?);
                repeat_until(|| fs::metadata(&path).is_ok_and(|file| file.len() > 0));
            }
            // Runs a program with two arguments, and goes on.
            "call" => {
                assert!(Command::new(argument()).args([argument(), argument()]).status()?.success())
            }
            // Runs the rest of the arguments as a command.
            "run" => {
                let status = Command::new(argument()).args(steps.by_ref()).status()?;
                process::exit(status.code().unwrap_or(1));
            }
            unknown => panic!("no such step: {unknown}"),
        }
    }
    Ok(())
}

fn brief() -> io::Result<String> {
    let mut brief = String::new();
    io::stdin().read_to_string(&mut brief).map(|_| brief)
}

fn out() -> PathBuf {
    env::var_os("KBMAIL_OUT").expect("the worker names the folder for returned files").into()
}

fn append(path: &Path) -> io::Result<usize> {
    let mut file = fs::OpenOptions::new().create(true).append(true).open(path)?;
    file.write_all(format!("{}\n", env::var("KBMAIL_TASK").unwrap_or_default()).as_bytes())?;
    Ok(fs::read_to_string(path)?.lines().count())
}

fn repeat_until(done: impl Fn() -> bool) {
    let started = Instant::now();
    while !done() && started.elapsed() < LIFETIME {
        thread::sleep(Duration::from_millis(10));
    }
}
