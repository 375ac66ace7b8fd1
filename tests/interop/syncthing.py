"""A graph of tasks completes across two real Syncthing instances, with one offline for part of it.

Each agent has its own copy of the folder, and nothing but Syncthing joins the two. Run this through
scripts/interop.
"""

import json
import os
import shlex
import subprocess
import xml.etree.ElementTree as xml
from contextlib import ExitStack, contextmanager

from harness import PATIENCE_SECONDS, eventually, run_cases, running

PLAN = """
tasks:
  - {name: seed, to: hermes, text: 先准备数据}
  - {name: left, to: daji, after: seed, text: Wait for the gate}
  - {name: right, to: hermes, after: seed, text: Wait for the gate}
  - {name: spare, after: left, text: For whoever is there}
  - {name: join, to: daji, after: [left, right], text: Join the halves}
  - {name: last, to: hermes, after: [join, spare], text: Sum up, attach: figures.csv}
"""

# Its arguments are its name, the list of runs and the gate.
AGENT = """
brief=$(cat)
echo "$KBMAIL_TASK $1" >>"$2"
case $brief in *"for the gate") until [ -e "$3" ]; do sleep 0.1; done ;; esac
[ -d attachments ] && cp attachments/* "$KBMAIL_OUT"
echo "Did $KBMAIL_TASK, given:" $(echo "$brief" | sed -n 's/^> Did \\([^,]*\\),.*/\\1/p')
"""

LOOPBACK_ONLY = {
    "globalAnnounceEnabled": "false",
    "localAnnounceEnabled": "false",
    "relaysEnabled": "false",
    "natEnabled": "false",
    "stunKeepaliveStartS": "0",
    "urAccepted": "-1",
    "crashReportingEnabled": "false",
    "autoUpgradeIntervalH": "0",
    "reconnectionIntervalS": "5",
    "setLowPriority": "false",
}


class Side:
    def __init__(self, build, scratch, name, port):
        self.build, self.name, self.address = build, name, f"tcp://127.0.0.1:{port}"
        self.user = scratch / name
        self.folder = self.user / "Sync"
        (self.folder / ".stfolder").mkdir(parents=True)
        self.options = {
            "cwd": self.user,
            "stdin": subprocess.DEVNULL,
            "env": {
                "PATH": os.environ["PATH"],
                "HOME": self.user,
                "KBMAIL_HOME": self.user / "kbmail",
                "IMA_BASE_URL": "http://127.0.0.1:9",
                "IMA_COS_URL": "http://127.0.0.1:9",
            },
        }
        self.settings = self.user / "syncthing"
        self.run("syncthing", "generate", f"--home={self.settings}", "--no-default-folder")
        self.device = self.run("syncthing", f"--home={self.settings}", "--device-id").strip()

    def run(self, *command):
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **self.options
        )
        assert done.returncode == 0, f"{self.name} ran {command}: {done.stdout}{done.stderr}"
        return done.stdout

    def kbmail(self, *arguments):
        return json.loads(self.run(self.build / "kbmail", "--json", *arguments))

    def share_with(self, other):
        tree = xml.parse(self.settings / "config.xml")
        config = tree.getroot()
        config.find("gui").set("enabled", "false")
        for option, value in {**LOOPBACK_ONLY, "listenAddress": self.address}.items():
            config.find(f"options/{option}").text = value
        device = xml.SubElement(config, "device", id=other.device)
        xml.SubElement(device, "address").text = other.address
        folder = xml.SubElement(config, "folder", id="mail", path=str(self.folder))
        folder.attrib.update(fsWatcherEnabled="true", fsWatcherDelayS="1", rescanIntervalS="10")
        xml.SubElement(folder, "minDiskFree", unit="%").text = "0"
        for side in (self, other):
            xml.SubElement(folder, "device", id=side.device)
        tree.write(self.settings / "config.xml")

    @contextmanager
    def logged(self, log_name, *command):
        log = self.user / log_name
        with log.open("a") as out, running(command, stdout=out, stderr=out, **self.options):
            try:
                yield
            except Exception as error:
                error.add_note("\n".join([f"{log}:", *log.read_text().splitlines()[-15:]]))
                raise

    def syncthing(self):
        flags = [f"--home={self.settings}", "--no-browser", "--no-restart", "--no-upgrade"]
        return self.logged("syncthing.log", "syncthing", "serve", *flags)

    def worker(self, runs, gate):
        config = self.user / "kbmail/config.toml"
        assert 'delay = "20s"' in config.read_text(), "init did not notice Syncthing"
        # This Syncthing gathers changes for one second instead of the usual ten.
        config.write_text(config.read_text().replace('"20s"', '"3s"'))
        agent = shlex.join(["sh", "-c", AGENT, "agent", self.name, str(runs), str(gate)])
        return self.logged("worker.log", self.build / "kbmail", "run", "--exec", agent)

    def files(self):
        found = (path for path in self.folder.glob("shared/**/[!.]*") if path.is_file())
        return {path.relative_to(self.folder): path.read_bytes() for path in found}

    def has_cards(self, count):
        cards = list(self.folder.glob("shared/agents/[!.]*.md"))
        return len(cards) == count and (self.folder / "shared/kbmail.md").exists()

    def done(self):
        return {task["task"] for task in self.kbmail("list", "--status", "done")}


