"use strict";
// Whatever comes from the run reaches the page as a text node, never as markup.

const PAGE = 25;
const LINE = 120;
const pool = JSON.parse(document.getElementById("data").textContent);
const detail = document.getElementById("detail");
const form = document.getElementById("find");
const search = form.querySelector("input");
const boards = [...document.querySelectorAll(".lanes svg")];
const marks = boards.map((board) => [...board.querySelectorAll("g")]);
const attempts = pool.at(-1).slice(1).map((attempt) => pool[attempt].slice(1));
let chosen = null;
let found = [];

// The pool's format is described in pool.py.
function unpack(position) {
  const entry = pool[position];
  if (!Array.isArray(entry)) return entry;
  const parts = entry.slice(1).map(unpack);
  if (entry[0] === "t") return parts.join("");
  if (entry[0] === "l") return parts;
  return Object.fromEntries(parts.flatMap((key, at) => (at % 2 ? [] : [[key, parts[at + 1]]])));
}

function stepOf(mark) {
  const [, attempt, index] = mark.id.split("-").map(Number);
  return { attempt, index, entry: attempts[attempt - 1][index] };
}

// Showing a step

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

const label = (text) => element("p", "label", text);
const tag = (name) => name && element("span", `tag ${name}`, name);
const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isMessage = (value) => isRecord(value) && typeof value.role === "string" && "content" in value;

function block(value, className) {
  let text = typeof value === "string" ? value : JSON.stringify(value);
  if (text !== value && text.length > LINE) text = JSON.stringify(value, null, 2);
  return element("pre", className, text || element("em", "", "empty"));
}

function folded(title, build, open) {
  const box = element("details", "", element("summary", "", title));
  box.open = open;
  box.append(element("div", "", build()));
  return box;
}

function message(said) {
  if (!isMessage(said)) return block(said);
  const { role, name, content, ...rest } = said;
  const more = Object.keys(rest).length > 0;
  return [
    label(name ? `${role} (${name})` : role),
    (content || !more) && block(content),
    more && block(rest),
  ];
}

function shown(value) {
  return Array.isArray(value) && value.some(isMessage)
    ? element("div", "nested", value.map(message))
    : block(value);
}

function state(value) {
  if (!isRecord(value) || !Object.keys(value).length) return shown(value);
  return Object.entries(value).map(([key, item]) => [label(key), shown(item)]);
}

function modelCall(call) {
  const prompt = call.prompt ?? [];
  const [read, written] = [call.read, call.written].map((n) => (n ?? 0).toLocaleString("en"));
  return [
    element("h4", "", `Model ${call.model ?? "call"}`, call.outcome !== "ran" && tag(call.outcome)),
    call.read && label(`${read} tokens read, ${written} written`),
    folded("Prompt", () => element("div", "nested", prompt.map(message)), false),
    call.standing && [label("standing guidance"), block(call.standing, "guidance")],
    call.guidance && [label("guidance"), block(call.guidance, "guidance")],
    call.reply && [label("reply"), block(call.reply)],
    call.requests && [label("asks for"), call.requests.map((request) => block(request))],
    call.error && block(call.error, "failed"),
  ];
}

function toolCall(call) {
  const outcome = call.outcome !== "ran" && call.outcome;
  return [
    element("h4", "", `Tool ${call.tool ?? ""}`, tag(outcome), tag(call.effect)),
    label("arguments"),
    block(call.arguments),
    call.error ? block(call.error, "failed") : [label("result"), block(call.result)],
  ];
}

function check(verdict) {
  if (!isRecord(verdict)) return label(verdict);
  return [
    element("h4", "", `Check ${verdict.check}`, tag(verdict.passed ? "passed" : "failed")),
    verdict.message && block(verdict.message),
  ];
}

