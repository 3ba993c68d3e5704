// `node_chain_client.js FINISH CANCEL CONTINUE -- COMMAND...`: an editor's day, on the official
// TypeScript SDK. It allows all that the first prompt asks, cancels the second at its first
// question, and sends the third after loading the session in a new process. Prints what it saw.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: called, client: served } = acp.methods;
const [toFinish, toCancel, toContinue, , command, ...args] = process.argv.slice(2);
const place = { cwd: process.cwd(), mcpServers: [] };
const report = {};
let phase;
let sessionId;

async function record(name, request) {
  phase = report[name] = { user: [], reply: "", asked: [] };
  phase.stopReason = (await request()).stopReason;
}

function prompt(agent, name, text) {
  const params = { sessionId, prompt: [{ type: "text", text }] };
  return record(name, () => agent.request(called.session.prompt, params));
}

async function inNewProcess(work) {
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  let connected;
  await acp
    .client({ name: "typescript-sdk-chain-client" })
    .onNotification(served.session.update, ({ params: { update } }) => {
      if (update.sessionUpdate === "user_message_chunk") phase.user.push(update.content.text);
      if (update.sessionUpdate === "agent_message_chunk") phase.reply += update.content.text;
      if (update.sessionUpdate === "plan") phase.plan = update.entries.map((step) => step.content);
    })
    .onRequest(served.session.requestPermission, async ({ params }) => {
      phase.asked.push(params.toolCall.title ?? "");
      if (phase === report.cancelled) {
        await connected.notify(called.session.cancel, { sessionId });
        return { outcome: { outcome: "cancelled" } };
      }
      const { optionId } = params.options.find((option) => option.kind === "allow_once");
      return { outcome: { outcome: "selected", optionId } };
    })
    .connectWith(
      acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)),
      async (agent) => {
        connected = agent;
        await agent.request(called.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
        await work(agent);
      },
    );
  child.stdin.end();
  const [code] = await exited;
  if (code !== 0) throw new Error(`the agent exited with ${code}`);
}

await inNewProcess(async (agent) => {
  ({ sessionId } = await agent.request(called.session.new, place));
  await prompt(agent, "finished", toFinish);
  await prompt(agent, "cancelled", toCancel);
});
await inNewProcess(async (agent) => {
  await record("loaded", () => agent.request(called.session.load, { sessionId, ...place }));
  await prompt(agent, "continued", toContinue);
});
console.log(JSON.stringify(report));
