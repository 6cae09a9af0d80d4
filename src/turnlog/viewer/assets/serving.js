// What only the inspector's pages do: lead to other pages, and follow a conversation that goes on.

const POLL_MS = 600;

const served = (route, query) => `${route}?${new URLSearchParams({ id: data.info.id, ...query })}`;
let isCutOff = false;

/** The server's answer, or undefined once the reader has been told why there is none. */
async function ask(route, query) {
  try {
    const response = await fetch(served(route, query));
    const answer = await response.json();
    if (!response.ok) throw Object.assign(new Error(), { told: answer.message });
    if (isCutOff) notify("");
    isCutOff = false;
    return answer;
  } catch (error) {
    isCutOff = true;
    notify(`This page may be out of date: ${error.told ?? "the inspector does not answer"}.`);
  }
}

function goToPage(position, fragment) {
  location.href = `${served("chat", { at: position })}#${fragment}`;
}

async function loadWholeRequest(call) {
  const answer = await ask("request", { at: call.position });
  if (!answer || chosen.id !== call.id) return;
  whole = { id: call.id, ...withTexts(answer) };
  showContext(chosen);
}

function showPaging() {
  const { earlier, later, last } = data.page ?? {};
  $("earlier").hidden = !earlier;
  $("later").hidden = !later;
  if (earlier) $("earlier").firstElementChild.href = served("chat", { before: earlier });
  if (earlier) $("earlier").lastElementChild.href = `${served("chat", { at: 1 })}#@1`;
  if (later) $("later").firstElementChild.href = `${served("chat", { after: last })}#@${last + 1}`;
  if (later) $("later").lastElementChild.href = served("chat");
}

/** Short requests, since a browser has only a few connections for all its tabs. */
async function follow() {
  const began = performance.now();
  if (!document.hidden) {
    const place = Object.fromEntries(new URLSearchParams(location.search));
    const answer = await ask("data", { ...place, unless: data.version });
    if (answer?.version) update(answer);
  }
  setTimeout(follow, Math.max(POLL_MS, 2 * (performance.now() - began)));
}

/** A reader at the end stays at the end. Any other keeps their call and their place. */
function update(given) {
  const pane = $("transcript");
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 60 && !data.page?.later;
  const kept = chosen && !(isAtEnd && chosen === latestCall()) && chosen.id;
  const hasEvents = given.events !== data.events;
  const scrolled = $(currentTab).scrollTop;
  load(given);
  if (hasEvents) [whole, $("fields").shows] = [{}, undefined]; // a redaction may have reached them
  draw();
  $(currentTab).scrollTop = scrolled;
  choose(data.calls.find((call) => call.id === kept) ?? latestCall(), { stay: true, byReader: false });
  if (hasEvents && currentTab === "found") search();
  if (isAtEnd) reveal(pane, $("end"), 1);
}
