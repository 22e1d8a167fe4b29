"""A supervised workflow behind FastAPI routes.

    pip install fastapi uvicorn
    uvicorn examples.fastapi_app:app

The refund workflow has no model and a pretend bank, so that it runs as it stands. Put your own
graph in its place, and your own authentication in front of the routes.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypedDict

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from recovery import (
    Decision,
    Run,
    RunBusy,
    Status,
    StoreError,
    Supervisor,
    UnknownRun,
    UsageError,
    effect,
)
from recovery.masking import mask_data
from recovery.values import Choice

# The workflow


class Refund(TypedDict, total=False):
    """The workflow's state."""

    order: str
    amount: int
    approved: bool
    receipt: str


@effect("irreversible", key=["order"])
def transfer(order: str, amount: int) -> str:
    return f"refunded {amount} for {order}"


def review(state: Refund) -> Refund:
    small = state["amount"] <= 100
    return {"approved": small or interrupt(f"Refund {state['amount']}?") is True}


def pay(state: Refund) -> Refund:
    return {"receipt": transfer(state["order"], state["amount"])}


builder = StateGraph(Refund).add_node(review).add_node(pay).add_edge(START, "review")
builder.add_conditional_edges("review", lambda state: "pay" if state["approved"] else END)
graph = builder.compile()

# The service


class Order(BaseModel):
    """The body of a request for a refund."""

    order: str
    amount: int = Field(gt=0)


class Answer(BaseModel):
    """The body of an answer to a pause."""

    answer: bool


class Ruling(BaseModel):
    """The body of a decision on an escalation."""

    choice: Choice
    guidance: str | None = None
    result: Any = None


# Pauses and escalations are in the database, so any process that shares it can go on with them.
HTTP_STATUS = {
    Status.SUCCEEDED: 200,
    Status.RECOVERED: 200,
    Status.RUNNING: 202,
    Status.PAUSED: 202,
    Status.ESCALATED: 202,
    Status.FAILED: 500,
}
ERROR_STATUS = {UnknownRun: 404, RunBusy: 409, UsageError: 409, StoreError: 503}


def respond(run: Run, status_code: int | None = None) -> JSONResponse:
    """Only what a client needs: the whole `Run` holds every prompt."""
    body: dict[str, Any] = {"id": run.id, "status": run.status.value, "repairs": run.repairs}
    output = run.model_dump(mode="json", include={"output"})["output"]
    if run.escalation:
        body |= {"question": run.escalation.question, "choices": run.escalation.choices}
    elif run.status == Status.PAUSED:
        body["question"] = output["__interrupt__"][0]["value"]
    elif run.status == Status.FAILED:
        body["reason"] = run.reason
    elif run.status != Status.RUNNING:
        body["output"] = output
    headers = {"Location": f"/refunds/{run.id}"}
    return JSONResponse(mask_data(body), status_code or HTTP_STATUS[run.status], headers)


async def refuse(request: Request, error: Exception) -> JSONResponse:
    code = next(code for kind, code in ERROR_STATUS.items() if isinstance(error, kind))
    # These two name the database's path.
    detail = {404: "There is no such refund.", 503: "Try again later."}.get(code, str(error))
    return JSONResponse(mask_data({"detail": detail}), code)


def create_app(supervisor: Supervisor) -> FastAPI:
    """One supervisor serves all requests at once."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with supervisor:
            yield

    app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(ERROR_STATUS, refuse))

    @app.post("/refunds")
    async def start(order: Order) -> JSONResponse:
        config: Any = {"configurable": {"thread_id": uuid.uuid4().hex}}
        return respond(await supervisor.arun(order.model_dump(), config))

    @app.get("/refunds/{run_id}")
    def read(run_id: str) -> JSONResponse:
        return respond(supervisor.get_run(run_id), 200)

    @app.post("/refunds/{run_id}/answer")
    async def answer(run_id: str, body: Answer) -> JSONResponse:
        """Answer the workflow's own question."""
        return respond(await supervisor.aresume(run_id, answer=body.answer))

    @app.post("/refunds/{run_id}/decision")
    async def decide(run_id: str, body: Ruling) -> JSONResponse:
        """Decide what the supervisor must not decide alone. For operators only."""
        decision = Decision(**body.model_dump())
        return respond(await supervisor.aresume(run_id, decision=decision))

    return app


app = create_app(Supervisor(graph, name="refunds"))
