"""OpenAI and Anthropic on loopback, for their official clients in Python and Node.

    with FakeProviders() as providers:
        subprocess.run(program, env=providers.environment)

It answers POST /v1/chat/completions, /v1/responses and /v1/messages, plain or streamed, with
`TEXT` in `CHUNKS` (`JSON_TEXT` when the request asks for a format). The model's name gains a
date. Each answer uses 200 uncached, 1,000 cached and 300 output tokens, and Anthropic's also
writes 400 to the cache. A chat stream has usage only with `include_usage`. A tool whose type
starts with `web_search` makes a response or a message search once.

A word anywhere in the request chooses a behaviour:

    FAKE_HANG      wait after the first text (if plain, before answering) until `release()`,
                   or until the client leaves
    FAKE_DROP      drop the connection at that same point
    FAKE_FAIL      answer 500, and ask the client not to retry
    FAKE_NO_USAGE  leave usage out
    FAKE_TOOL      also call the function `lookup` with `TOOL_ARGUMENTS`

Each of `requests` has path, headers (in lower case), body, and response: the whole answer in
its plain form, even if it was streamed or cut off.
"""

import json
import uuid
from dataclasses import dataclass, field

from tests.support.stand_ins.loopback import Handler, Loopback

CHUNKS = ("Tides follow", " the pull", " of the moon.")
TEXT = "".join(CHUNKS)
JSON_TEXT = json.dumps({"answer": TEXT})
TOOL_ARGUMENTS = json.dumps({"query": "spring tide tables"})
OPENAI_KEY = "sk-fake-openai-key"
ANTHROPIC_KEY = "sk-ant-fake-key"
DATED = {
    "gpt-4o": "gpt-4o-2024-08-06",
    "gpt-4o-mini": "gpt-4o-mini-2024-07-18",
    "gpt-4.1": "gpt-4.1-2025-04-14",
    "gpt-4.1-mini": "gpt-4.1-mini-2025-04-14",
    "gpt-5": "gpt-5-2025-08-07",
    "gpt-5-mini": "gpt-5-mini-2025-08-07",
    "claude-haiku-4-5": "claude-haiku-4-5-20251001",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929",
}
_CREATED = 1_798_761_600


@dataclass
class FakeProviders(Loopback):
    requests: list = field(default_factory=list)

    def handler(self):
        return _Handler

    @property
    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": OPENAI_KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        }


class _Call:
    def __init__(self, body):
        self.body = body
        self.id = uuid.uuid4().hex
        self.model = DATED.get(body["model"], body["model"])
        tools = body.get("tools") or ()
        self.searches = any(tool.get("type", "").startswith("web_search") for tool in tools)
        formatted = self.says('"json_schema"') or self.says('"json_object"')
        self.chunks = (JSON_TEXT[:12], JSON_TEXT[12:]) if formatted else CHUNKS
        self.text = "".join(self.chunks)

    def says(self, word):
        return word in json.dumps(self.body)

    def usage(self, **counts):
        return {} if self.says("FAKE_NO_USAGE") else {"usage": counts}


