"""One self-contained HTML page that tells what happened in a run, or in an imported log."""

from recovery.report.page import render, render_log

__all__ = ["render", "render_log"]
