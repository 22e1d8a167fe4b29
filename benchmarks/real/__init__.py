"""Repair against starting over, on a real model's own mistakes.

- `shapes` makes tasks from their numbers. Those below 100 were set aside for tuning. Arithmetic
  questions are kept only if the model got one of two other replies right, since no arm mends a
  question that is beyond it.
- `bank` holds the model's replies by request, drawn at temperature 0.7. A trial takes a request's
  replies in its own seeded order, which is the same for every arm. A request that the bank lacks
  stops the benchmark unless a model is named, so it never counts as a cheap failure.
- `arms` meet the same failed first attempt. Each has five checks, and about three times that
  attempt's tokens, read and written. A result that the supervisor finds past that does not count.
- Where the check is partial, a hidden one scores the result, and each false `recovered` is counted.
- Trials of one task share replies, so `report` puts its intervals on tasks.
"""
