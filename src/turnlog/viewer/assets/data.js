// The page's data. Python has worked out every context and fate; this file only unpacks them.

const data = JSON.parse(document.getElementById("data").textContent);
const textOf = (index) => data.texts[index ?? 0];
const byPosition = (list) => new Map(list.map((item) => [item.position, item]));
const tokensOf = (list) => list.reduce((sum, item) => sum + (item.tokens ?? 0), 0);

const messages = byPosition(data.messages);
const fieldsAt = byPosition(data.fields);
const callAt = byPosition(data.calls);
const compactionAt = byPosition(data.compactions);

// Recorded calls are numbered as `turnlog calls` numbers them, and an imported log's steps apart from those.
const numbered = { Call: 0, Step: 0 };
data.calls.forEach((call, index) => {
  const noun = call.purpose === "implied" ? "Step" : "Call";
  const reply = call.purpose === "implied" ? messages.get(call.position) : {};
  Object.assign(call, {
    index,
    name: `${noun} ${++numbered[noun]}`,
    tokens: call.tokens ?? call.estimate ?? 0,
  });
  call.usage ??= reply.usage;
});
data.compactions.forEach((compaction, index) => (compaction.name = `Compaction ${index + 1}`));
for (const failure of data.failures) {
  const call = callAt.get(failure.position);
  if (call) call.status = failure.status;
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

/** The last compaction before a call that lists a message as anything but kept. */
function causeOf(position, call) {
  const isIt = (message) => (message.standsFor ?? message.position) === position;
  return unpack(call.compactions)
    .map((start) => compactionAt.get(start))
    .findLast(({ effect = [] }) => effect.some(([fate, list]) => fate !== "kept" && messagesIn(list).some(isIt)));
}

function counted(fates) {
  const counts = new Map(FATES.map((fate) => [fate, 0]));
  for (const fate of fates.values()) counts.set(fate, counts.get(fate) + 1);
  return counts;
}
