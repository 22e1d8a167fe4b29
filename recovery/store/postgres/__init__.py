"""The store in PostgreSQL. Of this package, only `address` works without the extra `postgres`."""
