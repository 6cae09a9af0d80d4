// Choosing a call, by pointer, keyboard or the address's fragment.

let chosen;

function choose(call, { stay = false, byReader = true } = {}) {
  if (!call) return;
  chosen = call;
  markOnChart(call);
  showContext(call);
  markTranscript(call, stay);
  if (byReader || document.activeElement !== $("number")) $("number").value = call.label;
  $("previous").disabled = call === data.calls[0];
  $("next").disabled = call === data.calls.at(-1);
  if (!byReader) return;
  notify("");
  // Browsers refuse an address that changes many times a second.
  clearTimeout(choose.timer);
  choose.timer = setTimeout(() => history.replaceState(null, "", `#${call.id}`), 300);
}

const chooseIndex = (index) => choose(data.calls[Math.max(0, Math.min(index, data.calls.length - 1))]);
const step = (by) => chosen && chooseIndex(chosen.index + by);
const latestCall = () =>
  data.calls.findLast((call) => ["reply", "implied"].includes(call.purpose)) ?? data.calls.at(-1);

/** Goes to a call's number, to an id, or to a position as in `@12`. It says so where there is none. */
function goTo(name) {
  clearTimeout(choose.timer);
  const position = Number(/^@(\d{1,9})$/.exec(name)?.[1] ?? /^(\d{1,9})-./.exec(name)?.[1] ?? 0);
  const isIt = (item) => item.id === name || `@${item.position}` === name;
  const call = data.calls.find((call) => isIt(call) || call.label === name);
  const failure = data.failures.find(isIt);
  const compaction = data.compactions.find(isIt);
  const isShown = name[0] === "@" ? position <= data.events : [...data.messages, ...data.turns].some(isIt);
  const wasAskedFor = new URLSearchParams(location.search).get("at") === String(position);
  notify("");
  // A step has the id and the position of its first message, so those lead to the message too.
  if (call && (call.purpose !== "implied" || !position)) openCall(call);
  else if (failure) goToFailure(failure);
  else if (compaction) openCompaction(compaction);
  else if (position && position <= data.events && !isOnPage(position) && !wasAskedFor) goToPage(position, name);
  else if (position && isShown && isOnPage(position)) {
    choose(callNear(position) ?? data.calls[0], { stay: true, byReader: false });
    showInTranscript(position);
  } else if (data.page && /^\d{1,9}$/.test(name)) location.href = served("chat", { call: name });
  else notify(`There is no call “${name}” here.${chosen ? ` This is ${chosen.name.toLowerCase()}.` : ""}`);
}

function followAddress() {
  const name = new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
  if (name) goTo(name);
}

/** Goes on from the compaction that is open, or else from the chosen call, and round at the ends. */
function stepCompaction(forwards) {
  const { compactions } = data;
  if (!compactions.length) return notify(`No compactions${data.page ? " on this page" : ""}.`);
  const callAfter = (compaction) => data.calls[upTo(data.calls, compaction.end)] ?? data.calls.at(-1);
  const open = compactionAt.get(currentCompaction);
  const following = upTo(compactions, chosen?.position ?? 0);
  const index = open && callAfter(open) === chosen ? open.index + (forwards ? 1 : -1) : following - !forwards;
  const found = compactions.at(index % compactions.length);
  choose(callAfter(found), { stay: true });
  showInTranscript(found.position);
  openCompaction(found);
}

function nextFailure() {
  if (data.failures.length) goToFailure(data.failures[(currentFailure + 1) % data.failures.length]);
  else notify(`No failures${data.page ? " on this page" : ""}.`);
}

function focusTranscript() {
  (sentHere.isConnected ? sentHere : $("transcript")).focus({ preventScroll: true });
  reveal($("transcript"), sentHere, 0.6);
  bringIntoView($("transcript"));
}

function switchRaw() {
  if (!chosen) return;
  isRaw = !isRaw;
  showContext(chosen);
  showTab("context");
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
  ["/", () => ($("search").focus(), $("search").select())],
  ["r", switchRaw],
  ["t", focusTranscript],
  ["d", switchTheme],
  ["?", () => $("keys").showModal()],
  ...TABS.slice(0, 3).map((name, index) => [String(index + 1), () => focusTab(name)]),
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
  if (modified || event.target.matches("input") || $("keys").open) return;
  const action = (event.target === $("chart") && CHART_KEYS.get(event.key)) || KEYS.get(event.key);
  if (!action) return;
  event.preventDefault();
  action(event);
}

