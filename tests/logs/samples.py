"""Small logs, written for these tests."""


def request(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


CHAT = [
    {"role": "system", "content": "You book trips."},
    {"role": "user", "content": "Fares to Oslo and Tromsø?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            request("a", "fare", '{"city": "Oslo"}'),
            request("b", "fare", '{"city": "Tromso"}'),
        ],
    },
    {"role": "tool", "tool_call_id": "b", "content": "Error: no airport is called Tromso"},
    {"role": "tool", "tool_call_id": "a", "content": "120 EUR"},
    {"role": "assistant", "content": "Both cost 120 EUR."},
]

GROUP_CHAT = {
    "question": "What is six times seven?",
    "question_ID": "q1",
    "ground_truth": "SECRET-ANSWER",
    "mistake_agent": "Coder",
    "mistake_step": "3",
    "mistake_reason": "SECRET-REASON",
    "history": [
        {"role": "human", "content": "What is six times seven?"},
        {"role": "Manager (thought)", "content": "This needs code."},
        {"role": "Manager (-> Coder)", "content": "Multiply them."},
        {"role": "user", "name": "Coder", "content": "print(6 * sevn)"},
        {"role": "user", "name": "Shell", "content": "exitcode: 1\nNameError: sevn"},
        {"role": "Assistant", "content": "It is 41."},
    ],
}


def span(number, parent, name, attributes, **fields):
    return {
        "traceId": "t1",
        "spanId": f"s{number}",
        "parentSpanId": f"s{parent}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(1_700_000_000_000_000_000 + number * 10**9),
        "endTimeUnixNano": str(1_700_000_000_500_000_000 + number * 10**9),
        "attributes": [
            {"key": key, "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
            for key, value in attributes.items()
        ],
        **fields,
    }


def batch(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


ASKS = (
    '[{"role": "assistant", "parts": [{"type": "tool_call", "id": "a", "name": "fare",'
    ' "arguments": {"city": "Osloo"}}], "finish_reason": "tool_call"}]'
)
GENAI_SPANS = [
    span(
        3,
        1,
        "execute_tool fare",
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "fare",
            "gen_ai.tool.call.id": "a",
            "error.type": "LookupError",
        },
        status={"code": 2, "message": "no airport is called Osloo"},
    ),
    span(
        2,
        1,
        "chat small",
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "small",
            "gen_ai.system_instructions": '[{"type": "text", "content": "You book trips."}]',
            "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", '
            '"content": "Fare to Oslo?"}]}]',
            "gen_ai.output.messages": ASKS,
            "gen_ai.usage.input_tokens": 20,
            "gen_ai.usage.output_tokens": 5,
        },
    ),
    span(
        1,
        None,
        "invoke_agent",
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "booker"},
    ),
]

LANGFUSE = {
    "trace": {"id": "t1", "input": '"Fare to Oslo?"'},
    "observations": [
        {
            "id": "b",
            "traceId": "t1",
            "type": "TOOL",
            "name": "fare",
            "startTime": "2025-01-01T00:00:02.000Z",
            "input": '{"city": "Osloo"}',
            "level": "ERROR",
            "statusMessage": "LookupError: no airport is called Osloo",
        },
        {
            "id": "a",
            "traceId": "t1",
            "type": "GENERATION",
            "name": "ask",
            "startTime": "2025-01-01T01:00:01.000+01:00",
            "model": "small",
            "input": [{"role": "user", "content": "Fare to Oslo?"}],
            "output": {"tool_calls": [request("a", "fare", '{"city": "Osloo"}')]},
            "usageDetails": {"input": 20, "output": 5},
            "metadata": '{"attributes": {"gen_ai.agent.name": "booker"}}',
        },
    ],
}
