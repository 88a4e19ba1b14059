"""The signals of the risk model, and their weights before any label is seen.

A conversation's log-odds of being wrong are `PRIOR_BIAS` plus the weighted sum of its signals. The weights come in a
few tiers, so that they describe how conclusive a kind of signal is and not one data set.
"""

PRIOR_BIAS = -4.0
DECISIVE_WEIGHT = 5.0  # enough for a suspect without another signal

# Observed in one run, with a value from 0 to 1. Of equal weights, the earlier one is reported as the cause.
RUN_WEIGHTS = {
    "error": 6.0,
    "weekday_mismatch": DECISIVE_WEIGHT,
    "false_success": DECISIVE_WEIGHT,
    "correction": DECISIVE_WEIGHT,
    "unusual_value": DECISIVE_WEIGHT,
    "unusual_week": DECISIVE_WEIGHT,
    "cut_off": 3.0,
    "unsupported_argument": 2.0,
    "undone_write": 2.0,
    "unusual_writes": 2.0,
    "repeated_request": 1.0,
    "oscillation": 1.0,
    "stall": 1.0,
    "denied": 1.0,
    "tool_error": 1.0,
    "retried": 0.25,
    "handoff": 0.05,  # often the correct response to a request that the agent must not fulfill
}
# The size of a conversation relative to the agent's others, from 0 to 1. Size alone never makes a suspect.
SIZE_WEIGHTS = {"length": 1.0, "write_count": 1.2}
# From conversations with a similar request about the same records.
NEIGHBOR_WEIGHTS = {"disagreement": 3.0, "agreement": -6.0}
# From the labels of other conversations.
LABEL_WEIGHTS = {"matches_incorrect": 5.0, "differs_from_correct": 2.0, "matches_correct": -4.0, "wording": 0.0}

PRIOR_WEIGHTS = RUN_WEIGHTS | SIZE_WEIGHTS | NEIGHBOR_WEIGHTS | LABEL_WEIGHTS
SIGNAL_INDEXES = {signal: index for index, signal in enumerate(PRIOR_WEIGHTS)}
