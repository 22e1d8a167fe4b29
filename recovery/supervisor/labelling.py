"""Gathers the labels that a call gives its run."""

from __future__ import annotations

from recovery.engines.protocol import Workflow
from recovery.intercept.scope import current_scope
from recovery.runtime.running_step import Host
from recovery.store.labels import Labels, read_labels


def labels_of(workflow: Workflow, given: Labels | None) -> dict[str, str]:
    """A run inside a step of another holds that run's data, and so it takes its labels too."""
    step = current_scope.get()
    labels: dict[str, str] = {}
    if isinstance(step, Host):
        labels |= step.recorder.session.run.labels
    for config in workflow.configs():
        configured = ((config or {}).get("metadata") or {}).get("recovery_labels")
        labels |= read_labels(configured, 'config["metadata"]["recovery_labels"]')
    return read_labels(labels | read_labels(given))
