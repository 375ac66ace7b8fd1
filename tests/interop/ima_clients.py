"""One IMA client uploads a handoff, a real worker runs it, and another client reads the report.

kbmail and its emulator were written from the same description of the API. These two clients were
not, so they check shapes and signing from outside. Run this through scripts/interop.
"""

import subprocess
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from unittest import mock
from urllib.parse import urlsplit

import ima_sdk
import pyimaskill
import requests
from harness import PATIENCE_SECONDS, emulator, eventually, ima_variables, run_cases, running

API = "openapi/wiki/v1"
RESULT = "Counted 42 rows. 共 42 行。"


class Client:
    """What the two clients have in common. Subclasses give `entries`, `upload` and `post`."""

    def __init__(self, service):
        self.address = service["url"]
        self.base = service["base_id"]

    def reroute(self, url):
        """Gives an upload's address on the emulator, and the Host that its signature covers."""
        parts = urlsplit(url)
        return self.address + parts.path, parts.netloc

    def titles(self, folder):
        return {entry.title: entry.media_id for entry in self.entries(folder)}

    def folder(self, path):
        folder = None
        for name in path.split("/"):
            folder = self.titles(folder)[name]
        return folder

    def download(self, media_id):
        # ima-python-sdk has no method for this action, and pyimaskill's crashes.
        link = self.post(f"{API}/get_media_info", {"media_id": media_id})["url_info"]
        # The link must go out unchanged, and requests would rewrite its escapes.
        request = urllib.request.Request(link["url"], headers=link["headers"])
        with urllib.request.urlopen(request) as response:
            return response.read().decode()


class ImaSdk(Client):
    name = "ima-python-sdk"

    def __init__(self, service):
        super().__init__(service)
        client = ima_sdk.ImaClient(service["client_id"], service["api_key"], self.address)
        self.post = client.post
        self.knowledge = ima_sdk.KnowledgeBaseManager(client)

    def entries(self, folder):
        return self.knowledge.get_knowledge_list(self.base, folder_id=folder).knowledge_list

    def upload(self, file, folder):
        real_urlopen = urllib.request.urlopen

        def urlopen(request):
            if request.get_method() == "PUT":
                request.full_url, host = self.reroute(request.full_url)
                request.add_header("Host", host)
            return real_urlopen(request)

        with mock.patch("urllib.request.urlopen", urlopen):
            self.knowledge.upload_file(str(file), self.base, folder_id=folder)


class PyImaSkill(Client):
    name = "pyimaskill"

    def __init__(self, service):
        super().__init__(service)
        client = pyimaskill.ImaClient(
            service["client_id"], service["api_key"], base_url=self.address
        )
        self.post = client.request
        self.knowledge = client.knowledge

    def entries(self, folder):
        return self.knowledge.get_knowledge_list(self.base, folder_id=folder).knowledge_list

    def upload(self, file, folder):
        real_put = requests.put

        def put(url, data, headers):
            url, host = self.reroute(url)
            return real_put(url, data=data, headers={**headers, "Host": host})

        with mock.patch("requests.put", put):
            self.knowledge.upload_file(file, self.base, folder_id=folder)


@contextmanager
def worker(build, service, scratch):
    """Runs `hermes`, whose agent answers with RESULT and then the brief that it was given."""
    options = {
        "cwd": scratch,
        "stdin": subprocess.DEVNULL,
        "env": {
            "HOME": scratch,
            "PATH": build / "examples",
            **ima_variables(service),
        },
    }
    kbmail = build / "kbmail"
    log = scratch / "kbmail.log"
    with log.open("w") as output:
        options.update(stdout=output, stderr=output)
        try:
            for step in (
                ["init", "hermes", "--ima", service["base_name"]],
                ["trust", "--unsigned", "--yes"],
            ):
                subprocess.run([kbmail, *step], check=True, timeout=PATIENCE_SECONDS, **options)
            agent = f"scripted-agent count '{scratch / 'runs'}' say '{RESULT}' echo"
            with running([kbmail, "run", "--exec", agent], **options):
                # A handoff uploaded sooner would be found by the start-up scan, not by a probe.
                eventually("the worker to start", lambda: "is taking tasks" in log.read_text())
                yield
        except Exception as error:
            error.add_note(f"kbmail's output:\n{log.read_text()}")
            raise


def round_trip(writer_type, reader_type, build, scratch):
    now = datetime.now(UTC)
    task = f"{now:%Y%m%d}-W7"
    goal = "Count the rows of the sales sheet / 统计销售表的行数"
    handoff = scratch / f"{task}-01-workbuddy-pending.md"
    handoff.write_text(
        f"---\ntask_id: {task}\nround: 1\nstatus: pending\n"
        f"created_at: {now.isoformat(timespec='seconds')}\nfrom: workbuddy\nto: hermes\n---\n"
        f"# {goal}\n"
    )

    with emulator(build) as service, worker(build, service, scratch):
        writer, reader = writer_type(service), reader_type(service)
        writer.upload(handoff, writer.folder("shared/handoffs"))
        reports, name = reader.folder("shared/reports"), f"{task}-01-hermes-done.md"
        report = reader.download(eventually(name, lambda: reader.titles(reports).get(name)))

    _, header, body = report.split("---\n", 2)
    fields = dict(line.split(": ", 1) for line in header.splitlines())
    expected = {"task_id": task, "status": "done", "from": "hermes", "to": "workbuddy"}
    assert {key: fields[key].strip('"') for key in expected} == expected, report
    assert RESULT in body and goal in body, report
    runs = (scratch / "runs").read_text().split()
    assert runs == [task], runs


if __name__ == "__main__":
    run_cases(
        {
            f"{writer.name} uploads a handoff, {reader.name} reads the report": partial(
                round_trip, writer, reader
            )
            for writer, reader in ((ImaSdk, PyImaSkill), (PyImaSkill, ImaSdk))
        }
    )
