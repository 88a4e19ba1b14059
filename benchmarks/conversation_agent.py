"""Support conversations as chat logs, and a scripted agent that repeats their calls when it is evaluated."""

import gzip
import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, cycle
from pathlib import Path
from typing import Any

from pydantic_ai import Agent, Tool
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from curation.sets.cases import RecordedTool

Conversation = list[dict[str, Any]]
"""Messages in OpenAI's chat format."""
JSON_TYPES = {str: "string", int: "number", float: "number", list: "array", dict: "object", bool: "boolean"}
PRODUCT_COUNT, VOCABULARY_SIZE = 200, 2000
TURN_ID_PATTERN = re.compile(r"\[turn (\d+)\]")


def generate_conversations(turn_count: int) -> Iterator[Conversation]:
    """Yield conversations of `turn_count` turns without end. A turn searches, reads a product and changes an order."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(VOCABULARY_SIZE)]
    word_weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY_SIZE + 1)))
    while True:
        messages: Conversation = []
        for _ in range(turn_count):
            order_id, number = f"W{rng.randrange(10**7):07}", rng.randrange(PRODUCT_COUNT)
            variants = [{"item_id": f"I{number}{n}", "size": n, "price": 20 + number + n} for n in range(8)]
            product = {"product_id": f"P{number}", "name": f"Lamp {number}", "variants": variants}
            change = {"order_id": order_id, "item_id": rng.choice(variants)["item_id"]}
            messages.append({"role": "user", "content": f"Please change order {order_id} to another lamp {number}."})
            query = " ".join(rng.choices(words, cum_weights=word_weights, k=5))
            for name, arguments, result in (
                ("search_help", {"query": query}, [{"title": query.title(), "text": "Orders can be changed."}]),
                ("get_product", {"product_id": f"P{number}"}, product),
                ("modify_order", change, change | {"status": "modified"}),
            ):
                call_id, function = f"call_{len(messages)}", {"name": name, "arguments": json.dumps(arguments)}
                call = {"id": call_id, "type": "function", "function": function}
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)})
            messages.append({"role": "assistant", "content": f"Order {order_id} now has that lamp."})
        yield messages


def read_conversations(path: Path) -> Iterator[Conversation]:
    """Yield the `messages` of each line of the gzipped JSON Lines file `path`, repeating the file without end."""
    return cycle(json.loads(line)["messages"] for line in gzip.decompress(path.read_bytes()).splitlines())


@dataclass
class Script:
    """The calls of each turn, and how the agent departs from them."""

    turns: list[list[ToolCallPart]] = field(default_factory=list)
    broken_turns: set[int] = field(default_factory=set)
    """These always omit their last call."""
    flaky_turns: set[int] = field(default_factory=set)
    """These omit their last call in every second trial, starting with the first."""
    trial_counts: Counter[int] = field(default_factory=Counter)

    def write_log(self, path: Path, conversations: Iterator[Conversation], turn_count: int) -> None:
        """Write `conversations` with new ids to `path`, until they have `turn_count` turns, and keep their calls."""
        with path.open("w", encoding="utf-8") as file:
            while len(self.turns) < turn_count:
                messages = []
                for message in next(conversations):
                    if message["role"] == "user":
                        messages.append(message | {"content": f"[turn {len(self.turns)}] {message['content']}"})
                        self.turns.append([])
                        continue
                    messages.append(message)
                    functions = (call["function"] for call in message.get("tool_calls") or ())
                    for function in functions:
                        self.turns[-1].append(ToolCallPart(function["name"], json.loads(function["arguments"])))
                record = {"agent": "support", "conversation_id": f"c{len(self.turns)}", "messages": messages}
                file.write(json.dumps(record) + "\n")

    @cached_property
    def tools(self) -> dict[str, RecordedTool]:
        """Definitions that accept every call in `turns`, by name."""
        properties: dict[str, dict[str, Any]] = defaultdict(dict)
        for call in chain.from_iterable(self.turns):
            arguments = call.args_as_dict().items()
            properties[call.tool_name] |= {
                name: {"type": JSON_TYPES[type(value)]} for name, value in arguments if value is not None
            }
        return {
            name: RecordedTool(name=name, parameters={"type": "object", "properties": schema})
            for name, schema in properties.items()
        }

    @cached_property
    def _extra_calls(self) -> list[ToolCallPart]:
        calls = random.Random(0).choices(list(chain.from_iterable(self.turns)), k=len(self.turns))
        return list(map(reword_query, calls))

    def list_calls(self, turn_id: int) -> list[ToolCallPart]:
        """Return a call of another turn, with any query reworded, and then the calls of the turn `turn_id`."""
        return self.turns[turn_id] and [self._extra_calls[turn_id], *self.turns[turn_id]]

    def create_agent(self) -> Agent[None, str]:
        """Return an agent that makes the calls of `list_calls`, one in each response."""

        async def generate_response(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
            turn_id, step = find_position(messages)
            self.trial_counts[turn_id] += step == 0
            is_wrong = turn_id in self.broken_turns or (turn_id in self.flaky_turns and self.trial_counts[turn_id] % 2)
            calls = self.list_calls(turn_id)[: -1 if is_wrong else None][step : step + 1]
            return ModelResponse([ToolCallPart(call.tool_name, call.args) for call in calls] or [TextPart("Done.")])

        def reject_call(**_: Any) -> str:
            raise AssertionError("Replay executed a tool.")

        tools = [Tool.from_schema(reject_call, name, None, tool.parameters) for name, tool in self.tools.items()]
        return Agent(FunctionModel(generate_response), name="support", tools=tools)


def reword_query(call: ToolCallPart) -> ToolCallPart:
    arguments = call.args_as_dict()
    return replace(call, args=arguments | {"query": f"about {arguments['query']}"}) if "query" in arguments else call


def find_position(messages: Sequence[ModelMessage]) -> tuple[int, int]:
    """Return the id of the last turn in `messages`, and the number of responses in it."""
    for index, message in enumerate(reversed(messages)):
        if prompts := [part.content for part in message.parts if isinstance(part, UserPromptPart)]:
            return parse_turn_id(str(prompts[-1])), index // 2
    raise ValueError("messages has no user prompt.")


def parse_turn_id(prompt: str) -> int:
    return int(TURN_ID_PATTERN.findall(prompt)[0])
