"""One self-contained HTML page that tells what happened in a run, or in an imported log.

Its content security policy forbids every network request and every script but its own. Of a text
over about 15,000 characters, a list over 50 items or a dict over 100 keys, the start and the end
are shown. The path from cause to symptom is one chain of steps in which each took in what the one
before wrote; there may be others. In a message log each message counts as reading the one before.
"""

from recovery.report.page import render

__all__ = ["render"]
