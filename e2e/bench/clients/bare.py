"""The floor: a blocking `json.loads` loop, with no types, no callbacks and no cancellation."""

import json
import subprocess
import sys
import time
from typing import Any


class BareClient:
    def __init__(self, agent: "subprocess.Popen[bytes]", *, slow: bool = False) -> None:
        assert agent.stdin and agent.stdout
        self._input, self._output, self._slow = agent.stdin, agent.stdout, slow
        self._calls = 0
        self.updates = 0
        self._call("initialize", protocolVersion=1)
        self._session = self._call("session/new", cwd="/", mcpServers=[])["sessionId"]

    def prompt(self, text: str) -> None:
        self._call(
            "session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": text}]
        )

    def _call(self, method: str, **params: object) -> Any:
        self._calls += 1
        request = {"jsonrpc": "2.0", "id": self._calls, "method": method, "params": params}
        self._input.write(json.dumps(request).encode() + b"\n")
        self._input.flush()
        while "id" not in (message := json.loads(self._output.readline())):
            self.updates += 1
            if self._slow and self.updates % 20 == 0:
                time.sleep(0.001)
        return message["result"]


def main(prompt: str, prompts: str, _expected: str, *command: str) -> None:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        client = BareClient(agent, slow=prompt.startswith("flood"))
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(int(prompts)):
            client.prompt(prompt)
        print(client.updates, time.process_time() - cpu, time.perf_counter() - wall)


if __name__ == "__main__":
    main(*sys.argv[1:])
