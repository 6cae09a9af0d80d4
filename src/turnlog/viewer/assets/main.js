// Choosing a call, by pointer, keyboard or the address's fragment.

let chosen;

function choose(call, { stay = false } = {}) {
  if (!call) return;
  chosen = call;
  markOnChart(call);
  showContext(call);
  markTranscript(call, stay);
  $("number").value = call.index + 1;
  $("previous").disabled = call === data.calls[0];
  $("next").disabled = call === data.calls.at(-1);
  remember();
}

// Browsers refuse an address that changes many times a second.
function remember() {
  clearTimeout(remember.timer);
  remember.timer = setTimeout(() => history.replaceState(null, "", `#${chosen.id}`), 300);
}

const chooseIndex = (index) => choose(data.calls[Math.max(0, Math.min(index, data.calls.length - 1))]);
const step = (by) => chosen && chooseIndex(chosen.index + by);
const addressed = () => data.calls.find((call) => `#${call.id}` === location.hash);

function stepCompaction(forwards) {
  const after = (compaction) => Math.min(upTo(data.calls, compaction.end), data.calls.length - 1);
  const found = forwards
    ? data.compactions.find((compaction) => after(compaction) > chosen?.index)
    : data.compactions.findLast((compaction) => after(compaction) < chosen?.index);
  if (found) chooseIndex(after(found));
  openCompaction(found);
}

let failureIndex = -1;
function nextFailure() {
  if (data.failures.length) goToFailure(data.failures[++failureIndex % data.failures.length]);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

function focusTab(name) {
  showTab(name);
  $(name).focus();
}

const KEYS = new Map([
  ["ArrowLeft", (event) => step(event.shiftKey ? -10 : -1)],
  ["ArrowRight", (event) => step(event.shiftKey ? 10 : 1)],
  ["[", () => stepCompaction(false)],
  ["]", () => stepCompaction(true)],
  ["f", nextFailure],
  ["g", () => ($("number").focus(), $("number").select())],
  ["t", () => $("transcript").focus()],
  ["d", switchTheme],
  ["?", () => $("keys").showModal()],
  ...TABS.map((name, index) => [String(index + 1), () => focusTab(name)]),
]);
const CHART_KEYS = new Map([
  ["Home", () => chooseIndex(0)],
  ["End", () => chooseIndex(Infinity)],
  ["ArrowDown", () => step(-1)],
  ["ArrowUp", () => step(1)],
]);

function onKey(event) {
  // Many layouts type brackets with AltGr or Option; other modified keys are the browser's.
  const modified = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
  if (modified || event.target === $("number") || $("keys").open) return;
  const action = (event.target === $("chart") && CHART_KEYS.get(event.key)) || KEYS.get(event.key);
  if (!action) return;
  event.preventDefault();
  action(event);
}

function showTotals() {
  const totals = [
    ["turns", number(data.turns.length)],
    ["messages", number(data.messageCount)],
    [numbered.Step ? "steps" : "calls", number(data.calls.length)],
    ["input tokens", short(tokensOf(data.calls))],
    ["peak", short(peak)],
  ];
  fill(
    $("totals"),
    totals.map(([name, value]) => make("div", make("dt", name), make("dd", value))),
  );
  $("compactions-tab").lastChild.textContent = number(data.compactions.length);
  $("failures-tab").lastChild.textContent = number(data.failures.length);
  $("count").textContent = `of ${number(data.calls.length)}`;
  $("chart").ariaValueMax = $("number").max = data.calls.length;
}

function listenToChart() {
  const follow = (event) => {
    const call = callUnder(event);
    $("hover").textContent = describe(call);
    if (event.buttons === 1 && call !== chosen) choose(call);
  };
  $("chart").addEventListener("pointerdown", follow);
  $("chart").addEventListener("pointermove", follow);
  $("chart").addEventListener("pointerleave", () => ($("hover").textContent = ""));
  $("previous").addEventListener("click", () => step(-1));
  $("next").addEventListener("click", () => step(1));
  $("number").addEventListener("change", () => chooseIndex(Math.round($("number").value) - 1));
  $("number").addEventListener(
    "keydown",
    (event) => ["Enter", "Escape"].includes(event.key) && $("chart").focus(),
  );
  addEventListener("hashchange", () => choose(addressed()));
  addEventListener("resize", () => (drawChart(), markOnChart(chosen)));
}

addEventListener("keydown", onKey);
$("theme").addEventListener("click", switchTheme);
$("help").addEventListener("click", () => $("keys").showModal());
for (const name of TABS) $(`${name}-tab`).addEventListener("click", () => showTab(name));

showTotals();
showTab("context");
drawTranscript();
if (data.calls.length) {
  drawChart();
  listenToChart();
  choose(
    addressed() ??
      data.calls.findLast((call) => ["reply", "implied"].includes(call.purpose)) ??
      data.calls.at(-1),
  );
} else {
  $("timeline").hidden = true;
  $("call").append(make("p.note", "No call has been made. This is what the first one would get."));
  stack($("sent"), messagesIn(data.context).map(sentRow));
}
