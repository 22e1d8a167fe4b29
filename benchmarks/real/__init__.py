"""Parts of the benchmarks that run on a real model, whose own mistakes are the failures.

- GSM8K: a planner, a solver with a calculator and a reporter. The verifier says only pass or fail,
  and the final number is scored.
- HumanEval: a planner, a coder and a reviewer who may send the code back once. The verifier runs
  the first half of the tests and names the one that failed. All the tests are scored, and programs
  with fewer than four are left out.
- Tasks run shortest first, three word problems to each program, until `--failures` first attempts
  have failed.
- Tuning used other tasks, which `--tuning` runs: the 24 shortest programs, the 20 shortest
  questions and every third of the rest. The `result` and `program` signals were written after
  reading their failures.
- The arms start from the same failed attempt. Every repeated or changed request draws a fresh
  sample, at temperature 0.7. Neither workflow has an effect that could be duplicated.
- Each arm's budget is five repairs and `--budget` times the first attempt's tokens, read and
  written. A result found past it does not count, though its tokens do. No restart begins with less
  than 0.6 of the task's cheapest attempt left.

`results.json` and `curve.svg` go to `.recovery/real`. Only the cache of replies makes a run
repeatable. Give a wordy or a reasoning model `--reply-scale`. The model's code runs on this
machine, under limits of time and memory only.
"""
