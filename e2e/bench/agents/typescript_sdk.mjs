// An agent on the official TypeScript SDK that answers `WORK COUNT` with COUNT chunks.

import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: served, client: called } = acp.methods;

acp
  .agent({ name: "bench" })
  .onRequest(served.initialize, () => ({ protocolVersion: acp.PROTOCOL_VERSION }))
  .onRequest(served.session.new, () => ({ sessionId: "session" }))
  .onRequest(served.session.prompt, async ({ params: { sessionId, prompt }, client }) => {
    for (let left = Number(prompt[0].text.split(" ")[1]); left > 0; left--) {
      const content = { type: "text", text: "a few words " };
      const update = { sessionUpdate: "agent_message_chunk", content };
      await client.notify(called.session.update, { sessionId, update });
    }
    return { stopReason: "end_turn" };
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
