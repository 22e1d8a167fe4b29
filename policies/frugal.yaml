# yaml-language-server: $schema=policy.schema.json
# For many cheap runs: two targeted repairs at most, and no model call for the diagnosis.
version: 1
extends: default
budget: {repairs: 2, tokens: 50000, cost_usd: 0.25, seconds: 5m}
detect: {repeats: 3}
attribution: {method: evidence}
