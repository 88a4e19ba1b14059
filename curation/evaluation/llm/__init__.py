"""Model resolution, cost metering and preflight checks."""
