# yaml-language-server: $schema=policy.schema.json
# For a first trial in production: record and diagnose, and leave every run as it is.
version: 1
extends: default
mode: observe
