"""The programs that tests talk to, and the gates on those that uv cannot provide."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT / "e2e/tests/samples"
SOURCES = ROOT / "e2e" / "peers"
INSTALL_HINT = "run .ci/install-peers, then source .cache/peers/env"
CARGO_HINT = "it is unpublished: see Outside peers in docs/contributing.md"


@dataclass(frozen=True)
class Peer:
    """A program. With a `gate`, that variable names the executable and `args` follow it."""

    name: str
    args: tuple[str | Path, ...] = ()
    gate: str | None = None
    hint: str = INSTALL_HINT

    def __str__(self) -> str:
        return self.name

    def command(self) -> list[str]:
        """The command line. Skips the test if the gate is unset, and fails it if unusable."""
        args = [str(arg) for arg in self.args]
        if self.gate is None:
            return args
        value = os.environ.get(self.gate)
        if not value:
            pytest.skip(f"set {self.gate} to its executable ({self.hint})")
        executable = shutil.which(value)
        if executable is None:
            pytest.fail(f"{self.gate}={value} is not an executable ({self.hint})", pytrace=False)
        if any(_lacks_packages(Path(arg)) for arg in args):
            problem = f"{self.name} needs the npm packages of e2e/peers/package.json"
            pytest.fail(f"{problem} in e2e/node_modules ({INSTALL_HINT})", pytrace=False)
        return [str(Path(executable).absolute()), *args]


def _lacks_packages(program: Path) -> bool:
    """Whether this is one of our Node programs, and Node would not find the SDK that it imports."""
    sdk = "node_modules/@agentclientprotocol/sdk"
    is_ours = program.suffix == ".js" and program.is_relative_to(SOURCES)
    return is_ours and not any((folder / sdk).is_dir() for folder in program.parents)


MOCKPEER = Peer("mockpeer", ("mockpeer",))
LOOPBACK = Peer("contenox acp", ("contenox", "acp"))
PYTHON_AGENT = Peer("Python SDK agent", (sys.executable, SOURCES / "python_agent.py"))
TYPESCRIPT_AGENT = Peer("TypeScript SDK agent", (SOURCES / "node_agent.js",), "ACP_NODE_BIN")
RUST_AGENT = Peer("Rust SDK agent", ("agent",), "ACP_RUST_SDK_BIN")
SDK_AGENTS = (PYTHON_AGENT, TYPESCRIPT_AGENT, RUST_AGENT)
TESTY = Peer("testy", gate="ACP_TESTY_BIN", hint=CARGO_HINT)

PYTHON_CLIENT = Peer("Python SDK client", (sys.executable, SOURCES / "python_client.py"))
TYPESCRIPT_CLIENT = Peer("TypeScript SDK client", (SOURCES / "node_client.js",), "ACP_NODE_BIN")
RUST_CLIENT = Peer("Rust SDK client", ("client",), "ACP_RUST_SDK_BIN")
SDK_CLIENTS = (PYTHON_CLIENT, TYPESCRIPT_CLIENT, RUST_CLIENT)
ACPLINT = Peer("acplint", ("acplint",))
ACPX = Peer("acpx", gate="ACP_ACPX_BIN")
VALIDATOR = Peer("acp-validator", gate="ACP_VALIDATOR_BIN", hint=CARGO_HINT)
YOPO = Peer("yopo", gate="ACP_YOPO_BIN", hint=CARGO_HINT)

NEW_BUBBLEWRAP = Peer("conda-forge's bubblewrap", gate="ACP_BWRAP_BIN")
OLD_BUBBLEWRAP = Peer("Debian's bubblewrap", gate="ACP_DEBIAN_BWRAP_BIN")
GIT_LFS = Peer("git-lfs", gate="ACP_GIT_LFS_BIN")
GIT_CRYPT = Peer("git-crypt", gate="ACP_GIT_CRYPT_BIN")
NODE = Peer("Node", gate="ACP_NODE_BIN")
JAVA = Peer("Java", gate="ACP_JAVA_BIN")
MAVEN = Peer("Maven", gate="ACP_MAVEN_BIN")
GRADLE = Peer("Gradle", gate="ACP_GRADLE_BIN")
JEST = Peer("jest", gate="ACP_JEST_BIN")
VITEST = Peer("vitest", gate="ACP_VITEST_BIN")
PNPM = Peer("pnpm", gate="ACP_PNPM_BIN")
GO = Peer("Go", gate="ACP_GO_BIN")
CARGO = Peer("cargo", gate="ACP_CARGO_BIN")
CTEST = Peer("ctest", gate="ACP_CTEST_BIN")
EXFAT = Peer("exfat-fuse", gate="ACP_EXFAT_BIN")
ACTIONLINT = Peer("actionlint", gate="ACP_ACTIONLINT_BIN")

PYTHON_MCP_ECHO = Peer("Python MCP echo server", (sys.executable, SOURCES / "mcp_echo.py"))
RUST_MCP_ECHO = Peer("mcp-echo-server", gate="ACP_MCP_ECHO_BIN", hint=CARGO_HINT)

# What the SDK agents report for the prompt `callbacks` when all is granted, but for `elicit`.
GRANTED_CALLBACKS = {
    "permission": "allow",
    "write": "ok",
    "read": "héllo\n",
    "create": "ok",
    "wait": 0,
    "output": "hi\n",
    "kill": "ok",
    "release": "ok",
}