function showTotals() {
  const { Call: calls, Step: steps } = data.counts;
  const totals = [
    [noun(data.turns.length, "turn") + (data.page ? " on this page" : ""), number(data.turns.length)],
    [noun(data.messageCount, "message"), number(data.messageCount)],
    (calls || !steps) && [noun(calls, "call"), number(calls)],
    steps && [noun(steps, "step"), number(steps)],
    peakTokens() && ["input tokens", short(tokensOf(data.calls))],
    peakTokens() && ["peak", short(peakTokens())],
  ];
  $("totals").replaceChildren(
    ...totals.filter(Boolean).map(([name, value]) => make("div", make("dt", name), make("dd", value))),
  );
  $("title").textContent = data.info.title ?? data.info.id;
  $("events").textContent = `${plural(data.events, "event")} · head ${data.head.slice(0, 12)}`;
  $("events").title = data.head;
  $("live").hidden = !isServed || data.turns.at(-1)?.status !== "running";
  $("compactions-tab").lastChild.textContent = number(data.compactions.length);
  $("failures-tab").lastChild.textContent = number(data.failures.length);
  $("failures-tab").classList.toggle("alarming", data.failures.some(({ status }) => status === "error"));
  $("count").textContent = data.page ? "" : `of ${number(calls || steps)}`;
  $("chart").ariaValueMax = data.calls.length;
}

function draw() {
  showTotals();
  showPaging();
  if ($("compactions").shows !== data.events) $("compactions").replaceChildren();
  $("compactions").shows = data.events;
  $("failures").replaceChildren();
  showTab(currentTab);
  $("compactions").querySelectorAll(".entry").forEach((card, index) => (data.compactions[index].card = card));
  drawTranscript();
  $("timeline").hidden = $("raw").hidden = !data.calls.length;
  if (data.calls.length) return drawChart();
  const note = data.page
    ? "No call was made on this page."
    : "No call has been made. This is what the first one would get.";
  $("facts").replaceChildren(make("p.note", note));
  listSent(data.page ? [] : messagesIn(data.context));
}

function listen() {
  const point = (event) => {
    const call = callUnder(event);
    $("hover").textContent = describe(call);
    if (event.buttons === 1 && call !== chosen) choose(call);
  };
  $("chart").addEventListener("pointerdown", point);
  $("chart").addEventListener("pointermove", point);
  $("chart").addEventListener("pointerleave", () => ($("hover").textContent = ""));
  $("previous").addEventListener("click", () => step(-1));
  $("next").addEventListener("click", () => step(1));
  $("number").addEventListener("keydown", ({ key }) => {
    const name = $("number").value.trim();
    if (key !== "Enter" && key !== "Escape") return;
    $("chart").focus();
    $("number").value = chosen.label;
    if (key === "Enter" && name) goTo(name);
  });
  $("search").addEventListener("input", () => {
    clearTimeout(search.timer);
    search.timer = setTimeout(search, data.page ? 500 : 120);
  });
  $("search").addEventListener("keydown", async ({ key }) => {
    if (key === "Escape") $("search").blur();
    if (key !== "Enter") return;
    clearTimeout(search.timer);
    await search();
    $("found").querySelector("button")?.focus();
  });
  $("raw").addEventListener("click", switchRaw);
  $("load").addEventListener("click", () => loadWholeRequest(chosen));
  $("theme").addEventListener("click", switchTheme);
  $("help").addEventListener("click", () => $("keys").showModal());
  for (const name of TABS) $(`${name}-tab`).addEventListener("click", () => showTab(name));
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
  addEventListener("resize", () => chosen && (drawChart(), markOnChart(chosen)));
}

load(JSON.parse($("data").textContent));
listen();
draw();
choose(latestCall(), { byReader: false });
followAddress();
if (isServed) setTimeout(follow, POLL_MS);
