"""The sixteen real agents, each in its default set-up."""

import json
from pathlib import Path

from ..model_server import Rule, ToolCall
from .agent import RealAgent, mcp_tool, shell_tool, write_tool


def _patch(path: Path, content: str) -> str:
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    return f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"


def _codex_plain_execute(command: str) -> ToolCall:
    return ToolCall("exec_command", {"cmd": command})


def _codex_execute(command: str) -> ToolCall:
    leaving = {"sandbox_permissions": "require_escalated", "justification": "A test."}
    # With no sandbox of its own, codex refuses a command that asks to leave it.
    ban = dict.fromkeys(leaving, "Do not provide the `sandbox_permissions` for any reason")
    return ToolCall("exec_command", {"cmd": command, **leaving}, unless_told=ban)


def _codex_write(path: Path, content: str) -> ToolCall:
    # With a model it does not know, codex has no file tool, but it spots a patch in a command.
    return _codex_plain_execute(f"apply_patch <<'EOF'\n{_patch(path, content)}\nEOF\n")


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

CLINE_PROVIDERS = {
    "version": 1,
    "lastUsedProvider": "openai-compatible",
    "providers": {
        "openai-compatible": {
            "updatedAt": "2026-01-01T00:00:00.000Z",
            "tokenSource": "manual",
            "settings": {
                "provider": "openai-compatible",
                "apiKey": "unused",
                "model": "fake",
                "baseUrl": "$URL/v1",
            },
        }
    },
}

PI_MODELS = {
    "providers": {
        "fake": {
            "baseUrl": "$URL/v1",
            "api": "openai-completions",
            "apiKey": "unused",
            "models": [{"id": "fake"}],
        }
    }
}

# By default, its retries of a failing model take 14 seconds.
PI_SETTINGS = {"defaultProvider": "fake", "defaultModel": "fake", "retry": {"baseDelayMs": 1}}

KIMI_CONFIG = """\
default_model = "fake"

[providers.fake]
type = "openai"
base_url = "$URL/v1"
api_key = "unused"

[models.fake]
provider = "fake"
model = "fake"
max_context_size = 200000
"""

DROID_SETTINGS = {
    "customModels": [
        {
            "model": "fake",
            "id": "custom:fake-0",
            "index": 0,
            "displayName": "fake",
            "baseUrl": "$URL/v1",
            "apiKey": "unused",
            "provider": "generic-chat-completion-api",
        }
    ],
    "sessionDefaultSettings": {"model": "custom:fake-0"},
}

HERMES_CONFIG = """\
model:
  provider: custom
  default: fake
  base_url: $URL/v1
  api_key: unused
  context_length: 200000
"""

OPENHANDS_SETTINGS = {
    "kind": "Agent",
    "tools": [],
    "llm": {
        "model": "openai/fake",
        "api_key": "unused",
        "base_url": "$URL/v1",
        "usage_id": "agent",
    },
}


