"""Production monitoring: retry drift, new and uncovered failures, and live scoring."""
