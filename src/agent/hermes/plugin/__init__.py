"""Holds every tool call of a kbmail run until the worker has judged it.

Hermes's own approvals miss most calls, so the plugin has its own line to the worker: one JSON
object each way over loopback. Without the variable that names that line, it does nothing.
"""

import json
import os
import socket
import sys
from typing import Any

VARIABLE = "KBMAIL_GATE"
PATIENCE_SECONDS = 120


class Gate:
    def __init__(self, line: str) -> None:
        port, self.secret = line.split(":")
        self.address = ("127.0.0.1", int(port))

    def tell(self, event: str, **fields: Any) -> Any:
        message = json.dumps({"secret": self.secret, "event": event, **fields})
        with socket.create_connection(self.address, PATIENCE_SECONDS) as connection:
            connection.sendall(f"{message}\n".encode())
            with connection.makefile("rb") as reply:
                return json.load(reply)

    def before_tool(
        self, tool_name: str, args: dict[str, Any], task_id: str = "", **_: Any
    ) -> dict[str, str] | None:
        # Hermes runs the tool if a hook raises.
        try:
            folder = current_folder(task_id)
            reply = self.tell("call", tool=tool_name, input=args, folder=folder)
            if reply is True:
                return None
        except Exception as error:
            reply = f"kbmail's gate could not judge this call: {error!r}"
        return {"action": "block", "message": f"Refused. {reply}"}

    def before_model(self, request: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Spares the model the tools that would be refused anyway."""
        tools = request.get("tools") or []
        names = [tool.get("function", tool).get("name", "") for tool in tools]
        offered = self.tell("offer", tools=names)
        kept = [tool for tool, name in zip(tools, names, strict=True) if name in offered]
        return {"request": {**request, "tools": kept} if kept else request}

    def after_model(
        self,
        usage: dict[str, int] | None = None,
        assistant_content_chars: int = 0,
        assistant_tool_call_count: int = 0,
        **_: Any,
    ) -> None:
        self.tell(
            "reply",
            tokens=(usage or {}).get("total_tokens", 0),
            speaks=assistant_content_chars > 0,
            calls=assistant_tool_call_count > 0,
        )

    def on_error(self, status_code: int | None = None, error: Any = None, **_: Any) -> None:
        self.tell("error", words=f"{status_code} {error}")

    def on_answer(self, assistant_response: str, **_: Any) -> None:
        self.tell("answer", text=assistant_response)

    def on_end(self, completed: bool = False, **_: Any) -> None:
        self.tell("end", completed=bool(completed))


def current_folder(task_id: str) -> str:
    """Where relative paths start, which a `cd` in the terminal changes for the file tools too."""
    from tools.file_tools import _resolve_base_dir

    return str(_resolve_base_dir(task_id or "default"))


def register(ctx: Any) -> None:
    # The commands that Hermes runs do not inherit it.
    line = os.environ.pop(VARIABLE, None)
    if line is None:
        return

    from hermes_cli.config import load_config

    model = load_config().get("model")
    if isinstance(model, dict) and "codex_app_server" in model.values():
        print("kbmail: no tool call passes a hook under codex_app_server", file=sys.stderr)
        return

    gate = Gate(line)
    ctx.register_hook("pre_tool_call", gate.before_tool)
    ctx.register_middleware("llm_request", gate.before_model)
    ctx.register_hook("post_api_request", gate.after_model)
    ctx.register_hook("api_request_error", gate.on_error)
    ctx.register_hook("post_llm_call", gate.on_answer)
    ctx.register_hook("on_session_end", gate.on_end)

    from hermes_cli.plugins import get_pre_tool_call_block_message

    # A call through Hermes's own dispatch shows that the hook is heard and its refusal holds.
    if get_pre_tool_call_block_message("kbmail_probe", {}):
        gate.tell("ready")
