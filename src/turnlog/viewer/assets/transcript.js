// The left pane: every turn, with what the chosen call got of each message.

let drawn = new Map(); // each turn's section, by the turn's id
let marked = []; // the rows of parts, whose fate follows the chosen call
let anchors = []; // the live branch's rows and headings, by position
const sentHere = Object.assign(make("div.sent-here"), { tabIndex: -1 });

/** Draws the turns that have changed, so that the reader keeps their place while a turn runs. */
function drawTranscript() {
  const earlier = drawn;
  drawn = new Map();
  for (const turn of data.turns) {
    const compactions = (turn.parts ?? []).map((part) => compactionAt.get(part.position)?.status);
    const content = isServed && JSON.stringify([turn, compactions, data.page?.first]);
    const old = earlier.get(turn.id);
    drawn.set(turn.id, old?.content === content ? old : { ...turnSection(turn, old), content });
  }
  const sections = [...drawn.values()];
  const wanted = new Set(sections.map((section) => section.element));
  for (const child of [...$("turns").children]) if (!wanted.has(child)) child.remove();
  sections.forEach(({ element }, index) => {
    if (!element.isConnected) index ? sections[index - 1].element.after(element) : $("turns").prepend(element);
  });
  marked = sections.flatMap((section) => section.marked);
  anchors = sections.flatMap((section) => section.anchors);
  if (!sections.length) $("turns").append(make("p.empty", "Nothing has been said."));
}

function turnSection(turn, old) {
  const section = { marked: [], anchors: [] };
  section.element = stack(make("section"), turnRows(turn, turn.name, section, true));
  const folds = section.element.querySelectorAll("details");
  old?.element.querySelectorAll("details").forEach((fold, index) => folds[index]?.toggleAttribute("open", fold.open));
  return section;
}

function* turnRows(turn, name, section, live) {
  const heading = make("h3.turn", name, make("time", when(turn.time ?? 0)), statusChip(turn.status));
  if (live) section.anchors.push({ position: turn.position, element: heading });
  yield heading;
  for (const other of turn.alternatives ?? []) {
    const rows = turnRows(other, "Replaced turn", section, false);
    yield make("div.other", fill(folded("another version", other.parts?.[0]?.text ?? ""), rows));
  }
  let linked;
  for (const part of turn.parts ?? []) {
    const compaction = part.kind === "compaction" && compactionAt.get(part.position);
    const call = part.role === "assistant" && callBehind(part.position);
    const element = compaction ? divider(compaction, part) : partRow(part, call !== linked && call, section, live);
    linked = call || linked;
    // A regenerated turn shows a request that was stored before it.
    const position = Math.max(part.position, section.anchors.at(-1).position);
    if (live) section.anchors.push({ position, element });
    yield element;
  }
  const notes = notesView(turn);
  if (turn.error || notes) yield make("div.other", errorLine(turn.error), notes);
}

function partRow(part, call, section, live) {
  const open = () => openCall(callAt.get(call.position), { stay: true });
  const fate = make("span.fate");
  const element = row(
    part.kind === "tool" ? "tool" : part.role,
    [partView(part), errorLine(part.error), notesView(part)],
    call && button("link", call.name.toLowerCase(), open),
    part.erased && chip("redacted"),
    statusChip(part.status),
    fate,
  );
  section.marked.push({ part, element, fate, live });
  return element;
}

function divider(compaction, part) {
  const title = button("link", compaction.name, () => openCompaction(compactionAt.get(part.position)));
  const line = make("div.line", title, make("span.note", gain(compaction)), statusChip(part.status));
  if (compaction.status === "complete" && !data.page?.earlier) line.append(tally(sizes(effectOf(compaction))));
  const summary = part.text && folded("summary", part.text, make("pre", part.text));
  return make(`div.row.divider.${part.status ?? "complete"}`, make("div.body", line, summary, errorLine(part.error)));
}

function markTranscript(call, stay) {
  const fates = call.quoted && isPromptErased(call) ? new Map() : fatesAt(call);
  for (const entry of marked) {
    // A tool's row stands for its call and its result, and it is the result that gets shortened.
    const position = fates.has(entry.part.result) ? entry.part.result : entry.part.position;
    const fate = fates.get(position) ?? "unseen";
    if (fate === entry.shown) continue;
    entry.element.dataset.fate = entry.shown = fate;
    if (fate === "excluded") entry.fate.replaceChildren(chip(fate));
    else if (["kept", "unseen", "redacted"].includes(fate)) entry.fate.replaceChildren();
    else entry.fate.replaceChildren(button(`chip.${fate}`, fate, () => showCause(position, fate)));
  }
  $("tally").replaceChildren(tally(counted(fates)), data.page?.earlier ? make("span.note", "on this page") : "");
  sentHere.textContent = `${call.name} was sent here${call.abandoned ? ", on a branch that was later left" : ""}`;
  const hadFocus = document.activeElement === sentHere;
  const next = anchors[upTo(anchors, call.position - 1)];
  if (next) next.element.before(sentHere);
  else $("turns").append(sentHere);
  if (hadFocus) sentHere.focus({ preventScroll: true });
  if (!stay) reveal($("transcript"), sentHere, 0.6);
}

/** The compaction that gave a message its fate, or else the request, which then did so by itself. */
function showCause(position, fate) {
  const compaction = causeOf(position, fate, chosen);
  if (compaction) openCompaction(compaction);
  else openCall(chosen, { stay: true });
}

/** Shows the row of a message, or of one tool call in it. */
function showInTranscript(position, key) {
  if (!isOnPage(position)) return goToPage(position, `@${position}`);
  const rows = marked.filter(({ part }) => [part.position, part.result].includes(position) && (!key || part.key === key));
  const entry = rows.find((entry) => entry.live) ?? rows[0];
  if (!entry && messages.has(position)) {
    return notify(`Message @${position} is in no turn: it was taken back, or lies deeper in a replaced branch.`);
  }
  const element = (entry ?? anchors[Math.max(0, upTo(anchors, position) - 1)])?.element;
  if (element) highlight(element);
}

function highlight(element) {
  element.parentElement.closest("details")?.setAttribute("open", "");
  for (const fold of element.querySelectorAll("details")) fold.open = true;
  document.querySelector(".found")?.classList.remove("found");
  element.classList.add("found");
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  reveal($("transcript"), element, 0.2);
  bringIntoView($("transcript"));
}
