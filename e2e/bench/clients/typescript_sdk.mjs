// A minimal client on the official TypeScript SDK.

import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import * as acp from "@agentclientprotocol/sdk";

const { agent: called, client: served } = acp.methods;
const [text, prompts, expected, command, ...args] = process.argv.slice(2);
const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
const pipes = [Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)];
let updates = 0;
let serial = Promise.resolve();
let finish;
const allHandled = new Promise((resolve) => (finish = resolve));

function count() {
  if (++updates === Number(expected)) finish();
}

function countSlowly(notification) {
  serial = serial.then(async () => {
    if ((updates + 1) % 20 === 0) await sleep(1);
    count(notification);
  });
  return serial;
}

await acp
  .client({ name: "bench" })
  .onNotification(served.session.update, text.startsWith("flood") ? countSlowly : count)
  .connectWith(acp.ndJsonStream(...pipes, { maxMessageBytes: 2 ** 26 }), async (agent) => {
    await agent.request(called.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
    const { sessionId } = await agent.request(called.session.new, { cwd: "/", mcpServers: [] });
    const [cpu, wall] = [process.cpuUsage(), performance.now()];
    for (let left = Number(prompts); left > 0; left--) {
      await agent.request(called.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
    }
    if (Number(expected)) await allHandled;
    const { user, system } = process.cpuUsage(cpu);
    console.log(updates, (user + system) / 1e6, (performance.now() - wall) / 1e3);
  });
child.stdin.end();
