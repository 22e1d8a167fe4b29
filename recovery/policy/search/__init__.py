"""Chooses the next repair. Read in this order:

| file | question |
|---|---|
| `choose` | Is this a failure to search at all, and which rule has each suspect? |
| `ladder`, `history` | What does a suspect's rule offer next? |
| `moves` | Which offers do the effects and the budget allow, and what does the pool hold? |
| `belief`, `rates` | Which values are right, and how likely is a new draw to be? |
| `plan`, `flow` | Which moves together have the best chance for their tokens? |
| `assembly`, `votes` | What does the supervisor then do? |

`crossing`, `verdicts` and `incurable` hold the bounds: effects, a gate's no, and what no prompt
can cure. Nothing here runs or remembers anything. It is all worked out from the run's attempts, so
another process decides the same after a crash.

No rule says "redraw every named branch", "trust a majority" or "guide a model that repeats
itself". Each follows from the belief, and a restart is always one of the plans compared.
"""
