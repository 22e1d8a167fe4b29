"""Many workers on PostgreSQL and Temporal: `python -m benchmarks.fleet`."""
