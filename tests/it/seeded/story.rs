//! One seed: a team gets its tasks, a storm passes, and time goes on until all is quiet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, FixedOffset};
use fastrand::Rng;
use kbmail::board::Task;
use kbmail::protocol::TaskRef;
use parking_lot::Mutex;

use super::agent::{Agent, Stage};
use super::forger;
use super::machine::Machine;
use super::owners::{Whim, Wish};
use super::site::{DELAY, NAMES, Seat, Site, name};
use super::sync_tool::{Form, SyncTool};
use crate::simulation::{hour, minutes};

/// What a few hundred seeds have to include, or they test less than they claim.
pub const EVENTS: &[&str] = &[
    "archiving",
    "calm seed",
    "cancel",
    "conflict copy",
    "crash between file operations",
    "crash during a run",
    "death",
    "follow-up",
    "forgery",
    "late result",
    "lost claim",
    "lost index",
    "move by hand",
    "partition",
    "retry",
    "run after a dependency",
    "sleep",
    "takeover",
    "team of 2",
    "team of 10",
    "truncated file",
];

/// A story that is still going after this long never ends.
const LONGEST: Duration = minutes(180);
/// While nothing happens, time passes in growing strides. Two have to be too short for sleep.
const LONGEST_STRIDE: Duration = minutes(2);

pub struct Member {
    seat: Seat,
    /// What its clock showed when the story began.
    origin: DateTime<FixedOffset>,
    /// `None` while it is down.
    pub machine: Option<Machine>,
    /// When it is back after a crash, or wakes from sleep.
    back_at: Duration,
    /// When it last had something to do.
    stirred_at: Duration,
    last_turn: Duration,
}

impl Member {
    /// An idle worker mostly rescans an unchanged folder, so it can do with fewer turns.
    fn needs_turn(&self, now: Duration) -> Result<bool> {
        let rested = now - self.last_turn;
        let tasks = || self.machine.as_ref().unwrap().look(|mailbox| mailbox.list(None, None));
        Ok(rested >= LONGEST_STRIDE
            || (rested >= DELAY * 2 && tasks()?.iter().any(|task| task.open)))
    }
}

pub struct Story {
    rng: Rng,
    now: Duration,
    /// Zero for a story with no faults.
    pub storm_ends: Duration,
    pub members: Vec<Member>,
    /// The member that crashed and never came back.
    pub dead: Option<usize>,
    pub sync: SyncTool,
    pub wishes: Vec<Wish>,
    pub stage: Arc<Mutex<Stage>>,
    diary: Vec<(Duration, &'static str, String)>,
}

impl Story {
    pub fn new(seed: u64, site: &mut Site) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Small teams are the usual ones, and have the same races for less time.
        let team = if rng.u8(..8) == 0 { rng.usize(5..=10) } else { rng.usize(2..=4) };
        let tasks = [2, 2, 3, 4][rng.usize(..4)];
        let wishes = (0..tasks).map(|at| Wish::draw(at, team, &mut rng)).collect();
        let is_calm = rng.u8(..5) == 0;
        let mut story = Self::of(site.seat(team), wishes, rng);
        let size = match team {
            2 => "team of 2",
            10 => "team of 10",
            _ => "team of 3 to 9",
        };
        story.note(size, format!("{:?}", story.wishes));
        if is_calm {
            story.note("calm seed", String::new());
        } else {
            story.storm_ends = DELAY * story.rng.u32(6..=20);
            story.sync.faults = [0.0, 0.1, 0.3][story.rng.usize(..3)];
        }
        story
    }

    /// With no storm. The first two members' clocks are 8 hours apart, and the rest in between.
    fn of(seats: Vec<Seat>, wishes: Vec<Wish>, mut rng: Rng) -> Self {
        let sync = SyncTool::new(&seats);
        let member = |(number, seat)| Member {
            seat,
            origin: hour([20.0, 28.0].get(number).copied().unwrap_or(20.0 + 8.0 * rng.f64())),
            machine: None,
            back_at: Duration::ZERO,
            stirred_at: Duration::ZERO,
            last_turn: Duration::ZERO,
        };
        Self {
            members: seats.into_iter().enumerate().map(member).collect(),
            rng,
            now: Duration::ZERO,
            storm_ends: Duration::ZERO,
            dead: None,
            sync,
            wishes,
            stage: Arc::default(),
            diary: Vec::new(),
        }
    }

    pub fn play(&mut self) -> Result<()> {
        loop {
            self.tick()?;
            let quiet_for = self.now - self.members.iter().map(|it| it.stirred_at).max().unwrap();
            let is_quiet = self.now >= self.storm_ends
                && !self.sync.is_busy(self.living())
                && self.living().all(|agent| self.members[agent].back_at <= self.now);
            if is_quiet && quiet_for >= self.time_to_notice() && self.is_over()? {
                return self.judge();
            }
            if self.now > LONGEST {
                bail!("it never settles: {}", self.loose_ends()?.join("; "));
            }
            self.now += match is_quiet && quiet_for > DELAY * 3 {
                true => quiet_for.min(LONGEST_STRIDE),
                false => DELAY,
            };
        }
    }

