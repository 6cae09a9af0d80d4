// Small pieces of the page. Stored text only ever becomes a text node.

const $ = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en").format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }).format;
const noun = (n, word) => `${word}${n === 1 ? "" : "s"}`;
const plural = (n, word) => `${number(n)} ${noun(n, word)}`;
const BLOCK_ROWS = 32;
const ROW_HEIGHT = 44; // a guess, for rows that have not been laid out

/** An element, as in `make("p.note", "text", child)`. Children that are not there are passed over. */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...children.filter(Boolean));
  return element;
}

/** Appends one by one, since a call takes only so many arguments. */
function fill(parent, children) {
  for (const child of children) parent.append(child);
  return parent;
}

/** Appends rows in blocks, which the browser lays out only once they are in sight. */
function stack(parent, rows) {
  let block = parent.querySelector(":scope > .block:last-child");
  for (const row of rows) {
    if (!block || block.childElementCount >= BLOCK_ROWS) block = parent.appendChild(make("div.block"));
    block.append(row);
    block.style.containIntrinsicHeight = `auto ${block.childElementCount * ROW_HEIGHT}px`;
  }
  return parent;
}

function button(selector, label, action) {
  const element = make(`button.${selector}`, label);
  element.addEventListener("click", action);
  return element;
}

const link = (href, label) => Object.assign(make("a.link", label), { href });
const chip = (kind, label = kind) => make(`span.chip.${kind}`, label);
const statusChip = (status) => status && status !== "complete" && chip(status);
const errorLine = (error) => error && make("p.error-line", make("b", error.code), error.code && " ", printable(error.message ?? ""));

function cut(text, length) {
  return text.slice(0, length - /[\ud800-\udbff]/.test(text[length - 1] ?? ""));
}

function row(role, content, ...aside) {
  return make(
    `div.row.${role}`,
    make("span.role", role),
    make("div.body", ...content),
    make("div.aside", ...aside),
  );
}

/** Counts by fate, in words and as a bar. */
function tally(counts) {
  const element = make("span.tally");
  for (const [fate, count] of counts) if (count) element.append(chip(fate, `${number(count)} ${fate}`));
  return element;
}

function shares(counts) {
  const bar = make("div.shares");
  for (const [fate, count] of counts) if (count) bar.appendChild(make(`i.${fate}`)).style.flexGrow = count;
  return bar;
}

const sizes = (effect) => [...effect].map(([fate, list]) => [fate, list.length]);

function gain(compaction) {
  const { before = 0, after = 0, status } = compaction;
  if (status === "running") return "under way";
  return status === "complete" ? `${number(before)} → ${number(after)} tokens` : "context unchanged";
}

/** Scrolls one pane alone. Rows out of sight have a guessed height, so it aims again once they are shown. */
function reveal(pane, element, share) {
  const turn = (pane.aims = (pane.aims ?? 0) + 1);
  const aim = (tries) => {
    if (pane.aims !== turn || !element.isConnected) return;
    const top = pane.getBoundingClientRect().top + pane.clientHeight * share;
    pane.scrollTop += element.getBoundingClientRect().top - top;
    if (tries) requestAnimationFrame(() => aim(tries - 1));
  };
  aim(4);
}

/** On a narrow screen the panes lie below one another, so following a link must move the whole page too. */
function bringIntoView(pane) {
  pane.closest(".pane").scrollIntoView({ block: "nearest" });
}

function notify(text) {
  $("notice").textContent = text;
}
