// The right pane's tabs, and two of them: what each compaction did, and what failed.

const TABS = ["context", "compactions", "failures", "found"];
const WORST_SHOWN = 10;
let currentTab = "context";
let currentCompaction; // its position
let currentFailure = -1;

function showTab(name) {
  currentTab = name;
  for (const tab of TABS) {
    $(tab).hidden = tab !== name;
    $(`${tab}-tab`).ariaSelected = tab === name;
  }
  $("about").textContent = name === "context" ? "what the model got" : data.page && name !== "found" ? "on this page" : "";
  if (name === "compactions" && !$(name).firstChild) list(name, compactionCards());
  if (name === "failures" && !$(name).firstChild) list(name, data.failures.map(failureCard));
}

function list(name, cards) {
  fill($(name), cards.length ? cards : [make("p.empty", `No ${name}${data.page ? " on this page" : ""}.`)]);
}

/** The names that a call's reply used and its context no longer held, by the compaction that took them. */
function lackedLines(call) {
  const numbers = new Set((call.lacked ?? []).map((lacked) => lacked.compaction));
  return [...numbers].map((taker) => {
    const compaction = data.compactions[taker - 1];
    const names = call.lacked.filter((lacked) => lacked.compaction === taker).map((lacked) => lacked.name);
    const cause = button("link", compaction.name.toLowerCase(), () => openCompaction(compaction));
    return make("p.note.lacked", "Lacked ", make("code", names.join(", ")), ", taken by ", cause);
  });
}

const compactionCards = () => [data.bill && measuresCard(), ...data.compactions.map(compactionCard)].filter(Boolean);

/** The two measures that `turnlog rebuild` gives for what was recorded, and the worst calls. */
function measuresCard() {
  const { dollars, tokens = 0, calls = 0 } = data.bill;
  const bill = dollars ? `$${dollars.toFixed(dollars < 1 ? 4 : 2)}` : `${number(tokens)} weighted tokens`;
  const lacking = data.calls.filter((call) => call.lacked).sort((a, b) => b.lacked.length - a.lacked.length);
  const worst = lacking
    .slice(0, WORST_SHOWN)
    .map((call) => make("div", button("link", call.name, () => openCall(call)), ...lackedLines(call)));
  const facts = `Bill: ${bill} · ${number(lacking.length)} of ${plural(calls, "call")} lacked a name`;
  return make("section.measures", make("p", facts), ...worst);
}

function compactionCard(compaction) {
  const how = [
    compaction.strategy,
    compaction.trigger,
    compaction.calls && plural(compaction.calls, "model call"),
  ];
  const next = data.calls[upTo(data.calls, compaction.end)];
  const card = make(
    "article.entry",
    make(
      "div.line",
      make("h3", compaction.name),
      statusChip(compaction.status),
      compaction.over && chip("error", "still too large"),
      make("span", gain(compaction)),
      make("time.note", when(compaction.time ?? 0)),
    ),
    make(
      "div.line.note",
      how.filter(Boolean).join(" · "),
      next && button("link", `next: ${next.name.toLowerCase()}`, () => openCall(next)),
    ),
    errorLine(compaction.error),
  );
  if (compaction.status === "complete") {
    const effect = effectOf(compaction);
    const { summary } = compaction;
    card.append(shares(sizes(effect)));
    for (const [fate, affected] of effect) if (affected.length) card.append(affectedList(fate, affected));
    if (summary) card.append(folded("summary", summary, make("pre", summary)));
  }
  card.classList.toggle("current", compaction.position === currentCompaction);
  return (compaction.card = card);
}

function affectedList(fate, affected) {
  const tokens = tokensOf(affected);
  const details = make(
    "details.fold.affected",
    make(
      "summary",
      chip(fate, `${number(affected.length)} ${fate}`),
      make("span.note", `about ${plural(tokens, "token")} before`),
    ),
  );
  const line = (message) => {
    const preview = (message.parts ?? [])
      .map((part) => `${part.name ?? ""} ${oneLine(part.text ?? "")}`)
      .join(" ");
    const label = make(
      "span.preview",
      make("b", message.stamp === "summary" ? "summary" : message.role),
      preview,
    );
    return button("brief", label, () => showInTranscript(message.standsFor ?? message.position));
  };
  details.addEventListener("toggle", () => stack(details, affected.map(line)), { once: true });
  return details;
}

function openCompaction(compaction) {
  currentCompaction = compaction.position;
  showTab("compactions");
  document.querySelector(".entry.current")?.classList.remove("current");
  compaction.card.classList.add("current");
  reveal($("compactions"), compaction.card, 0);
  bringIntoView($("compactions"));
}

/** The call that failed, the one that asked for a tool, or a turn's last. */
function callOfFailure({ kind, position, asked }) {
  if (kind === "tool") return asked && callBehind(asked);
  if (kind !== "turn") return callAt.get(position);
  const turn = data.turns.find((turn) => turn.position === position);
  const last = turn && callNear(turn.end);
  return last?.position > position ? last : undefined;
}

function failureCard(failure) {
  const { kind, position } = failure;
  const call = callOfFailure(failure);
  const named = { call: callAt, reply: callAt, compaction: compactionAt }[kind]?.get(position);
  const turn = kind === "turn" && data.turns.find((turn) => turn.position === position);
  const name = (named || turn)?.name ?? `${kind[0].toUpperCase()}${kind.slice(1)} ${failure.name ?? `@${position}`}`;
  const line = make(
    "div.line",
    make("h3", button("link", name, () => goToFailure(failure))),
    chip(failure.status),
    call && call !== named && button("link.note", `in ${call.name.toLowerCase()}`, () => openCall(call)),
    make("time.note", when(failure.time ?? 0)),
  );
  const unexplained = failure.status === "error" && make("p.note", "No cause is on record.");
  return make("article.entry", line, errorLine(failure.error) || unexplained);
}

function goToFailure(failure) {
  const call = callOfFailure(failure);
  currentFailure = data.failures.indexOf(failure);
  if (call?.position === failure.position) return openCall(call);
  choose(call, { stay: true });
  if (failure.kind === "compaction") openCompaction(compactionAt.get(failure.position));
  showInTranscript(failure.asked ?? failure.row ?? failure.position, failure.key);
}
