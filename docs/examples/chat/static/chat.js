// The page holds one transcript, and changes it only by the updates that follow its cursor.

import { $, el, patch } from "./dom.js";
import { api, follow, sleep } from "./server.js";

if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const chat = `chats/${encodeURIComponent(location.hash.slice(1))}`;
let page = { turns: [] };
let chats = [];
let editing = null; // the id of the turn that is being edited
let attached = null; // the file that goes with the next message

// Actions

const underWay = new Set();

// Run an action, unless it is under way already, and show any failure.
async function act(name, action) {
  if (underWay.has(name)) return;
  underWay.add(name);
  $("problem").textContent = "";
  await action().catch((error) => ($("problem").textContent = error.message));
  underWay.delete(name);
}

const post = (path, body) => act(path + JSON.stringify(body), () => api(`${chat}/${path}`, body));

// A message keeps its key until the server has answered, so trying it again cannot store it twice.
async function ask({ text, file, replace }) {
  const message = JSON.stringify([text, file?.name, file?.url.length, replace]);
  const unsent = JSON.parse(sessionStorage.getItem(`${chat}/unsent`));
  const key = unsent?.message === message ? unsent.key : crypto.randomUUID();
  sessionStorage.setItem(`${chat}/unsent`, JSON.stringify({ message, key }));
  $("scroller").scrollTop = 0;
  await api(`${chat}/turns`, { key, text, file, replace });
  sessionStorage.removeItem(`${chat}/unsent`);
}

const encode = (blob, name) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name, url: reader.result });
    reader.onerror = () => reject(new Error("We could not read that file."));
    reader.readAsDataURL(blob);
  });

function setDraft(text, file) {
  sessionStorage.setItem(`${chat}/draft`, text);
  if ($("text").value !== text) $("text").value = text;
  attached = file;
  Object.assign($("detach"), { textContent: file?.name ?? "", hidden: !file });
}

function setEditing(turn, id) {
  editing = id;
  page.turns = page.turns.map((other) => ({ ...other })); // so that each is drawn again
  draw();
  articleOf(turn).querySelector(id ? "textarea" : ".edit").focus();
}

// Drawing

const button = (label, onclick, more) => el("button", { type: "button", className: "quiet", onclick, ...more }, label);
const fileUrl = (part) => `${chat}/files/${part.id}`;
const versionsOf = (turn) => [turn, ...turn.alternatives].sort((a, b) => a.position - b.position);
const articleOf = (turn) => $(`turn-${versionsOf(turn)[0].id}`); // all versions of a turn share one
const working = () => page.turns.findLast((turn) => turn.status === "running" && !turn.paused);

function drawPart(turn, part) {
  const className = `${part.kind} ${part.role} ${part.status}`;
  if (part.kind === "tool") return drawTool(turn, part);
  if (part.kind === "compaction") {
    const label = { running: "Summarising…", complete: "Earlier turns were summarised for the assistant" };
    return el("div", { className: `divider ${part.status}` }, label[part.status] ?? "No summary was made");
  }
  if (part.kind !== "file") return el("p", { className, dir: "auto" }, part.redacted ? "Removed" : part.text);
  const image = part.media_type?.startsWith("image/") && el("img", { src: fileUrl(part), alt: "Attached image" });
  return el("a", { className, dir: "auto", href: fileUrl(part), download: part.name ?? "" }, image || part.name);
}

function inputs(part) {
  try {
    return Object.values(JSON.parse(part.arguments)).map((value) => JSON.stringify(value));
  } catch {
    return []; // they are still streaming, or the model wrote no JSON
  }
}

function drawTool(turn, part) {
  const waits = turn.paused && part.status === "running";
  const choice = (label, yes, className) =>
    button(label, () => post(`turns/${turn.id}/approvals`, { [part.call_id]: yes }), { className });
  const status = { running: "Working…", cancelled: "Not done" }[part.status];
  return el(
    "div",
    { className: `tool ${waits ? "waiting" : part.status}` },
    el("strong", {}, `${(part.name ?? "").replaceAll("_", " ")} ${inputs(part).join(", ")}`),
    el("span", { dir: "auto" }, waits ? "Needs your approval" : part.text || status),
    waits && el("div", {}, choice("Approve", true, "primary"), choice("Decline", false, "")),
  );
}

function drawEditor(turn) {
  const asked = turn.parts.filter((part) => part.message_id === turn.parts[0].message_id);
  const [old, shown] = ["text", "file"].map((kind) => asked.find((part) => part.kind === kind));
  const save = async (text) => {
    const file = shown && (await encode(await (await fetch(fileUrl(shown))).blob(), shown.name ?? ""));
    if (!text && !file) return;
    await ask({ text, file, replace: turn.id });
    editing = null;
  };
  return el(
    "form",
    { onsubmit: ({ target }) => act("edit", () => save(target.elements[0].value.trim())) },
    el("textarea", { dir: "auto", ariaLabel: "Edited message" }, old?.text),
    el("button", { className: "primary" }, "Save"),
    button("Cancel", () => setEditing(turn, null)),
  );
}

