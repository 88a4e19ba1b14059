"""Fake judge models."""

import json

from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel


def create_fake_judge(name, verdict):
    """Return a model `name` that gives `verdict` on every rubric: a boolean, a score, or None (invalid)."""

    def build_response(messages, info):
        parameters = info.model_request_parameters
        payload = {"reason": f"{name} says so.", "pass": verdict, "score": verdict}
        if parameters.output_object and parameters.output_object.name == "verdicts":
            payload = dict.fromkeys(parameters.output_object.json_schema["properties"], payload)
        return ModelResponse([TextPart(json.dumps(payload))])

    return FunctionModel(build_response, model_name=name)
