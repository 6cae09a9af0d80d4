// Search. A page that holds the whole conversation looks through it; any other asks the store.

const MOST_FOUND = 200;
let searches = 0;

async function search() {
  const [words, turn] = [$("search").value.trim(), ++searches];
  $("found-tab").hidden = !words;
  if (!words) return showTab("context");
  const hits = data.page ? await foundInStore(words) : foundHere(words);
  if (!hits || turn !== searches) return;
  const more = hits.length > MOST_FOUND;
  $("found-tab").lastChild.textContent = more ? `${MOST_FOUND}+` : hits.length;
  const cards = hits
    .slice(0, MOST_FOUND)
    .map(({ role, text, go }) => button("hit", make("span", make("b", role), ...around(text, words)), go));
  $("found").replaceChildren(...(cards.length ? cards : [make("p.empty", `No message holds “${words}”.`)]));
  showTab("found");
}

const patternFor = (words) => new RegExp(words.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu");

function foundHere(words) {
  const pattern = patternFor(words);
  return marked.flatMap(({ part, element }) => {
    const texts = [part.text, part.arguments, part.name, part.error?.message, ...(part.notes ?? []).flat()];
    const text = texts.find((text) => text && pattern.test(text));
    const go = () => (element.isConnected ? highlight(element) : showInTranscript(part.position, part.key));
    return text ? [{ role: part.kind === "tool" ? "tool" : part.role, text, go }] : [];
  });
}

async function foundInStore(words) {
  const hits = await ask("hits", { q: words, limit: MOST_FOUND + 1 });
  return hits?.map(({ role, snippet, position }) => ({ role, text: snippet, go: () => showInTranscript(position) }));
}

function around(text, words) {
  const match = patternFor(words).exec(text);
  if (!match) return [oneLine(text)];
  const flat = (piece) => printable(piece.toWellFormed()).replace(/\s+/g, " ");
  const [start, end] = [Math.max(0, match.index - 50), match.index + match[0].length];
  return [start && "…", flat(text.slice(start, match.index)), make("mark", match[0]), flat(text.slice(end, end + 120))];
}
