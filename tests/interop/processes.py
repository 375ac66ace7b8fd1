"""Real workers that are killed, stopped, starved of disk, and cut off from their share.

Run this through scripts/interop. It mounts file systems, so it moves into a mount namespace of its
own, where they vanish with it.
"""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

PATIENCE_SECONDS = 300
SEED = 5
TASKS = 1000
KILLS = 200


def eventually(what, holds, pause=0.05):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(pause)


class Agent:
    def __init__(self, world, name, home=None, store=None):
        self.world, self.name = world, name
        self.home = home or world.scratch / name
        self.log = world.scratch / f"{name}.log"
        self.worker = None
        self.json("init", name, "--dir", store or world.store)

    def command(self, *args):
        return [self.world.programs / "kbmail", "--home", self.home, *args]

    def run(self, *args):
        return subprocess.run(self.command("--json", *args), capture_output=True, text=True)

    def json(self, *args):
        result = self.run(*args)
        assert result.returncode == 0, f"{self.name} ran {args}: {result.stderr}"
        return json.loads(result.stdout)

    def send(self, *args):
        return self.json("send", *args)["task"]

    def report(self, task):
        return self.json("wait", task, "--timeout", str(PATIENCE_SECONDS))

    def configure(self, text):
        with (self.home / "config.toml").open("a") as config:
            config.write(text)

    def start(self, *steps):
        """Starts a worker with the scripted agent, which notes each run and then does `steps`."""
        agent = [self.world.programs / "examples/scripted-agent", "count", self.world.counter]
        command = self.command("run", "--exec", shlex.join(map(str, [*agent, *steps])))
        with self.log.open("a") as log:
            self.worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)

    def kill(self):
        if self.worker:
            self.worker.kill()
            self.worker.wait()

    def await_log(self, words):
        def has_said():
            assert self.worker.poll() is None, f"{self.name}'s worker ended"
            return words in self.log.read_text()

        eventually(f"{self.name} says `{words}`", has_said)


class World(ExitStack):
    def __init__(self, programs):
        super().__init__()
        self.programs = programs
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.store = self.scratch / "store"
        self.counter = self.scratch / "runs"
        self.gate = self.scratch / "gate"
        self.agents = []

    def __exit__(self, failure, *details):
        for agent in self.agents:
            agent.kill()
            if failure and agent.log.exists():
                print(f"--- {agent.name}", *agent.log.read_text().splitlines()[-20:], sep="\n")
        return super().__exit__(failure, *details)

    def join(self, name, **places):
        agent = Agent(self, name, **places)
        for other in self.agents:
            agent.json("trust", other.name, "--yes")
            other.json("trust", name, "--yes")
        self.agents.append(agent)
        return agent

    def mount(self, path, *what):
        path.mkdir(exist_ok=True)
        subprocess.run(["mount", *what, path], check=True)
        self.callback(subprocess.run, ["umount", "--quiet", "--lazy", path], check=False)
        return path

    def small_disk(self, path):
        return self.mount(path, "-t", "tmpfs", "-o", "size=8m", "tmpfs")

    def runs(self):
        return self.counter.read_text().split() if self.counter.exists() else []

    def names(self, folder):
        return sorted(path.name for path in (self.store / "shared" / folder).glob("*.md"))


def fill(disk):
    """Leaves no room on the disk, and gives the file that takes it."""
    filler = disk / "filler"
    with suppress(OSError), filler.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    return filler


