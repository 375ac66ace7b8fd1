"""A model on loopback that speaks OpenAI's chat API and says what it is told to."""

import json
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKENS = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


@dataclass
class Call:
    tool: str
    arguments: dict


@dataclass
class Status:
    """An HTTP error, which is given to every request from then on."""

    code: int


@dataclass
class Script:
    """Replies to give in order, each a text, a Call, a list of Calls or a Status."""

    replies: deque = field(default_factory=deque)
    requests: list = field(default_factory=list)

    def then(self, *replies):
        self.replies = deque(replies)
        return self

    def said(self, role):
        """What the latest request holds from this role."""
        messages = self.requests[-1]["messages"]
        return [text_of(message) for message in messages if message["role"] == role]

    def tools(self):
        return {tool["function"]["name"] for tool in self.requests[-1].get("tools", [])}


def text_of(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(self, cue, *replies):
        """Follows these replies in conversations in which the user has said `cue`."""
        self.scripts[cue] = Script().then(*replies)
        return self.scripts[cue]

    def reply(self, request):
        asked = [text_of(each) for each in request["messages"] if each["role"] == "user"]
        script = next((self.scripts[cue] for cue in list(self.scripts) if cue in str(asked)), None)
        # Agents also ask for titles and summaries, and offer no tools when they do.
        if script is None or not request.get("tools"):
            return "Unscripted."
        script.requests.append(request)
        if not script.replies:
            return "The script has ended."
        if isinstance(script.replies[0], Status):
            return script.replies[0]
        return script.replies.popleft()

    def handle_error(self, request, client_address):
        """An agent that is interrupted hangs up, and a request that fails shows in its case."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            return self.send_error(404)
        reply = self.server.reply(request)
        if isinstance(reply, Status):
            error = {"error": {"message": self.responses[reply.code][0], "type": "scripted"}}
            return self.respond(reply.code, "application/json", json.dumps(error))

        message, finish = message_of(reply)
        head = {"id": f"chat-{uuid.uuid4().hex}", "created": 0, "model": request["model"]}
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            whole = {**head, "object": "chat.completion", "choices": [choice], "usage": TOKENS}
            return self.respond(200, "application/json", json.dumps(whole))
        head["object"] = "chat.completion.chunk"
        last = {"index": 0, "delta": {}, "finish_reason": finish}
        events = [
            json.dumps({**head, "choices": [{"index": 0, "delta": message}]}),
            json.dumps({**head, "choices": [last], "usage": TOKENS}),
            "[DONE]",
        ]
        self.respond(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def respond(self, code, kind, text):
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def message_of(reply):
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}, "stop"
    calls = [
        {
            "index": index,
            "id": f"call_{uuid.uuid4().hex}",
            "type": "function",
            "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
        }
        for index, call in enumerate(reply if isinstance(reply, list) else [reply])
    ]
    return {"role": "assistant", "content": "Narration.", "tool_calls": calls}, "tool_calls"
