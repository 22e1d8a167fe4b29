# yaml-language-server: $schema=policy.schema.json
# For workflows that move money or write to customers.
version: 1
extends: default
mode: approve             # a person confirms each repair
undeclared: irreversible  # until you declare otherwise, a tool's call is never made twice
budget: {repairs: 3}