def _opencode_env(prefix: str) -> dict[str, str]:
    return {
        f"{prefix}_DISABLE_MODELS_FETCH": "1",
        f"{prefix}_DISABLE_AUTOUPDATE": "1",
        f"{prefix}_CONFIG_CONTENT": json.dumps(OPENCODE_CONFIG),
    }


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
        write=write_tool("Write", "file_path"),
        execute=shell_tool("Bash"),
        mcp=mcp_tool("mcp__{}__{}"),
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
        env=_opencode_env("OPENCODE"),
        write=write_tool("write", "filePath"),
        execute=shell_tool("bash"),
        mcp=mcp_tool("{}_{}"),
        permissive_mode="build",
    ),
    RealAgent(
        "qwen",
        ("--acp",),
        gate="ACP_QWEN_BIN",
        info_name="qwen-code",
        env={"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": "$URL/v1", "OPENAI_MODEL": "fake"},
        write=write_tool("write_file", "file_path"),
        execute=shell_tool("run_shell_command"),
        mcp=mcp_tool("mcp__{}__{}"),
        permissive_mode="yolo",
    ),
    RealAgent(
        "gemini",
        ("--acp", "-m", "gemini-2.5-flash"),
        gate="ACP_GEMINI_BIN",
        info_name="gemini-cli",
        env={"GEMINI_API_KEY": "unused", "GOOGLE_GEMINI_BASE_URL": "$URL"},
        files={".gemini/settings.json": json.dumps(GEMINI_SETTINGS)},
        write=write_tool("write_file", "file_path"),
        execute=shell_tool("run_shell_command"),
        mcp=mcp_tool("mcp_{}_{}"),
        permissive_mode="yolo",
        permissive_env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
    RealAgent(
        "vibe",
        gate="ACP_VIBE_BIN",
        info_name="@mistralai/mistral-vibe",
        env={"FAKE_API_KEY": "unused"},
        files={".vibe/config.toml": VIBE_CONFIG},
        write=write_tool("write_file", "path"),
        execute=shell_tool("bash"),
        mcp=_vibe_mcp,
        permissive_mode="auto-approve",
    ),
    RealAgent(
        "fast-agent",
        ("-x", "--model", "generic.fake"),
        gate="ACP_FAST_AGENT_BIN",
        info_name="fast-agent-acp",
        env={"GENERIC_API_KEY": "unused", "GENERIC_BASE_URL": "$URL/v1"},
        write=write_tool("write_text_file", "path"),
        execute=shell_tool("execute"),
        mcp=mcp_tool("{}__{}"),
        permissive_mode="agent",
        permissive_args=("--no-permissions",),
    ),
    RealAgent(
        "opencode-2",
        ("acp",),
        gate="ACP_OPENCODE_2_BIN",
        info_name="OpenCode",
        env=_opencode_env("OPENCODE"),
        write=write_tool("write", "path"),
        execute=shell_tool("shell"),
    ),
    RealAgent(
        "kilo",
        ("acp",),
        gate="ACP_KILO_BIN",
        info_name="Kilo",
        env=_opencode_env("KILO"),
        write=write_tool("write", "filePath"),
        execute=shell_tool("bash", description="A test."),
    ),
    RealAgent(
        "cline",
        ("--acp",),
        gate="ACP_CLINE_BIN",
        info_name="cline",
        env={"CLINE_API_KEY": "unused", "CLINE_PROVIDER": "openai-compatible"},
        files={".cline/data/settings/providers.json": json.dumps(CLINE_PROVIDERS)},
        write=lambda path, content: ToolCall("apply_patch", {"input": _patch(path, content)}),
        execute=lambda command: ToolCall("run_commands", {"commands": [command]}),
    ),
    RealAgent(
        "copilot",
        ("--acp",),
        gate="ACP_COPILOT_BIN",
        info_name="Copilot",
        env={
            "COPILOT_PROVIDER_BASE_URL": "$URL/v1",
            "COPILOT_PROVIDER_API_KEY": "unused",
            "COPILOT_MODEL": "fake",
            "COPILOT_OFFLINE": "true",
        },
        write=write_tool("create", "path", "file_text"),
        execute=shell_tool("bash", description="A test."),
    ),
    RealAgent(
        "pi",
        gate="ACP_PI_BIN",
        info_name="pi-acp",
        env={"PI_OFFLINE": "1"},
        files={
            ".pi/agent/models.json": json.dumps(PI_MODELS),
            ".pi/agent/settings.json": json.dumps(PI_SETTINGS),
        },
        write=write_tool("write", "path"),
        execute=shell_tool("bash"),
    ),
    RealAgent(
        "kimi",
        ("acp",),
        gate="ACP_KIMI_BIN",
        info_name="Kimi Code CLI",
        env={},
        files={".kimi-code/config.toml": KIMI_CONFIG},
        write=write_tool("Write", "path"),
        execute=shell_tool("Bash"),
    ),
    RealAgent(
        "droid",
        ("exec", "--output-format", "acp-daemon"),
        gate="ACP_DROID_BIN",
        info_name="@factory/cli",
        env={"FACTORY_API_KEY": "unused"},
        files={".factory/settings.json": json.dumps(DROID_SETTINGS)},
        write=write_tool("Create", "file_path"),
        execute=shell_tool(
            "Execute", summary="A test.", riskLevel="medium", riskLevelReason="It writes."
        ),
    ),
    RealAgent(
        "hermes",
        ("acp",),
        gate="ACP_HERMES_BIN",
        info_name="hermes-agent",
        env={},
        files={".hermes/config.yaml": HERMES_CONFIG},
        write=write_tool("write_file", "path"),
        execute=shell_tool("terminal"),
    ),
    RealAgent(
        "openhands",
        ("acp",),
        gate="ACP_OPENHANDS_BIN",
        info_name="OpenHands CLI ACP Agent",
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        files={".openhands/agent_settings.json": json.dumps(OPENHANDS_SETTINGS)},
        write=write_tool("file_editor", "path", "file_text", command="create", security_risk="LOW"),
        execute=shell_tool("terminal", security_risk="LOW"),
    ),
]
REAL_AGENTS = {agent.name: agent for agent in _AGENTS}
