// An agent on the official TypeScript SDK. It behaves as python_agent.py does.

import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: served, client: called } = acp.methods;
const MODES = ["plain", "loud"];
const sessions = new Map();

function open(sessionId, cwd) {
  if (!sessions.has(sessionId)) sessions.set(sessionId, { cwd, mode: "plain", replies: [] });
  return sessions.get(sessionId);
}

function settings({ mode }) {
  const options = MODES.map((value) => ({ value, name: value }));
  return {
    modes: { currentModeId: mode, availableModes: MODES.map((id) => ({ id, name: id })) },
    configOptions: [{ type: "select", id: "mode", name: "Mode", currentValue: mode, options }],
  };
}

function say(client, sessionId, text) {
  const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
  return client.notify(called.session.update, { sessionId, update });
}

function cancel({ params }) {
  sessions.get(params.sessionId)?.cancel?.();
}

async function makeCallbacks(client, sessionId, path) {
  const outcomes = {};
  async function attempt(name, method, params, pick = () => "ok") {
    try {
      const response = await client.request(method, { sessionId, ...params });
      outcomes[name] = pick(response);
      return response;
    } catch (error) {
      outcomes[name] = `error ${error.code}`;
    }
  }

  const toolCall = { toolCallId: "note", title: "Write a note", kind: "edit", locations: [{ path }] };
  const options = [
    { optionId: "reject", name: "No", kind: "reject_once" },
    { optionId: "allow", name: "Yes", kind: "allow_once" },
  ];
  const chosen = ({ outcome }) => outcome.optionId ?? "cancelled";
  await attempt("permission", called.session.requestPermission, { toolCall, options }, chosen);
  await attempt("write", called.fs.writeTextFile, { path, content: "héllo\n" });
  await attempt("read", called.fs.readTextFile, { path }, (r) => r.content);

  const made = await attempt("create", called.terminal.create, { command: "echo", args: ["hi"] });
  const terminal = { terminalId: made?.terminalId ?? "missing" };
  await attempt("wait", called.terminal.waitForExit, terminal, (r) => r.exitCode);
  await attempt("output", called.terminal.output, terminal, (r) => r.output);
  await attempt("kill", called.terminal.kill, terminal);
  await attempt("release", called.terminal.release, terminal);

  const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
  const form = { mode: "form", message: "Your name?", requestedSchema };
  await attempt("elicit", called.elicitation.create, form, (r) => r.action);
  return outcomes;
}

async function prompt({ params: { sessionId, prompt }, client }) {
  const session = sessions.get(sessionId);
  let reply = prompt.map((block) => block.text ?? "").join("");
  if (reply === "wait") {
    const cancelled = new Promise((resolve) => (session.cancel = resolve));
    await say(client, sessionId, "waiting");
    await cancelled;
    return { stopReason: "cancelled" };
  }
  if (reply === "callbacks") {
    reply = JSON.stringify(await makeCallbacks(client, sessionId, `${session.cwd}/note.txt`));
  }
  if (session.mode === "loud") reply = reply.toUpperCase();
  session.replies.push(reply);
  await say(client, sessionId, reply);
  return { stopReason: "end_turn" };
}

acp
  .agent({ name: "typescript-sdk-agent" })
  .onRequest(served.initialize, () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentInfo: { name: "typescript-sdk-agent", version: "1.0.0" },
    authMethods: [{ id: "none", name: "No login" }],
    agentCapabilities: {
      loadSession: true,
      sessionCapabilities: { list: {}, delete: {}, resume: {}, close: {} },
      auth: { logout: {} },
    },
  }))
  .onRequest(served.authenticate, () => ({}))
  .onRequest(served.logout, () => ({}))
  .onRequest(served.session.new, ({ params }) => {
    const sessionId = randomUUID();
    return { sessionId, ...settings(open(sessionId, params.cwd)) };
  })
  .onRequest(served.session.load, async ({ params, client }) => {
    const session = open(params.sessionId, params.cwd);
    for (const reply of session.replies) await say(client, params.sessionId, reply);
    return settings(session);
  })
  .onRequest(served.session.resume, ({ params }) => settings(open(params.sessionId, params.cwd)))
  .onRequest(served.session.list, () => ({
    sessions: [...sessions].map(([sessionId, { cwd }]) => ({ sessionId, cwd })),
  }))
  .onRequest(served.session.close, (request) => {
    cancel(request);
    return {};
  })
  .onRequest(served.session.delete, ({ params }) => {
    sessions.delete(params.sessionId);
    return {};
  })
  .onRequest(served.session.setMode, ({ params }) => {
    sessions.get(params.sessionId).mode = params.modeId;
    return {};
  })
  .onRequest(served.session.setConfigOption, ({ params }) => {
    const session = sessions.get(params.sessionId);
    session.mode = params.value;
    return { configOptions: settings(session).configOptions };
  })
  .onRequest(served.session.prompt, prompt)
  .onRequest("_echo", (params) => params, ({ params }) => params)
  .onNotification(served.session.cancel, cancel)
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
