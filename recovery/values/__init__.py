"""The values that every stage shares. They know nothing of LangGraph or SQL."""

from recovery.values.diagnosis import Category, Diagnosis, Failure, Suspect
from recovery.values.events import Event
from recovery.values.repair import Change, Repair
from recovery.values.replays import Divergence, ReplayResult, RerunPlan
from recovery.values.run import (
    Attempt,
    Choice,
    Decision,
    DecisionRecord,
    EffectRecord,
    Escalation,
    InboxItem,
    Run,
    RunSummary,
    Status,
)
from recovery.values.trace import (
    Condition,
    Effect,
    Error,
    Message,
    ModelCall,
    Step,
    ToolCall,
    ToolRequest,
    Trace,
    Usage,
    Verdict,
)

__all__ = [
    "Attempt",
    "Category",
    "Change",
    "Choice",
    "Condition",
    "Decision",
    "DecisionRecord",
    "Diagnosis",
    "Divergence",
    "Effect",
    "EffectRecord",
    "Error",
    "Escalation",
    "Event",
    "Failure",
    "InboxItem",
    "Message",
    "ModelCall",
    "Repair",
    "ReplayResult",
    "RerunPlan",
    "Run",
    "RunSummary",
    "Status",
    "Step",
    "Suspect",
    "ToolCall",
    "ToolRequest",
    "Trace",
    "Usage",
    "Verdict",
]