def graph_with_an_outage(build, scratch):
    sides = daji, hermes = (
        Side(build, scratch, "daji", 22001),
        Side(build, scratch, "hermes", 22002),
    )
    daji.share_with(hermes)
    hermes.share_with(daji)
    runs, gate = scratch / "runs", scratch / "gate"
    runs.touch()

    def ran():
        return [tuple(line.split()) for line in runs.read_text().splitlines()]

    with ExitStack() as always, ExitStack() as online:
        daji.kbmail("init", "daji", "--dir", daji.folder)
        always.enter_context(daji.syncthing())
        online.enter_context(hermes.syncthing())
        eventually("the mailbox to reach hermes", lambda: hermes.has_cards(1))
        hermes.kbmail("init", "hermes", "--dir", hermes.folder)
        eventually("hermes's card to reach daji", lambda: daji.has_cards(2))
        for side, other in (sides, sides[::-1]):
            side.kbmail("trust", other.name, "--yes")
            always.enter_context(side.worker(runs, gate))

        (daji.user / "plan.yaml").write_text(PLAN)
        (daji.user / "figures.csv").write_text("行,42\n")
        ids = {task["name"]: task["task"] for task in daji.kbmail("plan", "plan.yaml")}

        def named(*names):
            return {ids[name] for name in names}

        eventually("both halves to start", lambda: len(ran()) == 3)
        online.close()
        gate.touch()
        eventually("daji to work alone", lambda: daji.done() == named("seed", "left", "spare"))
        eventually("hermes to work alone", lambda: hermes.done() == named("seed", "right"))
        board = {task["task"]: task for task in daji.kbmail("board")["tasks"]}
        assert board[ids["join"]]["waits_for"] == [ids["right"]], board

        online.enter_context(hermes.syncthing())
        eventually("the graph", lambda: all(side.done() == named(*ids) for side in sides))
        eventually("the folders to match", lambda: daji.files() == hermes.files())
        assert [side.kbmail("status")["problems"] for side in sides] == [[], []]

    agents = dict.fromkeys(named("left", "spare", "join"), "daji")
    agents |= dict.fromkeys(named("seed", "right", "last"), "hermes")
    assert sorted(ran()) == sorted(agents.items()), ran()
    for name, given in {"join": ("left", "right"), "last": ("join", "spare")}.items():
        report = daji.kbmail("wait", ids[name])["body"]
        assert set(report.partition("given:")[2].split()) == named(*given), report
    daji.kbmail("show", ids["last"], "--save", "back")
    assert (daji.user / "back/figures.csv").read_text() == "行,42\n"


if __name__ == "__main__":
    run_cases({"a graph completes across Syncthing, through an outage": graph_with_an_outage})
