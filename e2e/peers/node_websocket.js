// The official TypeScript SDK's WebSocket transport, used as python_websocket.py is.

import { createServer } from "node:http";
import * as acp from "@agentclientprotocol/sdk";
import { createNodeWebSocketUpgradeHandler } from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket, WebSocketServer } from "ws";

const { agent: ofAgent, client: ofClient } = acp.methods;
const protocolVersion = acp.PROTOCOL_VERSION;

function serve() {
  const agent = acp
    .agent({ name: "typescript-sdk-agent" })
    .onRequest(ofAgent.initialize, () => ({ protocolVersion }))
    .onRequest(ofAgent.session.new, () => ({ sessionId: "one" }))
    .onRequest(ofAgent.session.prompt, async ({ params: { sessionId, prompt }, client }) => {
      const update = { sessionUpdate: "agent_message_chunk", content: prompt[0] };
      await client.notify(ofClient.session.update, { sessionId, update });
      return { stopReason: "end_turn" };
    });
  const sockets = new WebSocketServer({ noServer: true });
  const http = createServer();
  http.on("upgrade", createNodeWebSocketUpgradeHandler(new AcpServer({ agent }), sockets));
  http.listen(0, "127.0.0.1", () => console.log(`ws://127.0.0.1:${http.address().port}/acp`));
}

function call(url, text) {
  const headers = { Authorization: `Bearer ${process.env.CONTENOX_TOKEN}` };
  return acp
    .client({ name: "typescript-sdk-client" })
    .onNotification(ofClient.session.update, ({ params: { update } }) => {
      if (update.sessionUpdate === "agent_message_chunk") process.stdout.write(update.content.text);
    })
    .connectWith(createWebSocketStream(url, { WebSocket, headers }), async (agent) => {
      await agent.request(ofAgent.initialize, { protocolVersion });
      const cwd = process.cwd();
      const { sessionId } = await agent.request(ofAgent.session.new, { cwd, mcpServers: [] });
      await agent.request(ofAgent.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
    });
}

const given = process.argv.slice(2);
await (given.length ? call(...given) : serve());
