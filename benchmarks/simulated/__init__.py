"""Seeded workflows of simulated agents with planted faults, and the arms that repair them.

- Workflows: seeds 0 to 503 give chains, fan-outs, supervisor hubs and nested agents, of 5 to 50
  steps. State is a key for each agent, one dict, or a shared transcript. Replies are prose, JSON or
  lists, and in half the workflows each sample is worded anew.
- Agents: a function of the prompt and the sample's number. Each passes on requirements and works
  out a result from what it is shown, so one mistake spoils all later results.
- Faults: planning, coordination, tool call or verification, at a random step that can make such a
  mistake. One run in five has two. A transient fault (37%) comes back in a quarter of new samples,
  a sticky one (55%) always, and a permanent one (8%) whatever is done.
- Guidance: any text added to a prompt. A faulty agent then errs in 25% of samples; in 5% if the
  text names its field or value; in 70% if it is shown its old reply. Two workflows in five have one
  or two healthy agents that guidance leads astray in 30%.
- Failures: an exception, a verifier's message or a bare `False`, a third each. Of the checks'
  messages, 40% name the wrong value, 20% only its field, and 40% a symptom.
- Effects: one agent in ten makes an irreversible or a reversible call. A duplicate is one that
  stands more than once at the end.
- Budget: the same failed first attempt, then five repairs and six healthy runs' worth of tokens. A
  token is four characters, guidance included. Calls, tokens and effects count all failed runs, from
  the first failure on.
- Ours: the default policy, no judge and no earlier run. "Without guidance" is the same search with
  its guidance removed before the model. "Told" gets the steps that erred and no reason. "Seen
  before" has a store with two healthy runs and one with the same faults, each on another task.
- Baselines: the bare graph. A step that is run again keeps earlier work at no cost, as from a
  checkpoint. `RetryPolicy` retries every exception.

The simulator was fixed before the search was tuned, on seeds 10000 to 10719. The `fields`, `peers`
and `unusual` signals were written after reading those seeds' failures.
"""
