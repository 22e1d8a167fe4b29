"""Options that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="DB",
        help="A SQLite file or a postgresql:// URL. Default: $RECOVERY_DB, else .recovery/runs.db.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")]
By = Annotated[
    str | None, typer.Option("--by", metavar="WHO", help="Who decides. Default: your login name.")
]
Label = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label for the run. May be repeated."),
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no live progress.")]
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A LiteLLM model that diagnoses and writes guidance. Default: $RECOVERY_MODEL.",
    ),
]
ApiBase = Annotated[
    str | None, typer.Option("--api-base", metavar="URL", help="Where --model is served.")
]
RunId = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, or as much of its start as is unique.")
]
StoredTarget = Annotated[
    str | None,
    typer.Argument(
        metavar="[FILE.py:SUPERVISOR]", help="Needed unless `recovery run` started the run."
    ),
]
Policy = Annotated[
    str | None,
    typer.Option("--policy", metavar="POLICY", help="A policy's file, or a built-in pack's name."),
]
Verify = Annotated[
    list[str] | None,
    typer.Option(
        "--verify", metavar="FILE.py:FN", help="A check of the final state. May be repeated."
    ),
]
Config = Annotated[
    str | None, typer.Option("--config", metavar="JSON", help="The graph's config, or @file.")
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="JSON", help="The graph's context, or @file.")
]
Async = Annotated[
    bool | None,
    typer.Option(
        "--async/--sync",
        help="How to call the graph. Default: async if a node or a tool is async only.",
        show_default=False,
    ),
]
Name = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The workflow's name. Default: from the graph."),
]
Queue = Annotated[str, typer.Option("--queue", metavar="NAME", help="Temporal's task queue.")]
Temporal = Annotated[
    str | None,
    typer.Option(
        "--temporal", metavar="HOST:PORT", help="Default: $TEMPORAL_ADDRESS, else localhost:7233."
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", metavar="NAME", help="Default: $TEMPORAL_NAMESPACE, else default."),
]
