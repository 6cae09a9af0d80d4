// The left pane: every turn, with what the chosen call got of each message.

const marked = []; // rows whose fate follows the chosen call
const anchors = []; // the live branch's rows and headings, by position
const rowOf = new Map();
const sentHere = make("div.sent-here");

function drawTranscript() {
  data.turns.forEach((turn, index) => stack($("transcript"), turnRows(turn, `Turn ${index + 1}`, true)));
  if (!data.turns.length) $("transcript").append(make("p.empty", "Nothing has been said."));
}

function* turnRows(turn, name, live) {
  const heading = make("h3.turn", name, make("time", when(turn.time ?? 0)), statusChip(turn.status));
  if (live) anchors.push({ position: turn.position, element: heading });
  rowOf.set(turn.position, heading);
  yield heading;
  for (const other of turn.alternatives ?? []) {
    const first = textOf(other.parts?.[0]?.text);
    yield make("div.other", fill(folded("another version", first), turnRows(other, "Replaced turn", false)));
  }
  for (const part of turn.parts ?? []) {
    const compaction = part.kind === "compaction" && compactionAt.get(part.position);
    const element = compaction ? divider(compaction, part) : partRow(part);
    // A regenerated turn shows a request that was stored before it.
    if (live) anchors.push({ position: Math.max(part.position, anchors.at(-1).position), element });
    for (const position of [part.position, part.result]) {
      if (!rowOf.has(position) || rowOf.get(position).closest(".other")) rowOf.set(position, element);
    }
    yield element;
  }
  if (turn.error) yield make("div.other", errorLine(turn.error));
}

function partRow(part) {
  const call = callAt.get(messages.get(part.position)?.work ?? part.position);
  const link =
    call && !call.linked && button("link", call.name.toLowerCase(), () => choose(call, { stay: true }));
  if (link) call.linked = true;
  const fate = make("span.fate");
  const role = part.kind === "tool" ? "tool" : part.role;
  const content = [partView(part), errorLine(part.error)];
  const element = row(role, content, link, part.erased && chip("redacted"), statusChip(part.status), fate);
  marked.push({ part, element, fate });
  return element;
}

function divider(compaction, part) {
  const title = button("link", compaction.name, () => openCompaction(compaction));
  const line = make("div.line", title, make("span.note", gain(compaction)), statusChip(part.status));
  if (compaction.status === "complete") line.append(tally(sizes(effectOf(compaction))));
  const summary = textOf(part.text);
  return make(
    `div.row.divider.${part.status ?? "complete"}`,
    make(
      "div.body",
      line,
      summary && folded("summary", summary, make("pre", summary)),
      errorLine(part.error),
    ),
  );
}

function markTranscript(call, stay) {
  const fates = fatesAt(call);
  for (const entry of marked) {
    // A tool's row stands for its call and its result, and it is the result that gets shortened.
    const position = fates.has(entry.part.result) ? entry.part.result : entry.part.position;
    const fate = fates.get(position) ?? "unseen";
    if (fate === entry.shown) continue;
    entry.element.dataset.fate = entry.shown = fate;
    const why = () => openCompaction(causeOf(position, chosen));
    if (fate === "excluded") entry.fate.replaceChildren(chip(fate));
    else if (["kept", "unseen", "redacted"].includes(fate)) entry.fate.replaceChildren();
    else entry.fate.replaceChildren(button(`chip.${fate}`, fate, why));
  }
  $("tally").replaceChildren(tally(counted(fates)));
  sentHere.textContent = `${call.name} was sent here${call.abandoned ? ", on a branch that was later left" : ""}`;
  const next = anchors[upTo(anchors, call.position - 1)];
  if (next) next.element.before(sentHere);
  else $("transcript").append(sentHere);
  if (!stay) reveal($("transcript"), sentHere, 0.75);
}

function showInTranscript(position) {
  const element = rowOf.get(position) ?? anchors[Math.max(0, upTo(anchors, position) - 1)]?.element;
  if (!element) return;
  element.parentElement.closest("details")?.setAttribute("open", "");
  document.querySelector(".found")?.classList.remove("found");
  element.classList.add("found");
  reveal($("transcript"), element, 0.3);
}
