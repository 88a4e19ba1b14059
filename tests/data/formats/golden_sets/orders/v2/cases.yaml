# yaml-language-server: $schema=cases_schema.json
name: orders
cases:
- name: control-f3d7d9a1eee3
  inputs:
    prompt: Refund order A1 if it is sold out
    recorded_at: '2027-01-01T12:00:00Z'
    metadata:
      region: north
  metadata:
    trace_id: '00000000000000000000000000000001'
    run_id: '1'
    stratum: control
    represents: 1
    outcome: success
    observed_output: Refunded
    user_verdict: incorrect
    reviewer_verdict: correct
