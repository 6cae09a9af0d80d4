// The page's data. Python has worked out every context and fate; this file only unpacks them.

const isServed = "served" in document.body.dataset;
const byPosition = (list) => new Map(list.map((item) => [item.position, item]));
const tokensOf = (list) => list.reduce((sum, item) => sum + (item.tokens ?? 0), 0);
const TEXT_KEYS = new Set(["text", "arguments", "raw", "summary"]);

let data, messages, fieldsAt, callAt, compactionAt;

/** Puts each text in the place of its number. */
function withTexts(value, texts = value.texts) {
  for (const [key, inner] of Object.entries(value)) {
    if (TEXT_KEYS.has(key) && typeof inner === "number") value[key] = texts[inner];
    else if (inner && typeof inner === "object" && !["texts", "lists", "info"].includes(key)) withTexts(inner, texts);
  }
  return value;
}

/** Nothing counts what came before a later page, so there things go by their position in the log. */
const labelOf = (item, count) => (data.page?.earlier ? `@${item.position}` : String(count));

function load(given) {
  data = withTexts(given);
  messages = byPosition(data.messages);
  fieldsAt = byPosition(data.fields);
  callAt = byPosition(data.calls);
  compactionAt = byPosition(data.compactions);

  // Recorded calls are numbered as `turnlog calls` numbers them, and an imported log's steps apart from those.
  const counts = (data.counts = { Call: 0, Step: 0 });
  const hasCalls = data.calls.some((call) => call.purpose !== "implied");
  data.calls.forEach((call, index) => {
    const kind = call.purpose === "implied" ? "Step" : "Call";
    const label = labelOf(call, ++counts[kind]);
    const mark = kind === "Step" && hasCalls && !data.page?.earlier ? "s" : "";
    Object.assign(call, { index, name: `${kind} ${label}`, label: mark + label });
    call.tokens ??= call.estimate ?? 0;
  });
  data.compactions.forEach((compaction, index) => {
    Object.assign(compaction, { index, name: `Compaction ${labelOf(compaction, index + 1)}` });
  });
  data.turns.forEach((turn, index) => (turn.name = `Turn ${labelOf(turn, index + 1)}`));
  for (const { kind, position, status, error } of data.failures) {
    const work = callAt.get(position) ?? compactionAt.get(position);
    if (work && kind !== "tool" && status !== "recovered") work.status = status;
    if (work && kind !== "tool") work.error ??= error;
  }
}

/** How many items of a list, in order of position, lie at or before one. */
function upTo(list, position) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (list[middle].position <= position) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The last call that was sent at or before a position. */
const callNear = (position) => data.calls[upTo(data.calls, position) - 1];

/** The call that a stored reply came from, if it came from one. */
function callBehind(position) {
  const message = messages.get(position);
  if (message?.work) return callAt.get(message.work);
  const near = callNear(position);
  return near?.purpose === "implied" || near?.position === position ? near : undefined;
}

const isOnPage = (position) => !data.page || (position >= data.page.first && position <= data.page.last);

/** A list of numbers that `lists.py` packed as its difference from an earlier one. */
function unpack(number) {
  const steps = [];
  for (; number; number = data.lists[number][0]) steps.push(data.lists[number]);
  const items = [];
  for (const [, shared, ranges] of steps.reverse()) {
    items.length = shared;
    for (const [start, stop] of ranges) for (let item = start; item < stop; item++) items.push(item);
  }
  return items;
}

const messagesIn = (number) => unpack(number).map((index) => data.messages[index]);

const FATES = ["kept", "shortened", "summarised", "dropped", "excluded", "redacted"];

/** The fate of each message of a call's history, by position. */
function fatesAt(call) {
  const fates = new Map();
  for (const [fate, list] of call.fates ?? []) {
    for (const message of messagesIn(list)) fates.set(message.position, fate);
  }
  return fates;
}

/** The messages of the context before a compaction, by what it did with them. */
function effectOf(compaction) {
  const lists = new Map(compaction.effect);
  return new Map(FATES.map((fate) => [fate, messagesIn(lists.get(fate))]));
}

/** The last compaction before a call that gave a message this fate. */
function causeOf(position, fate, call) {
  const isIt = (message) => (message.standsFor ?? message.position) === position;
  return unpack(call.compactions)
    .map((start) => compactionAt.get(start))
    .findLast((found) => found?.effect?.some(([its, list]) => its === fate && messagesIn(list).some(isIt)));
}

function counted(fates) {
  const counts = new Map(FATES.map((fate) => [fate, 0]));
  for (const fate of fates.values()) counts.set(fate, counts.get(fate) + 1);
  return counts;
}
