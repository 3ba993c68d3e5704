// An agent on the official TypeScript SDK that reports its login, and takes titles.
// Nobody is logged in until `authenticate`. It replies with its session's title.

import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: served, client: called } = acp.methods;
const accounts = [{ label: "Team plan", email: "ada@example.com", active: true }];
let status = { state: "unauthenticated" };
let title = "untitled";

acp
  .agent({ name: "typescript-sdk-login-agent" })
  .onRequest(served.initialize, () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    authMethods: [{ id: "team", name: "Team plan" }],
    agentCapabilities: { auth: { status: {} }, sessionCapabilities: { title: {} } },
  }))
  .onRequest(served.auth.status, () => status)
  .onRequest(served.authenticate, async ({ client }) => {
    status = { state: "authenticated", accounts };
    await client.notify(called.auth.statusUpdate, status);
    return {};
  })
  .onRequest(served.session.new, () => ({
    sessionId: "only",
    configOptions: [
      {
        type: "select",
        id: "pace",
        name: "Pace",
        category: "speed",
        currentValue: "fast",
        options: [{ value: "fast", name: "Fast" }],
      },
    ],
  }))
  .onRequest(served.session.setTitle, ({ params }) => {
    title = params.title;
    return { title };
  })
  .onRequest(served.session.prompt, async ({ params: { sessionId }, client }) => {
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text: title } };
    await client.notify(called.session.update, { sessionId, update });
    return { stopReason: "end_turn" };
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
