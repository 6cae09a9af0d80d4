// A page with a real client. Its `fetch` is answered by the test, in lines of JSON on stdin and stdout.
import { createInterface } from "node:readline";

const say = (line) => console.log(JSON.stringify(line));
let response, page;

async function fetch(url, { body }) {
  const stream = new ReadableStream({ start: (controller) => (response = controller), cancel: () => (response = null) });
  say({ fetch: body ?? null });
  return new Response(stream, { headers: { "content-type": "text/event-stream" } });
}

// What `useChat` wraps, with the state that React would hold.
async function useChat({ version, messages, replaces }) {
  const ai = await import(version === 6 ? "ai-6" : "ai");
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  if (messages.length) await ai.validateUIMessages({ messages });
  let finishReason;
  const toolCalls = [];
  const chat = new ai.AbstractChat({
    state,
    transport: new ai.DefaultChatTransport({ fetch }),
    onFinish: (finished) => (finishReason = finished.finishReason),
    onToolCall: ({ toolCall }) => void toolCalls.push(toolCall.toolName),
    onData({ type, data }) {
      if (replaces && type === "data-replace") chat.messages = chat.messages.map((m) => (m.id === data.id ? data : m));
    },
  });
  return {
    client: chat,
    async state() {
      if (!chat.error && chat.messages.length) await ai.validateUIMessages({ messages: chat.messages });
      const answered = ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat);
      return { messages: chat.messages, error: chat.error?.message, finishReason, answered, toolCalls };
    },
  };
}

async function agUi() {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: "/agent", threadId: "c", fetch });
  const seen = { calls: [], partialArguments: [], ends: [] };
  agent.subscribe({
    onToolCallArgsEvent: ({ event, toolCallBuffer }) => void seen.partialArguments.push(toolCallBuffer + event.delta),
    onToolCallEndEvent: ({ toolCallName, toolCallArgs }) => void seen.calls.push([toolCallName, toolCallArgs]),
    onRunFinishedEvent: ({ event }) => void seen.ends.push(event),
    onRunErrorEvent: ({ event }) => void seen.ends.push(event),
  });
  return { client: agent, state: () => ({ messages: agent.messages, ...seen }) };
}

async function act({ open, method, args }) {
  if (open) page = await { useChat, agUi }[open](args);
  else await page.client[method](...args);
  return page.state();
}

createInterface({ input: process.stdin }).on("line", (line) => {
  const told = JSON.parse(line);
  if ("data" in told) response?.enqueue(new TextEncoder().encode(told.data));
  else if (told.end) response?.close();
  else act(told).then((state) => say({ state }), (error) => say({ failure: String(error.stack ?? error) }));
});
