"""The built-in policy packs."""