def killed_workers(world):
    """Two workers share the tasks, and one of them is killed after every few runs."""
    rng = random.Random(SEED)
    daji, *workers = (world.join(name) for name in ("daji", "hermes", "zed"))
    for worker in workers:
        worker.configure(f"\n[worker]\nattempts = {KILLS}\nruns_per_day = {10 * TASKS}\n")
        worker.start("say", "done")
    tasks, in_a_run = [], 0
    for _ in range(KILLS):
        victim, started = rng.choice(workers), len(world.runs())
        tasks += [daji.send("--to", victim.name, "Go.") for _ in range(TASKS // KILLS)]
        # Most kills wait for the worker to be at work. The others may catch it starting up.
        if rng.random() < 0.8:
            eventually("a run starts", lambda since=started: len(world.runs()) > since, 0.001)
        time.sleep(rng.uniform(0, 0.02))
        assert victim.worker.poll() is None, f"{victim.name}'s worker ended by itself"
        victim.kill()
        in_a_run += len(world.names("reports")) < len(tasks)
        victim.start("say", "done")
    eventually("every task has a report", lambda: len(world.names("reports")) >= TASKS, 0.5)
    for agent in workers:
        agent.kill()
        agent.json("status")

    assert len(set(tasks)) == TASKS
    reported = Counter(name.rsplit("-", 3)[0] for name in world.names("reports"))
    assert reported == Counter(tasks), (reported - Counter(tasks), Counter(tasks) - reported)
    for agent in world.agents:
        status = agent.json("status")
        assert status["tasks"] == {"done": TASKS}, status["tasks"]
        assert status["problems"] == status["outbox"] == [], status
    runs = Counter(world.runs())
    rounds = {task["task"]: task["round"] for task in daji.json("list", "--limit", "0")}
    assert all(1 <= runs[task] <= rounds[task] for task in tasks), "a task ran again unannounced"
    assert max(rounds.values()) > 1, "no kill hit a run"
    return (
        f"{TASKS} tasks, {KILLS} kills ({in_a_run} with work open), "
        f"{sum(rounds.values()) - TASKS} new rounds, {runs.total() - TASKS} repeated runs"
    )


def stopped_past_the_lease(world):
    daji, hermes, zed = (world.join(name) for name in ("daji", "hermes", "zed"))
    config = zed.home / "config.toml"
    config.write_text(config.read_text().replace("[mailbox]", '[mailbox]\ndelay = "200ms"'))
    hermes.start("await", world.gate, "say", "late")
    task = daji.send("--to", "hermes", "--fallback", "zed", "--time-limit", "8", "Go.")
    eventually("the run starts", lambda: world.runs() and world.names("tasks"))
    hermes.worker.send_signal(signal.SIGSTOP)
    lease_ends = time.monotonic() + 8
    world.gate.touch()
    zed.start("say", "in time")
    assert daji.report(task)["body"] == "in time"

    time.sleep(max(0, lease_ends + 1 - time.monotonic()))
    hermes.worker.send_signal(signal.SIGCONT)
    late = f"{task}-01-hermes-done.md"
    eventually("the late report is out", lambda: late in world.names("reports"))
    for agent in world.agents:

        def reports(agent=agent):
            files = agent.json("show", task)["files"]
            return {file["body"]: file["standing"] for file in files if file["status"] == "done"}

        eventually("all agree", lambda: reports() == {"late": "late", "in time": "counts"})
    assert daji.report(task)["from"] == "zed"
    assert len(world.runs()) == 2


def full_store(world):
    world.small_disk(world.store)
    daji, hermes = world.join("daji"), world.join("hermes")
    hermes.start("await", world.gate, "say", "kept")
    first = daji.send("Before.")
    eventually("the run starts", lambda: world.runs() and world.names("tasks"))
    filler = fill(world.store)
    world.gate.touch()
    hermes.await_log("No space left")
    second = daji.json("send", "While it is full.")
    assert not second["published"]
    assert "No space left" in daji.run("status").stdout
    assert world.names("reports") == []

    filler.unlink()
    daji.json("status")
    assert [daji.report(task)["body"] for task in (first, second["task"])] == ["kept"] * 2
    assert world.runs() == [first, second["task"]]
    assert daji.json("status")["problems"] == []
    assert list(world.store.rglob("*.tmp")) == []


def full_home(world):
    disk = world.small_disk(world.scratch / "disk")
    daji, hermes = world.join("daji"), world.join("hermes", home=disk / "hermes")
    hermes.start("await", world.gate, "say", "kept")
    first = daji.send("Before.")
    eventually("the run starts", lambda: world.runs() and world.names("tasks"))
    filler = fill(disk)
    second = daji.send("While it is full.")
    world.gate.touch()
    hermes.await_log("keeping its report")
    hermes.await_log("free some space")
    refused = hermes.run("send", "No room for this.")
    assert refused.returncode == 1 and "free some space" in refused.stderr, refused

    filler.unlink()
    assert [daji.report(task)["body"] for task in (first, second)] == ["kept"] * 2
    assert world.runs() == [first, second]
    assert daji.json("status")["tasks"] == {"done": 2}


def vanishing_share(world):
    """hermes reaches the folder through a mount, which leaves a bare directory when it goes."""
    daji = world.join("daji")
    share = world.mount(world.scratch / "share", "--bind", world.store)
    hermes = world.join("hermes", store=share)
    hermes.start("await", world.gate, "say", "kept")
    first = daji.send("Before.")
    eventually("the run starts", lambda: world.runs() and world.names("tasks"))
    subprocess.run(["umount", "--lazy", share], check=True)
    second = daji.send("While it is away.")
    world.gate.touch()
    hermes.await_log("stays in the outbox")
    third = hermes.json("send", "From the one who is cut off.")
    assert not third["published"]
    assert "mounted" in hermes.run("inbox").stderr
    assert list(share.iterdir()) == []

    world.mount(share, "--bind", world.store)
    assert [daji.report(task)["body"] for task in (first, second)] == ["kept"] * 2
    assert world.runs() == [first, second]
    assert daji.json("show", third["task"])["status"] == "pending"


CHECKS = [full_store, full_home, vanishing_share, stopped_past_the_lease, killed_workers]


def main(programs, *wanted):
    if "OWN_MOUNTS" not in os.environ:
        command = ["unshare", "--mount", sys.executable, "-B", "-u", *sys.argv]
        os.execvpe(command[0], command, os.environ | {"OWN_MOUNTS": "1"})
    checks = {check.__name__: check for check in CHECKS}
    for name in wanted or checks:
        started = time.monotonic()
        with World(Path(programs)) as world:
            figures = checks[name](world)
        print(f"ok  {name} ({time.monotonic() - started:.0f} s)  {figures or ''}")


if __name__ == "__main__":
    main(*sys.argv[1:])