    /// How long a worker may take to notice a file, which is longer in the archive.
    fn time_to_notice(&self) -> Duration {
        if self.events().contains(&"archiving") { minutes(10) + LONGEST_STRIDE * 2 } else { DELAY }
    }

    fn tick(&mut self) -> Result<()> {
        self.weather();
        let mut order: Vec<_> = self.living().collect();
        self.rng.shuffle(&mut order);
        order.into_iter().try_for_each(|agent| self.turn(agent).context(NAMES[agent]))
    }

    pub fn living(&self) -> impl Iterator<Item = usize> + use<> {
        let dead = self.dead;
        (0..self.members.len()).filter(move |&agent| Some(agent) != dead)
    }

    fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }

    fn storm_brings(&mut self, chance: f64) -> bool {
        self.is_stormy() && self.rng.f64() < chance
    }

    /// The faults that are no one machine's.
    fn weather(&mut self) {
        let team = self.members.len();
        if !self.is_stormy() {
            self.sync.faults = 0.0;
        }
        let is_split = self.living().any(|agent| self.sync.sides[agent] != 0);
        if is_split && (!self.is_stormy() || self.storm_brings(0.05)) {
            self.sync.sides.fill(0);
            self.note("healing", String::new());
        } else if !is_split && self.storm_brings(0.08) {
            self.sync.sides.fill_with(|| self.rng.usize(..2));
            let one = self.rng.usize(..team);
            (self.sync.sides[one], self.sync.sides[(one + 1) % team]) = (0, 1);
            self.note("partition", format!("{:?}", self.sync.sides));
        }
        self.dead.inspect(|&dead| self.sync.sides[dead] = usize::MAX);
        if self.storm_brings(0.1) {
            let handoffs = self.sync.held_by(0).filter(|(path, bytes)| {
                (path.ends_with("-pending.md") || path.ends_with("-open.md"))
                    && !forger::is_forged(bytes)
            });
            let handoff = self.rng.choice(handoffs.map(Some).chain([None]).collect::<Vec<_>>());
            let (path, bytes) = forger::forge(handoff.flatten(), team, &mut self.rng);
            if self.sync.plant(path.clone(), bytes) {
                self.note("forgery", path);
            }
        }
    }

    fn turn(&mut self, agent: usize) -> Result<()> {
        let (now, who) = (self.now, NAMES[agent]);
        let arrivals = self.sync.deliver(agent, now);
        for (path, form) in &arrivals {
            let event = match form {
                Form::Whole => "arrival",
                Form::Truncated(_) => "truncated file",
                Form::Copy => "conflict copy",
            };
            self.note(event, format!("{who} gets {path}"));
        }
        if self.members[agent].back_at > now {
            return Ok(());
        }
        if !arrivals.is_empty() || self.members[agent].back_at == now {
            self.members[agent].stirred_at = now;
        }
        self.boot(agent)?;
        self.let_owner_act(agent)?;
        let is_running = self.stage.lock().is_busy(agent);
        if is_running {
            self.members[agent].stirred_at = now;
        }
        let member = &mut self.members[agent];
        let is_idle = member.stirred_at < now;
        if is_idle && !member.needs_turn(now)? {
            return Ok(());
        }
        member.last_turn = now;

        let runs = self.stage.lock().runs.len();
        if self.storm_brings(if is_running { 0.2 } else { 0.3 / self.members.len() as f64 }) {
            self.crash(agent)?;
        } else {
            self.work(agent)?;
            if self.storm_brings(0.05 / self.members.len() as f64) {
                self.members[agent].back_at = now + DELAY * self.rng.u32(4..=20);
                self.note("sleep", who.into());
            }
        }
        let stage = self.stage.clone();
        for (number, run) in stage.lock().runs.iter().enumerate().skip(runs) {
            self.note("run", format!("{who} starts run {number}, of {}: {:?}", run.task, run.act));
        }
        self.publish(agent);
        Ok(())
    }

    fn boot(&mut self, agent: usize) -> Result<()> {
        let Member { seat, origin, machine, stirred_at, .. } = &mut self.members[agent];
        if machine.is_none() {
            let runner = Agent { number: agent, seat: seat.clone(), stage: self.stage.clone() };
            *machine = Some(Machine::boot(seat, *origin + self.now, Arc::new(runner))?);
            *stirred_at = self.now;
        }
        Ok(())
    }

    fn work(&mut self, agent: usize) -> Result<()> {
        let member = &mut self.members[agent];
        member.machine.as_mut().unwrap().turn(member.origin + self.now)
    }

    fn publish(&mut self, agent: usize) {
        for path in self.sync.collect(agent, self.now, &mut self.rng) {
            self.members[agent].stirred_at = self.now;
            self.note("file", format!("{} writes {path}", NAMES[agent]));
        }
    }

    fn crash(&mut self, agent: usize) -> Result<()> {
        let (who, steps) = (NAMES[agent], self.rng.u32(..40));
        let was_running = self.stage.lock().is_busy(agent);
        let member = &mut self.members[agent];
        let is_midway =
            member.machine.take().unwrap().last_turn(member.origin + self.now, steps)?;
        member.back_at = self.now + DELAY * [1, 1, 2, 5, 14][self.rng.usize(..5)];
        let event = match (is_midway, was_running) {
            (_, true) => "crash during a run",
            (true, _) => "crash between file operations",
            _ => "crash at rest",
        };
        self.note(event, format!("{who}, after {steps} steps"));
        match self.rng.u8(..8) {
            // What it wrote last may never leave it.
            0 if self.dead.is_none() => {
                self.dead = Some(agent);
                self.note("death", who.into());
            }
            2 | 3 => {
                kbmail::mailbox::discard_index(&self.members[agent].seat.home);
                self.note("lost index", who.into());
            }
            4 => {
                self.members[agent].origin = hour(20.0 + 8.0 * self.rng.f64());
                self.note("clock reset", who.into());
            }
            _ => {}
        }
        Ok(())
    }

    /// The task as this member's machine has it, if a handoff of it counts there.
    pub fn task_on(&self, agent: usize, wish: &Wish) -> Result<Option<Task>> {
        let (Some(machine), Some(id)) = (&self.members[agent].machine, &wish.id) else {
            return Ok(None);
        };
        let task = machine.look(|mailbox| mailbox.task(&id.to_lowercase(), NAMES[wish.opener]))?;
        Ok(task.filter(|task| task.handoff().is_some()))
    }

    fn let_owner_act(&mut self, agent: usize) -> Result<()> {
        for number in 0..self.wishes.len() {
            let deeds = self.wishes[number].deeds.len();
            if self.wishes[number].opener == agent {
                self.pursue(number)?;
            }
            self.free_from_the_dead(number, agent)?;
            if let Some((deed, file)) = self.wishes[number].deeds.get(deeds) {
                self.members[agent].stirred_at = self.now;
                self.note(deed.event(), file.clone());
            }
        }
        Ok(())
    }

    fn pursue(&mut self, number: usize) -> Result<()> {
        let wish = &self.wishes[number];
        let opener = wish.opener;
        let whim = wish.whims.front().filter(|(at, _)| *at <= self.now).map(|&(_, whim)| whim);
        if whim == Some(Whim::Send) {
            return self.send(number);
        }
        let Some(task) = self.task_on(opener, wish)? else { return Ok(()) };
        let wish = &mut self.wishes[number];
        wish.whims.drain(..usize::from(whim.is_some()));
        let Some(whim) = whim.or(wish.duty(&task)) else { return Ok(()) };
        let machine = self.members[opener].machine.as_ref().unwrap();
        machine.command(async |mailbox| wish.act(whim, &task, mailbox).await)
    }

    /// Waits for the dependencies to reach the opener, and gives up on them after a while.
    fn send(&mut self, number: usize) -> Result<()> {
        let wish = &self.wishes[number];
        let (mut known, mut after) = (Vec::new(), Vec::new());
        for &earlier in &wish.after {
            if let Some(task) = self.task_on(wish.opener, &self.wishes[earlier])? {
                known.push(earlier);
                after.push(TaskRef { id: task.id, opener: Some(task.opener) });
            }
        }
        if known != wish.after && self.now < DELAY * 5 {
            return Ok(());
        }
        let wish = &mut self.wishes[number];
        wish.after = known;
        wish.whims.pop_front();
        let machine = self.members[wish.opener].machine.as_ref().unwrap();
        machine.command(async |mailbox| wish.send(mailbox, after).await)?;
        self.stage.lock().scripts.insert(wish.id.clone().unwrap(), wish.script.clone());
        Ok(())
    }

    /// After the storm, one owner moves what waits for the dead machine and has no fallback.
    fn free_from_the_dead(&mut self, number: usize, agent: usize) -> Result<()> {
        let is_hers = self.living().next() == Some(agent) && self.wishes[number].is_tied();
        let Some(dead) = self.dead.filter(|_| is_hers && !self.is_stormy()) else { return Ok(()) };
        let task = self.task_on(agent, &self.wishes[number])?;
        let Some(task) = task.filter(|task| task.assignee() == Some(&name(dead))) else {
            return Ok(());
        };
        let (wish, machine) = (&mut self.wishes[number], self.members[agent].machine.as_ref());
        machine
            .unwrap()
            .command(async |mailbox| wish.act(Whim::MoveTo(agent), &task, mailbox).await)
    }

    pub fn note(&mut self, event: &'static str, detail: String) {
        self.diary.push((self.now, event, detail));
    }

    pub fn events(&self) -> Vec<&'static str> {
        self.diary.iter().map(|&(_, event, _)| event).collect()
    }

    pub fn diary(&self) -> String {
        let line = |(time, event, detail): &(Duration, _, _)| {
            format!("{:>5} s  {event}: {detail}\n", time.as_secs())
        };
        self.diary.iter().map(line).collect()
    }
}
