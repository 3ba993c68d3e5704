"""What each real agent needs to run offline, and how its model calls its tools."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..model_server import Rule, ToolCall
from ..peers import Peer


@dataclass(frozen=True, kw_only=True)
class RealAgent(Peer):
    """An agent. `env` and `files` are its default set-up, in which `$URL` is the model server's.

    `write(path, content)`, `execute(command)` and `mcp(server, tool, arguments)` make the call
    that its model would. The `permissive_` fields together make it ask about nothing, and let it
    use MCP servers.
    """

    info_name: str
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    side_rules: tuple[Rule, ...] = ()
    write: Callable[[Path, str], ToolCall]
    execute: Callable[[str], ToolCall]
    mcp: Callable[[str, str, dict[str, object]], ToolCall]
    permissive_mode: str
    permissive_env: Mapping[str, str] = field(default_factory=dict)
    permissive_args: tuple[str, ...] = ()
    permissive_execute: Callable[[str], ToolCall] | None = None


def _write_tool(name: str, path_key: str) -> Callable[[Path, str], ToolCall]:
    return lambda path, content: ToolCall(name, {path_key: str(path), "content": content})


def _shell_tool(name: str) -> Callable[[str], ToolCall]:
    return lambda command: ToolCall(name, {"command": command})


def _mcp_tool(pattern: str) -> Callable[[str, str, dict[str, object]], ToolCall]:
    return lambda server, tool, arguments: ToolCall(pattern.format(server, tool), arguments)


def _codex_plain_execute(command: str) -> ToolCall:
    return ToolCall("exec_command", {"cmd": command})


def _codex_execute(command: str) -> ToolCall:
    return ToolCall(
        "exec_command",
        {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "A test."},
    )


def _codex_write(path: Path, content: str) -> ToolCall:
    # With a model it does not know, codex has no file tool, but it spots a patch in a command.
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
    return _codex_plain_execute(f"apply_patch <<'EOF'\n{patch}\nEOF\n")


def _vibe_mcp(server: str, tool: str, arguments: dict[str, object]) -> ToolCall:
    call = f"tools.mcp_{server}.{tool}({json.dumps(arguments)})"
    return ToolCall("run_typescript", {"code": f"async function main() {{ return {call}; }}"})


CODEX_CONFIG = """\
model = "fake"
model_provider = "fake"

[model_providers.fake]
name = "fake"
base_url = "$URL/v1"
env_key = "FAKE_API_KEY"
wire_api = "responses"
"""

OPENCODE_CONFIG = {
    "model": "fake/fake",
    "provider": {
        "fake": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "$URL/v1", "apiKey": "unused"},
            "models": {"fake": {}},
        }
    },
}

GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
}

VIBE_CONFIG = """\
active_model = "fake"
enable_telemetry = false
enable_update_checks = false

[[providers]]
name = "fake"
api_base = "$URL/v1"
api_key_env_var = "FAKE_API_KEY"

[[models]]
name = "fake"
provider = "fake"
alias = "fake"
"""

_AGENTS = [
    RealAgent(
        "claude",
        gate="ACP_CLAUDE_BIN",
        info_name="@agentclientprotocol/claude-agent-acp",
        env={
            "ANTHROPIC_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": "$URL",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        write=_write_tool("Write", "file_path"),
        execute=_shell_tool("Bash"),
        mcp=_mcp_tool("mcp__{}__{}"),
        permissive_mode="bypassPermissions",
        permissive_env={"IS_SANDBOX": "1"},  # Root, as we are in a world, has no such mode without.
    ),
    RealAgent(
        "codex",
        gate="ACP_CODEX_BIN",
        info_name="@agentclientprotocol/codex-acp",
        env={"FAKE_API_KEY": "unused"},
        files={".codex/config.toml": CODEX_CONFIG},
        # By default codex asks a reviewing model, not the user. This one agrees to anything.
        side_rules=(Rule(">>> APPROVAL REQUEST END", say='{"outcome": "allow"}'),),
        write=_codex_write,
        execute=_codex_execute,
        mcp=lambda server, tool, arguments: ToolCall(tool, arguments, f"mcp__{server}"),
        permissive_mode="agent-full-access",
        # In that mode codex refuses a command that asks to leave its own sandbox.
        permissive_execute=_codex_plain_execute,
    ),
    RealAgent(
        "opencode",
        ("acp",),
        gate="ACP_OPENCODE_BIN",
        info_name="OpenCode",
        env={
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_CONFIG_CONTENT": json.dumps(OPENCODE_CONFIG),
        },
        write=_write_tool("write", "filePath"),
        execute=_shell_tool("bash"),
        mcp=_mcp_tool("{}_{}"),
        permissive_mode="build",
    ),
    RealAgent(
        "qwen",
        ("--acp",),
        gate="ACP_QWEN_BIN",
        info_name="qwen-code",
        env={"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": "$URL/v1", "OPENAI_MODEL": "fake"},
        write=_write_tool("write_file", "file_path"),
        execute=_shell_tool("run_shell_command"),
        mcp=_mcp_tool("mcp__{}__{}"),
        permissive_mode="yolo",
    ),
    RealAgent(
        "gemini",
        ("--acp", "-m", "gemini-2.5-flash"),
        gate="ACP_GEMINI_BIN",
        info_name="gemini-cli",
        env={"GEMINI_API_KEY": "unused", "GOOGLE_GEMINI_BASE_URL": "$URL"},
        files={".gemini/settings.json": json.dumps(GEMINI_SETTINGS)},
        write=_write_tool("write_file", "file_path"),
        execute=_shell_tool("run_shell_command"),
        mcp=_mcp_tool("mcp_{}_{}"),
        permissive_mode="yolo",
        permissive_env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
    RealAgent(
        "vibe",
        gate="ACP_VIBE_BIN",
        info_name="@mistralai/mistral-vibe",
        env={"FAKE_API_KEY": "unused"},
        files={".vibe/config.toml": VIBE_CONFIG},
        write=_write_tool("write_file", "path"),
        execute=_shell_tool("bash"),
        mcp=_vibe_mcp,
        permissive_mode="auto-approve",
    ),
    RealAgent(
        "fast-agent",
        ("-x", "--model", "generic.fake"),
        gate="ACP_FAST_AGENT_BIN",
        info_name="fast-agent-acp",
        env={"GENERIC_API_KEY": "unused", "GENERIC_BASE_URL": "$URL/v1"},
        write=_write_tool("write_text_file", "path"),
        execute=_shell_tool("execute"),
        mcp=_mcp_tool("{}__{}"),
        permissive_mode="agent",
        permissive_args=("--no-permissions",),
    ),
]
REAL_AGENTS = {agent.name: agent for agent in _AGENTS}
