// The Context tab: what the chosen call sent, made readable or as its JSON.

const NOTES = {
  implied:
    "No request was recorded. This is the context as far as the log tells, with no system prompt or tools.",
  summary: "A summariser's request. The marks show what it was given: “dropped” means only left out of it.",
  reply: "",
};
const SIDE_CALL = "A side call: its reply is in neither the transcript nor the context.";
const LOADED_UNASKED = 30_000; // tokens of a request that begins on an earlier page
let listed = [];
let isRaw = false;
let whole = {}; // such a request, once it has been loaded

function showContext(call) {
  const { input_tokens: reported, cached_tokens: cached, output_tokens: output } = call.usage ?? {};
  const facts = [
    call.tokens && `${number(call.tokens)} tokens in${reported ? "" : " (estimated)"}`,
    cached && `${number(cached)} cached`,
    output && `${number(output)} out`,
    call.stop,
  ];
  const isCut = call.cut && !call.quoted && whole.id !== call.id;
  const notes = [
    NOTES[call.purpose] ?? SIDE_CALL,
    call.partial && "The provider held more of the history than this request shows.",
    call.framework && `This is what ${call.framework} was handed. It built the provider's request from it.`,
    call.quoted && isPromptErased(call) && "Its prompt was erased, so what it quoted is no longer known.",
  ];
  $("facts").replaceChildren(
    make("h3", call.name),
    statusChip(call.status) || "",
    make("span", facts.filter(Boolean).join(" · ")),
    make("code.note", call.id),
  );
  $("remarks").replaceChildren(
    errorLine(call.error) || "",
    ...notes.filter(Boolean).map((note) => make("p.note", note)),
    ...lackedLines(call),
  );
  $("rest").hidden = !isCut;
  if (isCut && call.tokens && call.tokens <= LOADED_UNASKED) loadWholeRequest(call);

  const sent = whole.id === call.id ? whole.messages : messagesIn(call.sent);
  $("context-tab").lastChild.textContent = call.quoted ? "" : number(sent.length) + (isCut ? "+" : "");
  $("fields").hidden = $("sent").hidden = isRaw;
  $("json").hidden = !isRaw;
  $("raw").ariaPressed = isRaw;
  if (isRaw) return $("json").replaceChildren(asJson(call, sent));
  if ($("fields").shows !== String(call.fields)) $("fields").replaceChildren(...fieldRows(call));
  $("fields").shows = String(call.fields);
  listSent(sent);
}

const groupsOf = (call) => (call.fields ?? []).map((position) => fieldsAt.get(position));
const isPromptErased = (call) => groupsOf(call).some((group) => group.erased);

/** The stored JSON of the fields and the messages, in the order that `replay` joins them. */
function asJson(call, sent) {
  const list = `[${sent.map((message) => message.raw ?? '"[redacted]"').join(",")}]`;
  if (call.purpose === "implied") return indented(list);
  const members = groupsOf(call).flatMap(({ erased, fields = [] }) =>
    erased ? ['"[redacted]":null'] : fields.map(({ name, raw }) => `${JSON.stringify(name)}:${raw}`),
  );
  if (call.history) members.push(`${JSON.stringify(call.history)}:${list}`);
  return indented(`{${members.join(",")}}`);
}

/** Neighbouring calls mostly begin alike, so only the rows that differ are replaced. */
function listSent(sent) {
  const isSame = (a, b) => a.position === b?.position && a.raw === b.raw;
  let same = 0;
  while (same < sent.length && isSame(sent[same], listed[same])) same++;
  for (let extra = listed.length - same; extra > 0; extra--) {
    const block = $("sent").lastChild;
    block.lastChild.remove();
    if (!block.firstChild) block.remove();
  }
  const tools = new Map(); // by call id, so that a result can name its tool
  sent.forEach((message, index) => {
    for (const part of message.parts ?? []) if (part.kind === "tool_call") tools.set(part.key, part.name);
    if (index >= same) stack($("sent"), [sentRow(message, tools)]);
  });
  listed = sent;
}

function fieldRows(call) {
  const fields = groupsOf(call).flatMap((group) => group.fields ?? []);
  const textOf = ({ raw }) => (raw.startsWith('"') ? JSON.parse(raw) : raw);
  if (call.quoted && fields.length) return fields.map((field) => row(field.name, [make("div.text", textOf(field))]));
  const isLong = (field) => textOf(field).length > 40;
  const brief = fields
    .filter((field) => !isLong(field))
    .map((field) => make("span.field", make("b", field.name), " ", textOf(field)));
  const content = fields.filter(isLong).map((field) => folded(field.name, textOf(field), valueOf(field)));
  if (brief.length) content.unshift(fill(make("div.line"), brief));
  if (isPromptErased(call)) content.push(chip("redacted"));
  return content.length ? [row("request", content)] : [];
}

const valueOf = ({ raw }) => (raw.startsWith('"') ? readable(JSON.parse(raw)) : make("pre", indented(raw)));

function sentRow(message, tools) {
  let origin;
  if (message.original) origin = chip("shortened");
  else if (message.stamp) origin = chip("summarised", message.stamp);
  else if (message.derived && (message.sources || message.role !== "system")) origin = chip("rewritten");
  const source = message.derived ? message.original : message.position;
  const parts = (message.parts ?? []).map((part) => partView(part, tools.get(part.key)));
  const element = row(
    message.role,
    message.erased ? [chip("redacted")] : [message.name && make("span.field", make("b", "name"), " ", message.name), ...parts],
    message.cacheMark && chip("cache", "cache_control"),
    origin,
    message.tokens && make("span.note", `${number(message.tokens)} tok`),
    source && button("link", `@${source}`, () => showInTranscript(source)),
  );
  if (origin) element.dataset.fate = origin.classList[1];
  element.dataset.position = message.position;
  return element;
}

function openCall(call, how) {
  choose(call, how);
  showTab("context");
  bringIntoView($("context"));
}
