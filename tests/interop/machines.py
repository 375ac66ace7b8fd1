"""Machines that share a mailbox, each with a scratch home, a real agent and the scripted model."""

import json
import os
import subprocess
from contextlib import contextmanager

from harness import PATIENCE_SECONDS, ima_variables
from scripted_model import Call, Model

# Nothing listens here, so that a machine without the emulator cannot look for the real IMA.
NO_IMA = {"IMA_BASE_URL": "http://127.0.0.1:9", "IMA_COS_URL": "http://127.0.0.1:9"}


class Hermes:
    kind = "hermes"
    folder = ".hermes"
    config = "config.yaml"
    reading_tools = {"read_file", "search_files"}

    def settings(self, model):
        return {
            "model": {
                "provider": "custom",
                "default": "mock",
                "base_url": model.url,
                "api_key": "dummy",
                "context_length": 128000,
            },
            "model_catalog": {"enabled": False},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "auxiliary": {"title_generation": {"enabled": False}},
        }

    def chat(self, prompt):
        return ["hermes", "chat", "-Q", "-q", prompt]

    def read(self, path):
        return Call("read_file", {"path": str(path)})

    def write(self, path, text):
        return Call("write_file", {"path": str(path), "content": text})

    def shell(self, command):
        return Call("terminal", {"command": command})


class CodeBuddy:
    kind = "codebuddy"
    folder = ".codebuddy"
    config = "models.json"
    reading_tools = {"Read", "Glob", "Grep"}

    def settings(self, model):
        entry = {
            "id": "mock",
            "name": "mock",
            "vendor": "local",
            "apiKey": "dummy",
            "url": f"{model.url}/chat/completions",
            "supportsToolCall": True,
            "maxInputTokens": 128000,
            "maxOutputTokens": 4096,
        }
        return {"models": [entry], "availableModels": ["mock"]}

    def chat(self, prompt):
        return ["codebuddy", "-p", prompt, "--allowedTools", "mcp__kbmail"]

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    def write(self, path, text):
        return Call("Write", {"file_path": str(path), "content": text})

    def shell(self, command):
        return Call("Bash", {"command": command, "description": os.urandom(4).hex()})


class WorkBuddy(CodeBuddy):
    """The build of CodeBuddy that WorkBuddy bundles, which the npm package holds too."""

    kind = "workbuddy"
    folder = ".workbuddy"


def mail(tool, **arguments):
    return Call(f"mcp__kbmail__{tool}", arguments)


class Machine:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.user = world.scratch / name
        self.home = self.user / "kbmail"
        self.project = self.user / "project"
        self.project.mkdir(parents=True)
        self.variables = {
            **world.variables,
            "HOME": str(self.user),
            "KBMAIL_HOME": str(self.home),
        }
        self.run("kbmail", "init", name, *world.location)

    def run(self, *command):
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        self.world.diary.append(f"{self.name}$ {' '.join(command)}\n{done.stdout}{done.stderr}")
        assert done.returncode == 0, f"{command} ended with {done.returncode}"
        return done.stdout

    def kbmail(self, *arguments):
        return json.loads(self.run("kbmail", "--json", *arguments))

    def configure(self, text, below=None):
        """Adds to config.toml, at the top or below a table's heading."""
        path = self.home / "config.toml"
        config = path.read_text()
        if below is None:
            path.write_text(f"{text}\n{config}")
        elif f"{below}\n" in config:
            path.write_text(config.replace(f"{below}\n", f"{below}\n{text}\n"))
        else:
            path.write_text(f"{config}\n{below}\n{text}\n")

    def install(self, agent):
        """Gives the agent its model, as its owner would have."""
        self.agent = agent
        folder = self.user / agent.folder
        folder.mkdir()
        (folder / agent.config).write_text(json.dumps(agent.settings(self.world.model)))
        if isinstance(agent, CodeBuddy):
            (folder / "settings.json").write_text(json.dumps({"model": "mock"}))

    def employ(self, agent, runner=""):
        """Has the agent take mail. `runner` is further lines for its table."""
        self.install(agent)
        self.configure(f'kind = "{agent.kind}"\n{runner}', "[runners.agent]")
        self.configure('runner = "agent"\nattempts = 1', "[worker]")
        self.configure(f'project = "{self.project}"', "[workspaces]")
        self.work()

    def work(self):
        """A new worker, which does all that is due and ends."""
        self.run("kbmail", "run", "--once")

    def chat(self, prompt):
        return self.run(*self.agent.chat(prompt))

    def send(self, *arguments):
        return self.kbmail("send", *arguments)["task"]

    def expect(self, task, status):
        """The text of the task's last message."""
        shown = self.kbmail("show", task)
        assert shown["status"] == status, f"{task} is {shown['status']}, not {status}"
        return shown["files"][-1]["body"]


class World:
    def __init__(self, build, scratch, ima):
        self.scratch, self.model, self.diary = scratch, Model(), []
        agents = build.parent / "interop"
        programs = [build, agents / "agents/bin", agents / "codebuddy/node_modules/.bin"]
        self.variables = {
            **(ima_variables(ima) if ima else NO_IMA),
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "LC_ALL": "C.UTF-8",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CODEBUDDY_SKIP_BUILTIN_MARKETPLACE": "1",
            "CODEBUDDY_DEFER_TOOL_LOADING": "0",
        }
        self.location = ["--ima", ima["base_name"]] if ima else ["--dir", str(scratch / "store")]

    def machines(self, *names):
        """They trust each other, and the first may approve for the rest."""
        machines = [Machine(self, name) for name in names]
        for machine in machines:
            for other in set(names) - {machine.name}:
                machine.run("kbmail", "trust", other, "--yes")
        for machine in machines[1:]:
            machine.configure(f'approvers = ["{names[0]}"]')
        return machines


@contextmanager
def world(build, scratch, ima=None):
    made = World(build, scratch, ima)
    try:
        yield made
    except Exception as error:
        error.add_note("\n".join(made.diary[-4:]))
        for log in sorted(scratch.glob("*/kbmail/logs/*"), key=os.path.getmtime)[-1:]:
            lines = log.read_text(errors="replace").splitlines()[-25:]
            error.add_note("\n".join([f"The end of {log.name}:", *(line[:300] for line in lines)]))
        raise
    finally:
        made.model.shutdown()
        made.model.server_close()
