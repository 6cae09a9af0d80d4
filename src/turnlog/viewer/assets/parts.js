// A message's parts, made readable: code as lines, JSON as its fields, and files.

const LONG_TEXT = 700;
const DEEPEST = 6;
const IMAGES = /^image\/(png|jpeg|gif|webp|avif)$/;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\([A-Z]/g;

/** Text without a terminal's colour codes, and with a symbol for any other control character. */
const printable = (text) =>
  text
    .replace(TERMINAL_CODES, "")
    .replace(/[\0-\x08\x0b\x0c\x0e-\x1f]/g, (control) => String.fromCharCode(0x2400 + control.charCodeAt()));

const oneLine = (text) => printable(cut(text, 300)).replace(/\s+/g, " ").trim();

/** JSON whose numbers keep every digit. It is undefined for other text, and where the browser would round. */
function parsed(text) {
  if (!JSON.rawJSON && /\d{16}/.test(text)) return undefined;
  const exact = (_, value, context) =>
    typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  try {
    return JSON.parse(text, exact);
  } catch {
    return undefined;
  }
}

function indented(text) {
  const value = parsed(text);
  return value === undefined ? text : JSON.stringify(value, null, 2);
}

/** Text in a box. JSON that escapes line breaks or quotes is taken apart, so that they read as written. */
function readable(text, depth = 0) {
  const value = /^\s*["[{]/.test(text) && /\\[nrtu"\\]/.test(text) ? parsed(text) : undefined;
  return value === undefined ? make("pre", printable(text) || "(empty)") : valueView(value, depth + 1);
}

function valueView(value, depth) {
  if (typeof value === "string") return depth < DEEPEST ? readable(value, depth) : make("pre", printable(value));
  const isBranch = value && typeof value === "object" && !JSON.isRawJSON?.(value);
  const json = JSON.stringify(value);
  if (!isBranch || depth >= DEEPEST || (json.length < 80 && !json.includes("\\"))) return make("pre", json);
  const entry = ([name, inner]) => {
    const view = valueView(inner, depth + 1);
    const isBrief = view.matches("pre") && view.textContent.length < 80 && !view.textContent.includes("\n");
    return make(isBrief ? "div.member.brief-member" : "div.member", make("b", name), view);
  };
  return fill(make("div.members"), Object.entries(value).map(entry));
}

/** A line that opens. What it hides is in the page, so the browser's search finds it. */
function folded(label, preview, ...content) {
  const summary = make("summary", make("b", label), make("span.preview", oneLine(preview)));
  return make("details.fold", summary, ...content);
}

function prose(whole) {
  const text = printable(whole);
  if (!text.trim()) return make("div.note", text ? "(white space)" : "(empty)");
  if (text.length <= LONG_TEXT * 1.5) return make("div.text", text);
  const start = cut(text, Math.max(text.lastIndexOf(" ", LONG_TEXT) + 1, LONG_TEXT / 2));
  const rest = text.slice(start.length);
  const more = make("summary", plural(rest.length, "more character"));
  return make("div.text", start, make("details.more", more, rest));
}

/** A part of a stored message, or of the transcript. `tool` names the tool that a result comes from. */
function partView(part, tool) {
  const { kind, text = "", name, key } = part;
  if (kind === "text") return prose(text);
  if (kind === "file") return fileView(part);
  const id = key && key !== (name ?? tool) && make("code.key", key);
  let view;
  if (kind === "tool") {
    const given = part.arguments ?? "";
    const preview = `${cut(oneLine(given), 100)}${text && " → "}${cut(text, 300)}`;
    const answer = part.result && [make("p.caption", "result"), readable(text)];
    view = folded(name ?? "result", preview, given && make("p.caption", "arguments ", id), given && readable(given));
    view.append(...(answer || []));
  } else {
    const outcome = `${name ?? tool ?? ""} ${part.failed ? "error" : "result"}`.trim();
    view = folded({ tool_call: name, tool_result: outcome }[kind] ?? name ?? kind, text, readable(text));
    if (id) view.firstChild.firstChild.after(id);
  }
  return part.files ? make("div.body", view, ...part.files.map(fileView)) : view;
}

/** Only the inspector has a file's bytes. An address in a message is never fetched or linked. */
function fileView({ name, text, file }) {
  const about = [name, file.type, file.url].filter(Boolean).join(" · ") || "no name";
  if (text) return folded("file", about, make("pre", text));
  if (!isServed || !file.id) return make("p.file", make("b", "file"), " ", about);
  const address = served("file", { part: file.id });
  if (!IMAGES.test(file.type)) return make("p.file", make("b", "file"), " ", link(address, about));
  const image = Object.assign(make("img"), { loading: "lazy", alt: about, src: address });
  return make("p.file", Object.assign(link(address, image), { target: "_blank" }));
}

/** Annotations, and links to sub-agents. */
function notesView({ notes = [], children = [] }) {
  const note = ([name, value]) => make("span.annotation", make("b", name), " ", value);
  const child = (id) =>
    isServed
      ? Object.assign(link(served("chat", { id }), "Open the sub-agent ›"), { className: "child", title: id })
      : make("span.child", "Sub-agent ", make("code", id));
  return notes.length + children.length > 0 && make("div.line", ...children.map(child), ...notes.map(note));
}
