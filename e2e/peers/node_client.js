// `node_client.js PROMPT -- COMMAND...`: a client on the official TypeScript SDK.
// Prints the agent's reply, allows what it asks, and exits 0 if the turn ends with `end_turn`.

import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: called, client: served } = acp.methods;
const [text, , command, ...args] = process.argv.slice(2);
const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });

const { stopReason } = await acp
  .client({ name: "typescript-sdk-client" })
  .onNotification(served.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") {
      process.stdout.write(update.content.text ?? "");
    }
  })
  .onRequest(served.session.requestPermission, ({ params }) => {
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(
    acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)),
    async (agent) => {
      await agent.request(called.initialize, {
        protocolVersion: acp.PROTOCOL_VERSION,
        clientCapabilities: {},
        clientInfo: { name: "typescript-sdk-client", version: "1.0.0" },
      });
      const cwd = process.cwd();
      const { sessionId } = await agent.request(called.session.new, { cwd, mcpServers: [] });
      return agent.request(called.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
    },
  );

child.stdin.end();
console.log();
if (stopReason !== "end_turn") {
  console.error(`stopped: ${stopReason}`);
  process.exitCode = 1;
}
