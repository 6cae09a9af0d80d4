// Talking to the server: requests, and the updates that keep a transcript current.

const WORDS = {
  BUSY: "Please wait for the reply to finish, or stop it.",
  CANCELLED: "That was stopped.",
  INVALID_TRANSITION: "That has already been dealt with.",
  NOT_FOUND: "We could not find that.",
  WRONG_OWNER: "We could not find that.",
};

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// It throws errors whose message is fit for a customer.
export async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const send = () => fetch(path, body === undefined ? {} : post);
  // A request with a key is safe to send again: it is stored at most once.
  const response = await (body?.key ? send().catch(send) : send()).catch(() => null);
  if (!response) throw new Error("We could not reach the shop. Please try again.");
  if (!response.ok) throw new Error(WORDS[await response.text()] ?? "Something went wrong. Please try again.");
  return response.json();
}

// The same steps as `Update.apply` in Python. A turn that changes becomes a new object.
function apply(update, page) {
  const turns = (page.turns = page.turns.filter((turn) => !update.removed.includes(turn.id)));
  page.cursor = update.cursor;
  for (const turn of update.turns) {
    const at = turns.findIndex((old) => old.id === turn.id);
    if (at >= 0) turns[at] = { ...turn, parts: [...turns[at].parts.slice(0, update.keep), ...turn.parts] };
    else if (!turns.length || turn.position > turns.at(-1).position) turns.push(turn);
  }
  const at = turns.findIndex((turn) => turn.id === update.turn_id);
  if (at < 0 || !update.text) return; // this page shows a tool call only once it is whole
  const { kind, text, reply_id } = update;
  const { parts } = (turns[at] = { ...turns[at] });
  const end = parts.findLastIndex((part) => part.status !== "queued") + 1;
  const last = parts[end - 1];
  if (last?.message_id === reply_id && last.kind === kind) last.text += text;
  else parts.splice(end, 0, { kind, text, message_id: reply_id, role: "assistant", status: "running" });
}

// Keep `page` current for ever. Each stream begins at its cursor, so a lost connection loses no update.
export async function follow(chat, page, { onChange, onConnection }) {
  const listen = (stay) =>
    new Promise((resolve) => {
      const source = new EventSource(`${chat}/updates?cursor=${page.cursor}${stay ? "" : "&once"}`);
      const end = (pause) => (source.close(), resolve(pause));
      source.onopen = () => onConnection(true);
      source.onmessage = ({ data }) => (apply(JSON.parse(data), page), onChange());
      source.onerror = () => (onConnection(false), end(1000));
      source.addEventListener("idle", () => end(stay ? 0 : 300));
    });
  // Over HTTP/1.1, all tabs share six connections. Three locks let three tabs stream, and the others poll.
  for (let round = 0; ; round++) {
    await sleep(await navigator.locks.request(`stream-${round % 3}`, { ifAvailable: true }, listen));
  }
}