function drawFooter(turn) {
  const versions = versionsOf(turn);
  const at = versions.indexOf(turn);
  const show = (label, other) => button(label, () => other && post("rewind", other.end), { ariaDisabled: !other });
  const failure = turn.error?.code === "INTERRUPTED" ? "Interrupted" : "Something went wrong";
  const note = { cancelled: "Stopped", error: failure }[turn.status];
  const answered = turn.parts.some((part) => part.role === "assistant");
  const liked = Boolean(turn.annotations.liked);
  const like = { className: "quiet like", ariaLabel: "Good reply", title: "Good reply", ariaPressed: liked };
  return el(
    "footer",
    {},
    el("span", { className: "note" }, note),
    answered && button("", () => post(`turns/${turn.id}/like`, !liked), like),
    turn.parts[0].role === "user" && button("Edit", () => setEditing(turn, turn.id), { className: "quiet edit" }),
    button("Regenerate", () => act("regenerate", () => ask({ replace: turn.id }))),
    versions.length > 1 &&
      el("div", {}, show("Previous", versions[at - 1]), `${at + 1} / ${versions.length}`, show("Next", versions[at + 1])),
  );
}

function drawTurn(turn) {
  const parts = editing === turn.id ? [drawEditor(turn)] : turn.parts.map((part) => drawPart(turn, part));
  const settled = turn.status !== "running" && turn.parts.some((part) => part.kind !== "compaction");
  const ariaBusy = turn.status === "running" && !turn.paused;
  return el(
    "article",
    { id: `turn-${versionsOf(turn)[0].id}`, className: turn.status, ariaBusy },
    el("div", {}, ...parts),
    settled && editing !== turn.id && drawFooter(turn),
  );
}

const drawn = new WeakSet();

function draw() {
  const focused = document.activeElement;
  let previous = null;
  for (const turn of page.turns) {
    if (!articleOf(turn)) previous ? previous.after(drawTurn(turn)) : $("turns").prepend(drawTurn(turn));
    else if (!drawn.has(turn)) patch(articleOf(turn), drawTurn(turn));
    drawn.add(turn);
    previous = articleOf(turn);
  }
  const current = new Set(page.turns.map(articleOf));
  for (const article of [...$("turns").children]) if (!current.has(article)) article.remove();
  $("welcome").hidden = page.turns.length > 0;
  $("compact").hidden = !page.turns.length;
  $("earlier").hidden = !page.earlier;
  $("stop").hidden = !working();
  // Focus moves on from a control that has gone. A finger needs none, and would get a keyboard over the reply.
  if (!focused.checkVisibility() && !matchMedia("(pointer: coarse)").matches) $("text").focus();
}

// Add the newest chats to the list or, with `after`, the page of them that follows it.
async function loadChats(after) {
  const found = await api(after ? `chats?after=${encodeURIComponent(after.cursor)}` : "chats");
  const others = chats.filter(({ id }) => !found.some((info) => info.id === id));
  if (after || !others.length) $("more").hidden = found.length < 50;
  chats = after ? [...others, ...found] : [...found, ...others];
  const links = chats.map(({ id, title }) =>
    el("a", { href: `#${id}`, dir: "auto", ariaCurrent: `#${id}` === location.hash }, title ?? "Untitled"),
  );
  patch($("chats"), el("nav", { id: "chats", ariaLabel: "Chats" }, ...links));
  if (after) $("chats").children[others.length]?.focus();
}

// Events

// The second click of a double click would land on whatever the first has put there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault(), event.stopPropagation();
}, { capture: true });
addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", () => location.reload());
addEventListener("keydown", (event) => {
  if (!event.target.matches("textarea") || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
});

let sending = Promise.resolve(); // messages leave in the order in which they were written
$("composer").onsubmit = () => {
  const [text, file] = [$("text").value.trim(), attached];
  if (!text && !file) return;
  setDraft("", null);
  const restore = (error) => {
    setDraft(`${text}\n${$("text").value}`.trim(), attached ?? file);
    throw error;
  };
  sending = sending.then(() => act("send", () => ask({ text, file }).catch(restore)));
};
$("text").oninput = () => setDraft($("text").value, attached);
$("attach").onclick = () => $("picker").click();
$("detach").onclick = () => (setDraft($("text").value, null), $("attach").focus());
$("picker").onchange = () =>
  act("attach", async () => {
    const [file] = $("picker").files;
    $("picker").value = "";
    if (file.size > 10e6 || !$("picker").accept.split(",").includes(file.type)) {
      throw new Error("Please choose an image or a PDF of up to 10 MB.");
    }
    const encoded = await encode(file, file.name);
    setDraft($("text").value, encoded);
  });
$("stop").onclick = () => post("stop", working().id);
$("compact").onclick = () =>
  act("compact", async () => {
    $("scroller").scrollTop = 0;
    if (!(await api(`${chat}/compact`, null))) throw new Error("There is nothing new to summarise.");
  });
$("welcome").onclick = ({ target }) => target.matches("button") && act("welcome", () => ask({ text: target.textContent }));
$("more").onclick = () => act("more", () => loadChats(chats.at(-1)));
$("earlier").onclick = () =>
  act("earlier", async () => {
    const { turns, earlier } = await api(page.turns.length ? `${chat}?before=${page.turns[0].id}` : chat);
    Object.assign(page, { turns: [...turns, ...page.turns], earlier });
    draw();
  });

setDraft($("text").value || (sessionStorage.getItem(`${chat}/draft`) ?? ""), null);
const onConnection = (up) => ($("connection").textContent = up ? "" : "Not connected. Trying again…");
while (!page.cursor) {
  try {
    await loadChats();
    page = await api(chat);
  } catch {
    onConnection(false);
    await sleep(1000);
  }
}
draw();
let newest = page.turns.at(-1)?.id;
follow(chat, page, {
  onConnection,
  onChange() {
    draw();
    if (newest !== page.turns.at(-1)?.id) loadChats().catch(() => onConnection(false));
    newest = page.turns.at(-1)?.id;
  },
});
