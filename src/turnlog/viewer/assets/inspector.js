// The right pane: what the chosen call sent, what each compaction did, and what failed.

const TABS = ["context", "compactions", "failures"];
const NOTES = {
  implied:
    "No request was recorded. This is the context as far as the log tells, with no system prompt or tools.",
  side: "A side call: its reply is in neither the transcript nor the context.",
  summary:
    "A summariser's request. It quotes from the messages below; turnlog replay prints it word for word.",
};
const WORST_SHOWN = 10;
const sentRows = new Map();
let listed = [];

function showTab(name) {
  for (const tab of TABS) {
    $(tab).hidden = tab !== name;
    $(`${tab}-tab`).ariaSelected = tab === name;
  }
  $("about").textContent = name === "context" ? "what the model got" : "";
  if (name === "compactions" && !$(name).firstChild) list(name, compactionCards());
  if (name === "failures" && !$(name).firstChild) list(name, data.failures.map(failureCard));
}

const list = (name, cards) => fill($(name), cards.length ? cards : [make("p.empty", `No ${name}.`)]);

function showContext(call) {
  const { input_tokens: reported, cached_tokens: cached, output_tokens: output } = call.usage ?? {};
  const facts = [
    call.tokens && `${number(call.tokens)} tokens in${reported ? "" : " (estimated)"}`,
    cached && `${number(cached)} cached`,
    output && `${number(output)} out`,
    call.stop,
  ];
  $("call").replaceChildren(
    make(
      "div.line",
      make("h3", call.name),
      statusChip(call.status),
      make("span", facts.filter(Boolean).join(" · ")),
      make("code.note", call.id),
    ),
    ...[
      errorLine(call.error),
      NOTES[call.purpose] && make("p.note", NOTES[call.purpose]),
      call.partial && make("p.note", "The provider held more of the history than this request shows."),
      ...lackedLines(call),
    ].filter(Boolean),
  );
  $("fields").replaceChildren(...fieldRows(call));

  // Neighbouring calls mostly begin alike, so only the rows that differ are replaced.
  const sent = messagesIn(call.sent);
  let same = 0;
  while (same < sent.length && sent[same] === listed[same]) same++;
  for (let extra = listed.length - same; extra > 0; extra--) {
    const block = $("sent").lastChild;
    block.lastChild.remove();
    if (!block.firstChild) block.remove();
  }
  stack($("sent"), sent.slice(same).map(sentRow));
  listed = sent;
  $("context-tab").lastChild.textContent = number(sent.length);
}

function fieldRows(call) {
  const groups = (call.fields ?? []).map((position) => fieldsAt.get(position) ?? {});
  const fields = groups.flatMap((group) => group.fields ?? []).map(([name, text]) => [name, textOf(text)]);
  const isLong = ([, text]) => text.length > 40;
  const brief = fields
    .filter((field) => !isLong(field))
    .map(([name, text]) => make("span.field", make("b", name), " ", text));
  const content = fields.filter(isLong).map(([name, text]) => folded(name, text, make("pre", text)));
  if (brief.length) content.unshift(fill(make("div.line"), brief));
  if (groups.some((group) => group.erased)) content.push(chip("redacted"));
  return content.length ? [row("request", content)] : [];
}

function sentRow(message) {
  if (sentRows.get(message)?.isConnected === false) return sentRows.get(message);
  let origin;
  if (message.original) origin = chip("shortened");
  else if (message.stamp) origin = chip("summarised", message.stamp);
  else if (message.derived && (message.sources || message.role !== "system")) origin = chip("rewritten");
  const source = message.derived ? message.original : message.position;
  const element = row(
    message.role,
    message.erased ? [chip("redacted")] : (message.parts ?? []).map(partView),
    origin,
    message.tokens && make("span.note", `${number(message.tokens)} tok`),
    source && button("link", `#${source}`, () => showInTranscript(source)),
  );
  if (origin) element.dataset.fate = origin.classList[1];
  element.dataset.position = message.position;
  sentRows.set(message, element);
  return element;
}

/** The names that a call's reply used and its context no longer held, by the compaction that took them. */
function lackedLines(call) {
  const numbers = new Set((call.lacked ?? []).map((lacked) => lacked.compaction));
  return [...numbers].map((taker) => {
    const compaction = data.compactions[taker - 1];
    const names = call.lacked.filter((lacked) => lacked.compaction === taker).map((lacked) => lacked.name);
    const link = button("link", compaction.name.toLowerCase(), () => openCompaction(compaction));
    return make("p.note.lacked", "Lacked ", make("code", names.join(", ")), ", taken by ", link);
  });
}

const compactionCards = () => data.compactions.length ? [measuresCard(), ...data.compactions.map(compactionCard)] : [];

/** The two measures that `turnlog rebuild` gives for what was recorded, and the worst calls. */
function measuresCard() {
  const { dollars, tokens = 0, calls = 0 } = data.bill ?? {};
  const bill = dollars ? `$${dollars.toFixed(dollars < 1 ? 4 : 2)}` : `${number(tokens)} weighted tokens`;
  const lacking = data.calls.filter((call) => call.lacked).sort((a, b) => b.lacked.length - a.lacked.length);
  const open = (call) => {
    choose(call);
    showTab("context");
  };
  const worst = lacking
    .slice(0, WORST_SHOWN)
    .map((call) => make("div", button("link", call.name, () => open(call)), ...lackedLines(call)));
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
      next && button("link", `next: ${next.name.toLowerCase()}`, () => choose(next)),
    ),
    errorLine(compaction.error),
  );
  if (compaction.status === "complete") {
    const effect = effectOf(compaction);
    const summary = textOf(compaction.summary);
    card.append(shares(sizes(effect)));
    for (const [fate, affected] of effect) if (affected.length) card.append(affectedList(fate, affected));
    if (summary) card.append(folded("summary", summary, make("pre", summary)));
  }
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
      .map((part) => `${part.name ?? ""} ${oneLine(textOf(part.text))}`)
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
  if (!compaction) return;
  showTab("compactions");
  document.querySelector(".entry.current")?.classList.remove("current");
  compaction.card.classList.add("current");
  reveal($("compactions"), compaction.card, 0);
}

/** The call that failed or, for other work, the last one that was sent before it ended or began. */
const callNear = (position) => data.calls[Math.max(0, upTo(data.calls, position) - 1)];

function failureCard(failure) {
  const { name = `${failure.kind[0].toUpperCase()}${failure.kind.slice(1)} #${failure.position}` } =
    callAt.get(failure.position) ?? compactionAt.get(failure.position) ?? {};
  const title = button("link", name, () => goToFailure(failure));
  const line = make(
    "div.line",
    make("h3", title),
    chip(failure.status),
    make("time.note", when(failure.time ?? 0)),
  );
  return make("article.entry", line, errorLine(failure.error));
}

function goToFailure(failure) {
  const call = callAt.get(failure.position);
  choose(call ?? callNear(failure.position), { stay: !call });
  if (call) showTab("context");
  else showInTranscript(failure.position);
}
