"""The official MCP client drives every tool of `kbmail mcp`, and every rarer operation."""

import asyncio
import re
import sys
from functools import partial

from harness import emulator, run_cases
from machines import world

from mcp import Client, StdioServerParameters

NO_MAIL = "No new mail."


class Chat:
    def __init__(self, client):
        self.client, self.used = client, set()

    async def call(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        text = result.content[0].text
        assert result.is_error == fails, f"{tool}: {text}"
        self.used.add(tool)
        return text

    async def rare(self, name, fails=False, **arguments):
        self.used.add(name)
        return await self.call("call_tool", fails, name=name, arguments=arguments)

    async def send(self, text, **arguments):
        return (await self.call("send", text=text, **arguments)).split()[1]


def connect(build, machine, mode):
    server = StdioServerParameters(
        command=str(build / "kbmail"), args=["mcp"], env=machine.variables, cwd=machine.project
    )
    return Client(server, mode=mode)


async def every_tool(build, daji, hermes, mode):
    async with connect(build, daji, mode) as ours, connect(build, hermes, mode) as theirs:
        chat, other = Chat(ours), Chat(theirs)
        (daji.project / "数据.csv").write_text("1,2")
        task = await chat.send("Add these.", attach=[str(daji.project / "数据.csv")], role="plan")
        assert (await chat.call("wait", task=task, seconds=1)).startswith("still running")
        assert "> Add these." in await other.call("inbox")
        await other.call("show", task=task, save=str(hermes.project))
        assert (hermes.project / "数据.csv").read_text() == "1,2"
        await other.call("reply", task=task, text="三")
        assert (await chat.call("wait", task=task)).endswith("done\n> 三")
        assert await chat.call("inbox") == NO_MAIL
        assert "> 三" in await chat.call("show", task=task)

        await chat.call("reply", task=task, text="Now subtract.")
        assert f"{task} pending" in await chat.rare("list", status="pending")
        assert task in await chat.rare("search", query="subtract")
        assert "Agent hermes" in await chat.rare("status")
        for name, status in [
            ("cancel", "cancelled"),
            ("retry", "pending"),
            ("cancel", "cancelled"),
        ]:
            await chat.rare(name, task=task)
            daji.expect(task, status)
        await chat.rare("archive", task=task)
        assert daji.kbmail("show", task)["archived"]
        assert "inside a run" in await chat.rare("note", fails=True, text="A step.")
        await plan_and_resume(chat)
        await remember_and_forget(chat, daji)

        offered = {tool.name for tool in (await ours.list_tools()).tools}
        offered |= set(re.findall(r"^(\w+)\(", await chat.call("search_tools"), re.MULTILINE))
        assert offered == chat.used, f"not driven: {offered ^ chat.used}"
        assert "no tool" in await chat.rare("approve", fails=True, task=task)


async def plan_and_resume(chat):
    plan = "tasks: [{name: a, text: Fetch it.}, {name: b, text: Chart it., after: [a]}]"
    first, second = re.findall(r"\d{8}-\w+", await chat.rare("plan", text=plan))
    board = await chat.rare("board")
    assert first in board and second in board, board
    resumed = await chat.rare("resume", task=second)
    assert "> Chart it." in resumed and f"waits for {first}" in resumed, resumed


async def remember_and_forget(chat, machine):
    added = await chat.rare("memory_add", text="The staging port is 5433.")
    entry = re.search(r"as (\w+)", added)[1]
    assert entry in await chat.rare("memory_list")
    assert "5433" in await chat.rare("memory_search", query="staging port")
    assert "by daji" in await chat.rare("memory_show", id=entry)
    await chat.rare("memory_forget", id=entry)
    assert "5433" not in await chat.rare("memory_search", query="staging port")
    file = machine.project / "MEMORY.md"
    file.write_text("- Releases go out on Thursdays.\n")
    assert "private layer: 1" in await chat.rare("memory_import", files=[str(file)])


def drive(mode, store, build, scratch):
    with emulator(build) as ima, world(build, scratch, ima if store == "IMA" else None) as made:
        asyncio.run(every_tool(build, *made.machines("daji", "hermes"), mode))


async def give_up_and_return(build, daji, hermes):
    async with connect(build, daji, "auto") as client:
        chat = Chat(client)
        task = await chat.send("Take your time.")
        # No time is given, and the client would wait longer than the server may.
        waited = await client.call_tool("wait", {"task": task}, read_timeout_seconds=60)
        assert waited.content[0].text.startswith("still running")
        waiting = asyncio.create_task(chat.call("wait", task=task))
        await chat.call("inbox")
        waiting.cancel()
    hermes.run("kbmail", "run", "--once", "--exec", f"{sys.executable} -c print(42)")
    for expected in [f"{task} round 1, hermes: done\n> 42", NO_MAIL]:
        async with connect(build, daji, "auto") as client:
            assert await Chat(client).call("inbox") == expected


def closed_chat(build, scratch):
    with world(build, scratch) as made:
        asyncio.run(give_up_and_return(build, *made.machines("daji", "hermes")))


CASES = {"a wait ends by itself, and the report goes once to a later chat": closed_chat}
for mode in "auto", "legacy":
    for store in "a directory", "IMA":
        CASES[f"every tool, on {store}, in {mode} mode"] = partial(drive, mode, store)

if __name__ == "__main__":
    run_cases(CASES)
