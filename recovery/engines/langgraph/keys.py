"""LangGraph's reserved channels and config keys, which it does not export."""

CALL = "__pregel_call"
CHECKPOINTER = "__pregel_checkpointer"
DURABILITY = "__pregel_durability"
NODE_ERROR = "__pregel_node_error"
READ = "__pregel_read"
REPLAY_STATE = "__pregel_replay_state"
RESUME_MAP = "__pregel_resume_map"
RESUMING = "__pregel_resuming"
RUNTIME = "__pregel_runtime"
SCRATCHPAD = "__pregel_scratchpad"
SEND = "__pregel_send"
TASK_ID = "__pregel_task_id"

ERROR = "__error__"
ERROR_HANDLED = "__error_source_node__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
RETURN = "__return__"
TASKS = "__pregel_tasks"
CONTROL_CHANNELS = frozenset({ERROR, ERROR_HANDLED, INTERRUPT, RESUME})

PUSH = "__pregel_push"
NO_TASK = "00000000-0000-0000-0000-000000000000"

EXECUTION = "__pregel_recovery_execution"
"""Ours: carries the attempt to every task. LangGraph never stores or streams such a key."""
