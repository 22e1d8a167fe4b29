"""Chooses the next repair: which suspect, which rung of its ladder, and how far back.

- Each suspect of each failure has its own place on its ladder. Numbers and ids in a message do not
  make a failure new. A message that changes otherwise, as when the next assertion fails, earns each
  rung one more try.
- A failed repair lowers its suspect's priority, unless evidence then shows a new mistake there.
- A repair that can reach the end of the run on the tokens left goes before one that cannot.
- A reviewer that only approved the work is left out of the first two repairs, unless it leads the
  first diagnosis. Told of a failure, it rejects good work.
- A suspect that stands out is repaired alone, or with later steps that were seen to err and run
  again anyway. Suspects that lead jointly on evidence are repaired together. Otherwise the rewind
  point and the guided steps are those with the lowest expected cost: the tokens to run again, plus
  the chance of a miss times what the remaining repairs would cost. With no suspect, `revise_prompt`
  becomes a guided restart.
- The rung that mended the same failure in an earlier run goes first, unless it stands behind
  `escalate` or `abort`.
- A suspect that guidance cannot reach is run again once, after those that it can.
- An error with a condition is handled at the step that met it.
"""
