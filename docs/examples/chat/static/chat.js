// The page holds one transcript, and changes it only by the updates that follow its cursor.

const $ = (id) => document.getElementById(id);
if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const chat = `chats/${encodeURIComponent(location.hash.slice(1))}`;
const drawn = new WeakMap(); // a turn that has not changed keeps its element
let { turns, cursor, earlier } = await api(chat);

// The same steps as `Update.apply` in Python.
function apply(update) {
  turns = turns.filter((turn) => !update.removed.includes(turn.id));
  for (const turn of update.turns) {
    const at = turns.findIndex((old) => old.id === turn.id);
    if (at >= 0) turns[at] = { ...turn, parts: [...turns[at].parts.slice(0, update.keep), ...turn.parts] };
    else if (!turns.length || turn.position > turns.at(-1).position) turns.push(turn);
  }
  const turn = turns.find((turn) => turn.id === update.turn_id);
  if (!turn || !update.text) return; // This page shows a tool call once its arguments are whole.
  const { kind, text, reply_id } = update;
  const end = turn.parts.findLastIndex((part) => part.status !== "queued") + 1;
  const last = turn.parts[end - 1];
  if (last?.message_id === reply_id && last.kind === kind) last.text += text;
  else turn.parts.splice(end, 0, { kind, text, message_id: reply_id, role: "assistant", status: "running" });
  drawn.delete(turn);
}

async function api(path, body) {
  const headers = { "content-type": "application/json" };
  const post = { method: "POST", headers, body: JSON.stringify(body) };
  const send = () => fetch(path, body === undefined ? {} : post);
  // A request with a key is safe to send again: it starts at most one turn.
  const response = await (body?.key ? send().catch(send) : send());
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function act(path, body = null) {
  $("problem").textContent = "";
  try {
    await api(`${chat}/${path}`, body);
    return true;
  } catch (error) {
    $("problem").textContent = error.message;
    return false;
  }
}

const ask = (text, replace) => act("turns", { text, replace, key: crypto.randomUUID() });

// Strings become text nodes, so nothing that anyone wrote is read as HTML.
function el(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

const button = (label, onclick, look = "quiet") => Object.assign(el("button", look, label), { onclick });

function drawPart(turn, part) {
  if (part.kind === "compaction") {
    const label = { running: "Compacting", complete: "Earlier turns were summarised for the model" };
    const bar = part.status === "running" && Object.assign(el("progress", ""), { value: part.progress ?? 0 });
    return el("div", `divider ${part.status}`, label[part.status] ?? "Compaction did not finish", bar);
  }
  if (part.kind !== "tool") return el("p", `${part.kind} ${part.role} ${part.status}`, part.text);
  const waits = turn.paused && part.status === "running";
  const decide = (yes) => () => act(`turns/${turn.id}/approvals`, { [part.call_id]: yes });
  return el(
    "div",
    `tool ${waits ? "waiting" : part.status}`,
    el("code", "", `${part.name} ${part.arguments}`),
    el("span", "", waits ? "Needs your approval" : part.text || part.status),
    waits && el("div", "", button("Approve", decide(true), "primary"), button("Decline", decide(false), "")),
  );
}

function drawTurn(turn) {
  const asked = turn.parts.find((part) => part.role === "user");
  const versions = [turn, ...turn.alternatives].sort((a, b) => a.position - b.position);
  const at = versions.indexOf(turn);
  const show = (label, other) => other && button(label, () => act("rewind", other.end));
  const failure = turn.error?.code === "INTERRUPTED" ? "Interrupted" : `Failed: ${turn.error?.code}`;
  const note = { cancelled: "Stopped", error: failure }[turn.status];
  const footer = el(
    "footer",
    "",
    note && el("span", `note ${turn.status}`, note),
    button("Edit", () => edit(turn, asked)),
    button("Regenerate", () => ask(null, turn.id)),
    show("Previous", versions[at - 1]),
    versions.length > 1 && el("span", "", `${at + 1} / ${versions.length}`),
    show("Next", versions[at + 1]),
  );
  const parts = turn.parts.map((part) => drawPart(turn, part));
  return el("article", turn.status, ...parts, asked && turn.status !== "running" && footer);
}

function edit(turn, asked) {
  const input = Object.assign(el("input", ""), { value: asked.text, ariaLabel: "Edited message" });
  const cancel = Object.assign(button("Cancel", () => drawn.delete(turn) && draw()), { type: "button" });
  const form = el("form", "editor", input, cancel, el("button", "primary", "Save"));
  form.onsubmit = (event) => (event.preventDefault(), input.value.trim() && ask(input.value, turn.id));
  drawn.get(turn).querySelector(".user")?.replaceWith(form);
  input.focus();
}

const working = () => turns.findLast((turn) => turn.status === "running" && !turn.paused);

function draw() {
  for (const turn of turns) if (!drawn.has(turn)) drawn.set(turn, drawTurn(turn));
  const elements = turns.map((turn) => drawn.get(turn));
  for (const old of [...$("turns").children]) if (!elements.includes(old)) old.remove();
  elements.forEach((element, at) => {
    if (!element.isConnected) $("turns").insertBefore(element, $("turns").children[at]);
  });
  $("welcome").hidden = turns.length > 0;
  $("earlier").hidden = !earlier;
  $("send").hidden = $("compact").hidden = Boolean(working());
  $("stop").hidden = !working();
}

async function drawChats() {
  const links = (await api("chats")).map(({ id, title }) =>
    Object.assign(el("a", `#${id}` === location.hash ? "current" : "", title ?? "Untitled"), {
      href: `#${id}`,
    }),
  );
  $("chats").replaceChildren(...links);
}

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("text").value.trim();
  if (!text || working()) return;
  $("text").value = "";
  if (!(await ask(text))) $("text").value ||= text;
};
$("stop").onclick = () => act("stop", working().id);
$("compact").onclick = () => act("compact");
$("welcome").onclick = ({ target }) => target.matches("button") && ask(target.textContent);
$("earlier").onclick = async () => {
  const page = await api(turns.length ? `${chat}?before=${turns[0].id}` : chat);
  [turns, earlier] = [[...page.turns, ...turns], page.earlier];
  draw();
};
addEventListener("hashchange", () => location.reload());

new EventSource(`${chat}/updates?cursor=${cursor}`).onmessage = ({ data }) => {
  const count = turns.length;
  apply(JSON.parse(data));
  draw();
  if (turns.length > count) drawChats();
};
draw();
drawChats();
