"""Interpret a trace id that a user typed."""


def list_trace_id_forms(trace_id: str) -> list[str]:
    """Return the distinct forms in which `trace_id` may be stored: as typed, then as lowercase hex without dashes."""
    return list(dict.fromkeys((trace_id.strip(), trace_id.strip().replace("-", "").lower())))