function describe(mark) {
  const { attempt, index, entry } = stepOf(mark);
  const step = unpack(entry);
  const isResult = mark.classList.contains("result");
  const isReply = step.calls?.some((call) => call.reply === step.output);
  const tags = [...mark.classList].filter((name) => !["ran", "result", "unmatched"].includes(name));
  const facts = [
    attempts.length > 1 && `attempt ${attempt}`,
    !isResult && `step ${index}`,
    step.agent !== step.name && step.agent && `agent ${step.agent}`,
    step.ran_in < attempt && `ran in attempt ${step.ran_in}`,
    step.seconds && `${step.seconds} s`,
    step.reads && `read ${step.reads.join(", ")}`,
    step.goto && `went to ${step.goto.join(", ")}`,
  ];
  const parts = [
    element("h3", "", step.name, tags.map(tag)),
    label(facts.filter(Boolean).join(" · ")),
    step.error && block(step.error, "failed"),
    (step.checks ?? []).map(check),
    (step.calls ?? []).map((call) => ("arguments" in call ? toolCall(call) : modelCall(call))),
    step.output !== null && folded("Output", () => state(step.output), !isReply),
    step.input !== null && folded("Input", () => state(step.input), false),
  ];
  detail.replaceChildren(element("div", "", parts));
  detail.scrollTop = 0;
}

// The map of a long attempt

function share(mark, offset) {
  const { attempt, index } = stepOf(mark);
  return `${(100 * (index + offset)) / marks[attempt - 1].length}%`;
}

function drawMap(board, row) {
  function shape(name, attributes) {
    const made = document.createElementNS(board.namespaceURI, name);
    for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
    return made;
  }
  const line = (at, kind) => shape("line", { class: kind, x1: at, x2: at, y1: 0, y2: 16 });
  const map = shape("svg", { class: "map", "aria-hidden": "true" });
  let start = 0;
  row.forEach((mark, index) => {
    const fate = mark.classList[0];
    if (row[index + 1]?.classList[0] === fate) return;
    const width = `${(100 * (index + 1 - start)) / row.length}%`;
    map.append(shape("rect", { class: fate, x: share(row[start], 0), y: 4, width, height: 8 }));
    start = index + 1;
  });
  for (const mark of board.querySelectorAll(".blamed, .symptom, .error, .passed")) {
    map.append(line(share(mark, 0.5), mark.getAttribute("class")));
  }
  map.append(line(0, "here"));
  map.addEventListener("click", (event) => {
    const box = map.getBoundingClientRect();
    goTo(row[Math.floor(((event.clientX - box.left) / box.width) * row.length)]);
  });
  board.parentNode.before(map);
}

// Choosing a step

function bringIntoLane(mark) {
  const frame = mark.closest(".lanes");
  const [box, around] = [mark, frame].map((each) => each.getBoundingClientRect());
  if (box.left < around.left + frame.firstElementChild.offsetWidth || box.right > around.right) {
    frame.scrollLeft += box.left - (around.left + around.right) / 2;
  }
  if (box.top < around.top || box.bottom > around.top + frame.clientHeight) {
    frame.scrollTop += box.top - (around.top + around.bottom) / 2;
  }
}

// Each attempt is one stop for the Tab key.
function makeTabStop(mark) {
  mark.parentNode.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  mark.setAttribute("tabindex", "0");
  const here = mark.closest(".attempt").querySelector(".here");
  for (const end of ["x1", "x2"]) here?.setAttribute(end, share(mark, 0.5));
  bringIntoLane(mark);
}

function choose(mark) {
  if (!mark || mark === chosen) return;
  chosen?.setAttribute("aria-selected", "false");
  chosen = mark;
  mark.setAttribute("aria-selected", "true");
  makeTabStop(mark);
  describe(mark);
}

