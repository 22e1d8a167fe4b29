"""Many workers on PostgreSQL and Temporal: `python -m benchmarks.fleet`.

The workflow has seven steps, four calls of a scripted model with a simulated latency of 200 ms, one
reversible effect and one irreversible. PostgreSQL runs with `fsync`, and Temporal in memory.

- `chaos` submits 500 runs to 4 workers of 8 slots, with a failover time of 8 seconds. Of the runs
  40% are healthy, 50% have an injected fault that can be repaired, and 10% have one that cannot.
  Every seventh is submitted twice. Workers are killed, or frozen for 20 seconds, and PostgreSQL is
  stopped without a checkpoint for 3. A script decides unknown outcomes from the file of effects.
- `throughput` runs healthy runs. The manual's rows are `--rounds` 30 and 10 with one slot, and 10
  with four. Each is one measurement, which other programs and a short sample can move far.
- `writes` takes PostgreSQL's own counts over 100 runs, and over 2 chats of 200 steps. Each run's
  start and end are included, and Temporal's writes are not. A step commits its record, its writes
  and its checkpoint; an effect adds its intent and its result.
"""
