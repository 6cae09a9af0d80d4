// Input tokens per call: a few paths, however many calls there are.

const MARGIN = { left: 44, right: 8, top: 16, bottom: 20 };
const peakTokens = () => data.calls.reduce((most, call) => Math.max(most, call.tokens), 0);
const BARS = { error: "failed", cancelled: "cancelled", summary: "summary" };
const cursor = shape("g", { class: "cursor" });
let scale;

function shape(tag, attributes, text) {
  const element = document.createElementNS($("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text) element.textContent = text;
  return element;
}

/** The least of 1, 2 and 5 times a power of ten that reaches a value. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

function drawChart() {
  const { width, height } = $("chart").getBoundingClientRect();
  const peak = peakTokens();
  const slot = Math.min((width - MARGIN.left - MARGIN.right) / data.calls.length, 96);
  const floor = height - MARGIN.bottom;
  const x = (index) => MARGIN.left + index * slot;
  const y = (tokens) => floor - (tokens / Math.max(peak, 1)) * (floor - MARGIN.top);
  const gap = slot < 4 ? 0 : Math.max(1, slot / 6);
  const bar = (call, tokens, least = 0) =>
    `M${x(call.index) + gap / 2} ${floor}V${Math.min(y(tokens), floor - 2)}` +
    `h${Math.max(slot - gap, least)}V${floor}z`;
  scale = { x, slot, floor, bar };

  const paths = {
    grid: "",
    fresh: "",
    cached: "",
    summary: "",
    failed: "",
    cancelled: "",
    cuts: "",
    compaction: "",
    broken: "",
  };
  const labels = [];
  for (let tokens = 0; tokens <= peak; tokens += roundUp(peak / 4)) {
    paths.grid += `M${MARGIN.left} ${Math.round(y(tokens)) + 0.5}H${width - MARGIN.right}`;
    labels.push(shape("text", { x: MARGIN.left - 8, y: y(tokens) + 4, class: "end" }, short(tokens)));
  }
  const every = roundUp((data.page?.earlier ? 72 : 48) / slot);
  for (let n = every; n <= data.calls.length && x(n - 0.5) < width - 14; n += every) {
    labels.push(shape("text", { x: x(n - 0.5), y: height - 4 }, data.calls[n - 1].label));
  }
  for (const call of data.calls) {
    const kind = BARS[call.status] ?? BARS[call.purpose] ?? "fresh";
    paths[kind] += bar(call, call.tokens, kind === "fresh" ? 0 : 1.5);
    if (kind === "fresh" && call.usage?.cached_tokens) paths.cached += bar(call, call.usage.cached_tokens);
  }
  for (const compaction of data.compactions) {
    const at = x(upTo(data.calls, compaction.end));
    paths.cuts += `M${at} 10V${floor}`;
    paths[compaction.status === "complete" ? "compaction" : "broken"] += `M${at} 1l5 5-5 5-5-5z`;
  }
  const drawn = Object.entries(paths).map(([name, d]) => shape("path", { class: name, d }));
  $("chart").replaceChildren(...drawn, ...labels, cursor);
  for (const entry of document.querySelectorAll(".legend li")) entry.hidden = !paths[entry.className];
}

function markOnChart(call) {
  const { x, slot, floor } = scale;
  const width = Math.max(slot, 3);
  const left = x(call.index + 0.5) - width / 2;
  cursor.replaceChildren(
    shape("rect", { x: left, y: 2, width, height: floor - 2, rx: Math.min(3, width / 4) }),
    shape("path", { d: scale.bar(call, call.tokens, 1.5) }),
  );
  $("chart").ariaValueNow = call.index + 1;
  $("chart").ariaValueText = describe(call);
}

const describe = (call) => `${call.name}: ${call.tokens ? plural(call.tokens, "token") : "size not recorded"}`;

function callUnder(pointer) {
  const index = Math.floor(
    (pointer.clientX - $("chart").getBoundingClientRect().left - MARGIN.left) / scale.slot,
  );
  return data.calls[Math.max(0, Math.min(index, data.calls.length - 1))];
}
