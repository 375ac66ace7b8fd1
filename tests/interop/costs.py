"""What one small task costs the built-in agent, Hermes and CodeBuddy, on one scripted model.

It prints a Markdown table of o200k tokens. It is a case of the `agents` suite.
"""

import json
import subprocess
import time

from machines import CodeBuddy, Hermes, world
from scripted_model import Call

NOTE = "The build passed on Tuesday."


class Builtin:
    kind = "builtin"

    def chat(self, prompt):
        return ["kbmail", "ask", prompt]

    def read(self, path):
        return Call("read", {"path": str(path)})


class Timed(list):
    """Requests, with the time at which the first arrived."""

    def append(self, request):
        if not self:
            self.first = time.monotonic()
        super().append(request)


def tokens(build, requests):
    parts = [request[key] for request in requests for key in ("messages", "tools")]
    lines = "\n".join(json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in parts)
    counts = subprocess.check_output([build / "examples/count-tokens"], input=lines, text=True)
    return sum(map(int, counts.split()))


def summarise(here, machine, agent, way):
    """Gives the model's requests, and the seconds until the first."""
    prompt = f"Summarise note.txt ({agent.kind}, {way})"
    script = here.model.script(prompt, agent.read(machine.project / "note.txt"), "It passed.")
    script.requests = Timed()
    if way == "by mail":
        task = machine.send("--to", machine.name, "--workspace", "project", prompt)
        started = time.monotonic()
        machine.work()
        answer = machine.expect(task, "done")
    else:
        started = time.monotonic()
        answer = machine.run(*agent.chat(prompt))
    assert "It passed." in answer and NOTE in script.said("tool")[0]
    return script.requests, script.requests.first - started


def one_file(build, scratch):
    rows = [
        "| Agent | Started | Requests | Input tokens | First request |",
        "|---|---|--:|--:|--:|",
    ]
    with world(build, scratch) as here:
        for agent in Builtin(), Hermes(), CodeBuddy():
            (machine,) = here.machines(agent.kind)
            (machine.project / "note.txt").write_text(f"{NOTE}\n")
            if isinstance(agent, Builtin):
                machine.run("kbmail", "setup", "builtin", "--base-url", here.model.url, "--model=m")
                machine.configure(f'project = "{machine.project}"', "[workspaces]")
            else:
                machine.employ(agent)
            for way in "by mail", "in a terminal":
                requests, delay = summarise(here, machine, agent, way)
                cost = tokens(build, requests)
                assert cost <= 1500 or not isinstance(agent, Builtin), cost
                rows.append(
                    f"| {agent.kind} | {way} | {len(requests)} | {cost:,} | {delay * 1e3:,.0f} ms |"
                )
    print("\n".join(rows))
