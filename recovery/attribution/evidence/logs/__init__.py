"""Ranks the messages of an imported log, which shows no data flow and seldom says what failed.

Twelve features score each message, with weights from a conditional logit that `python -m
recovery.evaluation.log_weights DATA` reproduces. The weights are cross-validated, but the features
were written after reading nine of the labelled logs and seeing where the labels fall. The live
signals join in when the log has spans, a detector fires, or the failure has a message.
"""

from recovery.attribution.evidence.logs.scoring import likely_messages

__all__ = ["likely_messages"]
