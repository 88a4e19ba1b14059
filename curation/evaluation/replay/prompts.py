"""Convert a case's inputs into an agent's prompt and message history."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_ai import messages as ai

from curation.evaluation.replay.history import EMPTY_TURN_TEXT, build_message_history
from curation.evaluation.replay.media import MediaRestorer
from curation.evaluation.replay.run_log import format_text, to_json_value
from curation.sets.cases import CaseInputs

UserPrompt = str | list[ai.UserContent] | None


def build_agent_inputs(inputs: Any, media: MediaRestorer) -> tuple[UserPrompt, list[ai.ModelMessage]]:
    """Return the user prompt and the message history for `inputs`, with their media restored by `media`.

    For a mapping or a model, the prompt is its `prompt` field, else its only string field, else all of it as JSON.
    """
    if isinstance(inputs, CaseInputs):
        attachments = [media.restore_part(part, "an attachment") for part in inputs.attachments]
        history = build_message_history(inputs.history, media)
        texts = [inputs.prompt] if inputs.prompt.strip() else []  # providers reject blank text
        if attachments:
            return [*texts, *attachments], history
        if texts:
            return inputs.prompt, history
        return None if history and isinstance(history[-1], ai.ModelRequest) else EMPTY_TURN_TEXT, history
    if isinstance(inputs, BaseModel):
        inputs = to_json_value(inputs)
    if isinstance(inputs, Mapping):
        texts = [value for value in inputs.values() if isinstance(value, str)]
        inputs = inputs.get("prompt", texts[0] if len(texts) == 1 else inputs)
    return format_text(inputs), []
