"""What the suites share: processes that end with their case, the emulator, and the main loop."""

import json
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

PATIENCE_SECONDS = 180


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()


@contextmanager
def emulator(build):
    """Gives its address and credentials, and under "calls" a function that counts an action's."""
    program = build / "examples/ima-emulator"
    with running([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def calls(action):
            print(action, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield {**json.loads(process.stdout.readline()), "calls": calls}


def ima_variables(service):
    return {
        "IMA_BASE_URL": service["url"],
        "IMA_COS_URL": service["url"],
        "IMA_CLIENT_ID": service["client_id"],
        "IMA_API_KEY": service["api_key"],
        "KBMAIL_IMA_PACE_MS": "0",
    }


def eventually(what, look):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.2)
    return found


def run_cases(cases):
    """Runs each `case(build, scratch)`, two at a time. Arguments after the build pick by name."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    # Some versions of ip print an empty object for each link that is down.
    if [link["ifname"] for link in links if link] != ["lo"]:
        sys.exit("error: these programs may run only with loopback alone; use scripts/interop")
    build, words = Path(sys.argv[1]).resolve(), sys.argv[2:]

    def passes(name):
        try:
            with tempfile.TemporaryDirectory(prefix="kbmail-interop-") as scratch:
                cases[name](build, Path(scratch))
        except Exception:
            print(f"{traceback.format_exc()}{name} ... FAILED")
            return False
        print(f"{name} ... ok")
        return True

    names = [name for name in cases if not words or any(word in name for word in words)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(passes, names))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    sys.exit(0 if results and all(results) else 1)
