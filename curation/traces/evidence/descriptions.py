"""Describe evidence in a sentence that has no value from the trace."""

from curation.traces.evidence.model import Evidence


def describe_evidence(evidence: Evidence) -> str:
    """Return a sentence about the run that `evidence` counts against. It names only the tool and the field."""
    tool = f"`{evidence.tool}`" if evidence.tool else None
    field = f"`{evidence.field}`" if evidence.field else None
    location = f"{field or 'an argument'} of {tool}" if tool else f"{field or 'a field'} of the output"
    is_next_turn = evidence.turn_offset < 0
    match evidence.kind:
        case "correction":
            return "The user corrected the agent in the next turn"
        case "repeated_request":
            return "The user repeated the request in the next turn"
        case "handoff":
            return f"The {'next turn' if is_next_turn else 'agent'} handed the conversation to a person"
        case "undone_write":
            change = f"redone with another {field}" if field else "undone"
            return f"A call to {tool or 'a write tool'} was {change}{' in a later turn' if is_next_turn else ''}"
        case "unsupported_argument":
            return f"Nothing in the conversation or the tool results supports {location}"
        case "weekday_mismatch":
            return f"The date in {location} is not on the weekday that the user asked for"
        case "false_success":
            return f"The answer claims success, but {f'{tool} failed' if tool else 'no write was made'}"
        case "stall":
            return f"The agent repeated {f'a call to {tool}' if tool else 'its previous answer'} without progress"
        case "oscillation":
            return f"The agent alternated between the same calls{f', starting with {tool}' if tool else ''}"