def _chat(call):
    head = {"id": f"chatcmpl-{call.id}", "created": _CREATED, "model": call.model}
    head["service_tier"] = "default"
    usage = call.usage(
        prompt_tokens=1200,
        completion_tokens=300,
        total_tokens=1500,
        prompt_tokens_details={"cached_tokens": 1000, "audio_tokens": 0},
        completion_tokens_details={"reasoning_tokens": 100, "audio_tokens": 0},
    )
    message = {"role": "assistant", "content": call.text, "refusal": None}
    deltas = [message | {"content": ""}, *({"content": text} for text in call.chunks)]
    if call.says("FAKE_TOOL"):
        function = {"name": "lookup", "arguments": TOOL_ARGUMENTS}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        deltas.append({"tool_calls": [message["tool_calls"][0] | {"index": 0}]})
    choice = {"index": 0, "logprobs": None, "finish_reason": None}
    last = choice | {"finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    events = [{"choices": [choice | {"delta": delta}]} for delta in deltas]
    events.append({"choices": [last | {"delta": {}}]})
    if usage and (call.body.get("stream_options") or {}).get("include_usage"):
        events = [*(event | {"usage": None} for event in events), {"choices": [], **usage}]
    whole = head | {"object": "chat.completion", "choices": [last | {"message": message}]} | usage
    return whole, [
        *(head | {"object": "chat.completion.chunk"} | each for each in events),
        "[DONE]",
    ]


def _response(call):
    part = {"type": "output_text", "text": call.text, "annotations": [], "logprobs": []}
    output = [{"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}]
    if call.searches:
        action = {"type": "search", "query": "spring tide tables"}
        output.insert(0, {"id": "ws_1", "type": "web_search_call", "action": action})
    if call.says("FAKE_TOOL"):
        function = {"call_id": "call_1", "name": "lookup", "arguments": TOOL_ARGUMENTS}
        output.append({"id": "fc_1", "type": "function_call", **function})
    output = [item | {"status": "completed"} for item in output]
    begun = {
        "id": f"resp_{call.id}",
        "object": "response",
        "created_at": _CREATED,
        "model": call.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "instructions": call.body.get("instructions"),
        "output": [],
        "parallel_tool_calls": True,
        "service_tier": "default",
        "tool_choice": "auto",
        "tools": call.body.get("tools", []),
        "usage": None,
    }
    usage = call.usage(
        input_tokens=1200,
        output_tokens=300,
        total_tokens=1500,
        input_tokens_details={"cached_tokens": 1000},
        output_tokens_details={"reasoning_tokens": 100},
    )
    whole = begun | {"status": "completed", "output": output} | usage
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(output):
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = item | {"status": "in_progress"} | empty.get(item["type"], {})
        events.append(("output_item.added", {"output_index": index, "item": added}))
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            at |= {"content_index": 0}
            events += [
                ("content_part.added", at | {"part": part | {"text": ""}}),
                *(("output_text.delta", at | {"delta": t, "logprobs": []}) for t in call.chunks),
                ("output_text.done", at | {"text": call.text, "logprobs": []}),
                ("content_part.done", at | {"part": part}),
            ]
        elif item["type"] == "function_call":
            events.append(("function_call_arguments.delta", at | {"delta": TOOL_ARGUMENTS}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(events)
    ]


def _message(call):
    texts = [{"type": "text_delta", "text": text} for text in call.chunks]
    blocks = [({"type": "text", "text": call.text}, {"text": ""}, texts)]  # Whole, start, deltas.
    arguments = {"input": json.loads(TOOL_ARGUMENTS)}
    streamed = ({"input": {}}, [{"type": "input_json_delta", "partial_json": TOOL_ARGUMENTS}])
    counts = {
        "input_tokens": 200,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 400,
        "output_tokens": 300,
    }
    details = {
        "cache_creation": {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 0},
        "service_tier": "standard",
    }
    first_usage = call.usage(**counts | details | {"output_tokens": 1})
    if call.searches:
        search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
        found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
        blocks[:0] = [(search | arguments, *streamed), (found, {}, [])]
        counts["server_tool_use"] = {"web_search_requests": 1, "web_fetch_requests": 0}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    if call.says("FAKE_TOOL"):
        tool = {"type": "tool_use", "id": "toolu_1", "name": "lookup"}
        blocks.append((tool | arguments, *streamed))
        stop["stop_reason"] = "tool_use"
    head = {"id": f"msg_{call.id}", "type": "message", "role": "assistant", "model": call.model}
    begun = head | {"content": []} | dict.fromkeys(stop) | first_usage
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, (block, start, deltas) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | start},
            *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, **call.usage(**counts)}]
    whole = head | {"content": [block for block, *_ in blocks]} | stop
    return whole | call.usage(**counts | details), [*events, {"type": "message_stop"}]


_APIS = {"/v1/chat/completions": _chat, "/v1/responses": _response, "/v1/messages": _message}


class _Handler(Handler):
    def do_POST(self):
        path, body = self.path.partition("?")[0], self.read_json()
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"path": path, "headers": headers, "body": body, "response": None}
        self.server.stand_in.requests.append(request)
        if path not in _APIS:
            return self._refuse(404, "not_found_error", f"There is nothing at {path}.")
        call = _Call(body)
        if call.says("FAKE_FAIL"):
            return self._refuse(500, "api_error", "The model failed.")
        request["response"], events = _APIS[path](call)
        if not body.get("stream"):
            self._interrupt(call)
            return self.answer(200, request["response"])
        self.start_events()
        first_text = next(e for e in events if json.dumps(call.chunks[0]) in json.dumps(e))
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.write_chunk(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n")
            if event is first_text:
                self._interrupt(call)
        return self.write_chunk("")

    def _interrupt(self, call):
        if call.says("FAKE_HANG"):
            self.wait_for_release()
        if call.says("FAKE_DROP"):
            raise ConnectionResetError

    def _refuse(self, status, kind, message):
        error = {"type": "error", "error": {"type": kind, "message": message}}
        self.answer(status, error, **{"x-should-retry": "false"})