function goTo(mark) {
  if (!mark) return;
  choose(mark);
  mark.focus({ preventScroll: true });
  mark.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function inNextLane(row, index, direction) {
  const height = (mark) => mark.transform.baseVal[0].matrix.f * direction;
  const beyond = row.filter((mark) => height(mark) > height(row[index]));
  const distance = (mark) => Math.abs(stepOf(mark).index - index);
  return beyond.sort((a, b) => height(a) - height(b) || distance(a) - distance(b))[0];
}

function onStepKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !event.target.matches("g")) return;
  const { attempt, index } = stepOf(event.target);
  const row = marks[attempt - 1];
  const actions = {
    ArrowLeft: () => goTo(row[index - 1]),
    ArrowRight: () => goTo(row[index + 1]),
    ArrowUp: () => goTo(inNextLane(row, index, -1)),
    ArrowDown: () => goTo(inNextLane(row, index, 1)),
    PageUp: () => goTo(row[index - PAGE] ?? row[0]),
    PageDown: () => goTo(row[index + PAGE] ?? row.at(-1)),
    Home: () => goTo(row[0]),
    End: () => goTo(row.at(-1)),
    Enter: () => detail.focus(),
    b: () => goTo(boards[attempt - 1].querySelector(".blamed")),
    f: () => goTo(boards[attempt - 1].querySelector(".symptom")),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

function linked(hash) {
  return /^#step-\d+-\d+$/.test(hash) ? document.getElementById(hash.slice(1)) : null;
}

// Finding steps

// Inputs and prompts repeat the history, so a step matches only by what it did itself.
const INHERITED = ["input", "prompt"];

function matcher(wanted) {
  const known = new Map();
  const has = (text) => String(text).toLowerCase().includes(wanted);
  function test(position) {
    const entry = pool[position];
    if (!Array.isArray(entry)) return entry !== null && has(entry);
    if (entry[0] === "t") return has(unpack(position));
    const parts = entry.slice(1);
    const counts = (at) => entry[0] === "l" || (at % 2 && !INHERITED.includes(pool[parts[at - 1]]));
    return parts.some((part, at) => counts(at) && holds(part));
  }
  function holds(position) {
    if (!known.has(position)) known.set(position, test(position));
    return known.get(position);
  }
  const number = /^#(\d+)$/.exec(wanted);
  return (step) => (number ? step.index === Number(number[1]) : holds(step.entry));
}

function find() {
  const wanted = search.value.trim().toLowerCase();
  const matches = matcher(wanted);
  found = wanted ? marks.flat().filter((mark) => matches(stepOf(mark))) : [];
  const lit = new Set(found);
  for (const mark of marks.flat()) mark.classList.toggle("unmatched", !!wanted && !lit.has(mark));
  const count = found.length ? `${found.length} found; Enter shows the next` : "none found";
  form.querySelector("output").value = wanted && count;
  choose(found[0]);
}

// Wiring

for (const [position, board] of boards.entries()) {
  if (marks[position].length > PAGE) drawMap(board, marks[position]);
  const first = [".blamed", ".symptom", ".guided", "g:not(.kept)", "g"]
    .map((selector) => board.querySelector(selector))
    .find(Boolean);
  if (first) makeTabStop(first);
}
// On the page, not on the drawings: a focus listener would make each of them a stop for Tab.
document.addEventListener("focusin", (event) => choose(event.target.closest(".lanes g")));
document.addEventListener("click", (event) => {
  const target = linked(event.target.closest("a")?.hash ?? "");
  if (target) {
    event.preventDefault();
    target.closest(".attempt").scrollIntoView({ block: "center" });
  }
  const mark = target ?? event.target.closest(".lanes g");
  if (mark) history.replaceState(null, "", `#${mark.id}`);
  goTo(mark);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape" && event.target.closest("#detail, #find")) {
    event.preventDefault();
    goTo(chosen);
  } else {
    onStepKey(event);
  }
});
window.addEventListener("hashchange", () => goTo(linked(location.hash)));
search.addEventListener("input", find);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  choose(found[(found.indexOf(chosen) + 1) % found.length]);
});

const theme = document.getElementById("theme");
theme.addEventListener("click", () => {
  const root = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.className = (root.className || preferred) === "dark" ? "light" : "dark";
});
theme.hidden = form.hidden = false;

choose(document.querySelector(".lanes g[tabindex='0']"));
goTo(linked(location.hash));
