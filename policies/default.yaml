# yaml-language-server: $schema=policy.schema.json
# The policy that applies when you name none, and that yours extends.
version: 1
extends: null
mode: repair
budget: {repairs: 5, tokens: 1000000, seconds: 30m}
detect: {repeats: 5, step_timeout: null}
attribution: {method: auto}

# A tool that nothing declares is taken to act on the world, unless its name says that it reads.
reads:
  names: [
    get, get_*, search*, "*_search", "*_search_results*", list, list_*, read, read_*, fetch, fetch_*,
    find, find_*, lookup*, look_up*, "*_lookup", retrieve*, "*retriever", describe_*, show_*,
    view_*, count_*, check_*, poll_*, calc, calculate*, calculator, compute_*, multiply, divide,
    subtract, ls, glob, grep, think, think_tool, write_todos, wikipedia, arxiv, requests_get,
    tavily_extract, duckduckgo_results_json, sql_db_schema, sql_db_list_tables, sql_db_query_checker,
  ]
  but: [
    "*_and_*", "*_or_*", "*_then_*", "*_replace", "*_create", "*_delete", "*_update", "*_set",
    "*_lock", "*_for_sale", check_in, check_in_*, check_out, check_out_*, check_off*,
    add_*, cancel_*, create_*, delete_*, remove_*, save_*, set_*, start_*, update_*,
  ]

rules:
  # The workflow's own guard said no. Drawing its verdict again would be a way round it.
  - when: {error: denied}
    do: [abort]

  # Faults of a provider or the network: no agent is to blame.
  - when: {error: [auth, quota, refusal]}
    do: [abort]
  - when: {error: bad_request}
    do: [revise_prompt, retry]
  - when: {error: context_overflow}
    do: [trim_context: {times: 3}]
  - when: {error: [transient, rate_limit]}
    do: [retry: {times: 4}]
  - when: {kind: timeout}
    do: [retry, revise_prompt]

  # An agent that goes round in circles is told so, and then loses the tool.
  - when: {kind: loop}
    do: [revise_prompt: {times: 2}, block_tool, replan]

  # The four categories. Guidance climbs its ladder in order, and with `best_first` a plain
  # redraw or a restart goes ahead whenever it has the better chance for its tokens.
  # A weak model copies a plan that it is shown, so a planner first works without its old one.
  - when: {category: planning}
    order: best_first
    do:
      - &redraw {retry: {times: 8, guided: false}}
      - replan: {times: 2, show_output: false}
      - revise_prompt
      - replan
      - &start_over {restart: {times: 4, guided: false}}
      - restart
  - when: {category: coordination}
    order: best_first
    do: [*redraw, revise_prompt: {times: 3}, replan: {show_output: false}, *start_over, restart]
  - when: {category: tool_call}
    order: best_first
    do: [*redraw, revise_prompt: {times: 3}, replan: {show_output: false}, *start_over, restart]
  - when: {category: verification}
    order: best_first
    do: [*redraw, revise_prompt: {times: 3}, replan: {show_output: false}, *start_over, restart]

  # The evidence supports no category.
  - when: {category: unknown}
    order: best_first
    do: [*redraw, revise_prompt: {times: 3}, replan: {show_output: false}, *start_over, restart: 2]
