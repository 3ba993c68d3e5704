// A client on the official TypeScript SDK, whose agent is on its own stdin and stdout.
// It asks for the login's status, sets a title, and writes what it learned to stderr.

import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const { agent: called, client: served } = acp.methods;
const { promise: pushed, resolve: onPush } = Promise.withResolvers();

const learned = await acp
  .client({ name: "typescript-sdk-login-client" })
  .onNotification(served.auth.statusUpdate, ({ params }) => onPush(params))
  .connectWith(
    acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)),
    async (agent) => {
      await agent.request(called.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
      const status = await agent.request(called.auth.status, {});
      const titled = await agent.request(called.session.setTitle, { sessionId: "s", title: " a " });
      return [status, await pushed, titled];
    },
  );

process.stderr.write(JSON.stringify(learned), () => process.exit());
