"""Each real agent's ordinary login: the files that it leaves, and what its vendor answers.

The formats, hosts and paths are those of the pinned versions. In a file, `$ACCESS`, `$REFRESH` and
`$EXPIRES` (in seconds; `$EXPIRES_MS` in milliseconds) stand for the user's tokens.
"""

import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .agents import OPENHANDS_SETTINGS

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """How one agent is logged in. The first of its `files` holds the login."""

    agent: str
    model_host: str
    files: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    args: tuple[str, ...] | None = None
    renews_at: str | None = None
    """The host and path at which the agent trades its refresh token. A key is never renewed."""
    renews_once: bool = True
    """Whether a refresh token works only once."""
    renewal: Callable[[Json], Json] = dict
    """Puts OAuth's answer to a renewal into the vendor's own form."""
    refusal: tuple[int, Json] = field(default_factory=lambda: (400, {"error": "invalid_grant"}))
    """The answer to a refresh token that was used before."""
    answers: Mapping[str, object] = field(default_factory=dict)
    """What else the agent needs from its vendor, by host and path."""
    encode: Callable[[str], str] = str
    """Gives the content of the login's file, if that is encrypted."""


def _json(value: object) -> str:
    """JSON in which the expiry is a number."""
    return (
        json.dumps(value).replace('"$EXPIRES_MS"', "$EXPIRES_MS").replace('"$EXPIRES"', "$EXPIRES")
    )


_DROID_KEY = "A" * 43 + "="
_DROID_CIPHER = """
const crypto = require("crypto"), iv = crypto.randomBytes(16), [, key, text] = process.argv;
const cipher = crypto.createCipheriv("aes-256-gcm", Buffer.from(key, "base64"), iv);
const data = Buffer.concat([cipher.update(text), cipher.final()]);
process.stdout.write([iv, cipher.getAuthTag(), data].map((x) => x.toString("base64")).join(":"));
"""


def _encrypt_for_droid(text: str) -> str:
    return subprocess.check_output(["node", "-e", _DROID_CIPHER, _DROID_KEY, text], text=True)


def _for_cline(tokens: Json) -> Json:
    user = {"subject": "me", "email": "me@example.com", "name": "Me", "clineUserId": "me"}
    names = {"accessToken": tokens["access_token"], "refreshToken": tokens["refresh_token"]}
    more = {"tokenType": "Bearer", "expiresAt": "2100-01-01T00:00:00Z", "userInfo": user}
    return {"success": True, "data": names | more}


_OAUTH = {"access_token": "$ACCESS", "refresh_token": "$REFRESH"}
_CAMEL_CASE = {"accessToken": "$ACCESS", "refreshToken": "$REFRESH", "expiresAt": "$EXPIRES_MS"}
_SHORT = {"type": "oauth", "access": "$ACCESS", "refresh": "$REFRESH", "expires": "$EXPIRES_MS"}
_CLAUDE = _CAMEL_CASE | {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
_CHATGPT = {"openai": _SHORT | {"accountId": "account"}}
_OPENAI_RENEWAL = "auth.openai.com/oauth/token"
_CLAUDE_RENEWAL = "platform.claude.com/v1/oauth/token"
_CODEX = {
    "OPENAI_API_KEY": None,
    "tokens": _OAUTH | {"id_token": "$ACCESS", "account_id": "account"},
    "last_refresh": "$NOW",
}
_WORKSPACE = {
    "id": "account",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
# The stand-in cannot read zstd.
_CODEX_CONFIG = 'model = "fake"\n[features]\nenable_request_compression = false\n'
_KIMI_CONFIG = """\
default_model = "kimi-code/fake"

[providers."managed:kimi-code"]
type = "kimi"
base_url = "https://api.kimi.com/coding/v1"
api_key = ""
oauth = { storage = "file", key = "oauth/kimi-code" }

[models."kimi-code/fake"]
provider = "managed:kimi-code"
model = "fake"
max_context_size = 200000
"""
_QWEN_PLAN = {
    "id": "fake",
    "baseUrl": "https://coding-intl.dashscope.aliyuncs.com/v1",
    "envKey": "BAILIAN_CODING_PLAN_API_KEY",
}
_QWEN_SETTINGS = {
    "env": {"BAILIAN_CODING_PLAN_API_KEY": "$ACCESS"},
    "modelProviders": {"openai": [_QWEN_PLAN]},
    "security": {"auth": {"selectedType": "openai"}},
    "model": {"name": "fake"},
}
_CLINE = {
    "updatedAt": "2026-01-01T00:00:00.000Z",
    "tokenSource": "oauth",
    "settings": {"provider": "cline", "auth": _CAMEL_CASE | {"accountId": "me"}},
}
_GITHUB_USER = {"host": "https://github.com", "login": "me"}
_COPILOT_CONFIG = {
    "copilotTokens": {"https://github.com:me": "gho_$ACCESS"},
    "lastLoggedInUser": _GITHUB_USER,
    "loggedInUsers": [_GITHUB_USER],
    "storeTokenPlaintext": True,
}
_COPILOT_HOST = "api.individual.githubcopilot.com"
_COPILOT_MODEL = {
    "id": "fake",
    "name": "Fake",
    "model_picker_enabled": True,
    "policy": {"state": "enabled"},
    "supported_endpoints": ["/chat/completions"],
    "capabilities": {
        "type": "chat",
        "family": "fake",
        "supports": {"streaming": True, "tool_calls": True},
        "limits": {
            "max_context_window_tokens": 200000,
            "max_prompt_tokens": 128000,
            "max_output_tokens": 8000,
        },
    },
}
_NOUS = _OAUTH | {"client_id": "hermes-cli", "scope": "inference:invoke", "expires_at": "$EXPIRY"}
_OPENHANDS_HOST = "llm-proxy.app.all-hands.dev"
_OPENHANDS_MODEL = {
    "model": "litellm_proxy/fake",
    "api_key": "$ACCESS",
    "base_url": f"https://{_OPENHANDS_HOST}/",
    "usage_id": "agent",
}
_GOOGLE_ACCOUNT = {
    "type": "authorized_user",
    "client_id": "client",
    "client_secret": "unused",
    "refresh_token": "$REFRESH",
}


def _opencode(agent: str) -> Vendor:
    return Vendor(
        agent=agent,
        model_host="chatgpt.com",
        files={
            ".local/share/opencode/auth.json": _json(_CHATGPT),
            ".config/opencode/opencode.json": _json({"model": "openai/gpt-5.5"}),
        },
        renews_at=_OPENAI_RENEWAL,
    )


_ORDINARY = [
    Vendor(
        agent="claude",
        model_host="api.anthropic.com",
        files={".claude/.credentials.json": _json({"claudeAiOauth": _CLAUDE})},
        renews_at=_CLAUDE_RENEWAL,
    ),
    Vendor(
        agent="codex",
        model_host="chatgpt.com",
        files={".codex/auth.json": _json(_CODEX), ".codex/config.toml": _CODEX_CONFIG},
        renews_at=_OPENAI_RENEWAL,
        refusal=(401, {"error": {"code": "refresh_token_reused"}}),
        answers={"chatgpt.com/backend-api/wham/accounts/check": {"accounts": [_WORKSPACE]}},
    ),
    _opencode("opencode"),
    Vendor(
        agent="qwen",
        model_host="coding-intl.dashscope.aliyuncs.com",
        files={".qwen/settings.json": _json(_QWEN_SETTINGS)},
    ),
    Vendor(
        agent="gemini",
        model_host="cloudcode-pa.googleapis.com",
        files={
            ".gemini/oauth_creds.json": _json(_OAUTH | {"expiry_date": "$EXPIRES_MS"}),
            ".gemini/settings.json": _json(
                {"security": {"auth": {"selectedType": "oauth-personal"}}}
            ),
        },
        renews_at="oauth2.googleapis.com/token",
        renews_once=False,
        answers={
            "oauth2.googleapis.com/tokeninfo": {"expires_in": 3600, "scope": "email"},
            "cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": {
                "currentTier": {"id": "standard-tier"},
                "cloudaicompanionProject": "project",
            },
        },
    ),
    Vendor(
        agent="vibe", model_host="api.mistral.ai", files={".vibe/.env": "MISTRAL_API_KEY=$ACCESS\n"}
    ),
    Vendor(
        agent="fast-agent",
        model_host="chatgpt.com",
        args=("-x", "--model", "codexplan?transport=sse"),
        files={
            ".fast-agent/auth.json": _json(
                {"version": 1, "providers": {"codex": _OAUTH | {"expires_at": "$EXPIRES"}}}
            )
        },
        renews_at=_OPENAI_RENEWAL,
    ),
    _opencode("opencode-2"),
    Vendor(
        agent="kilo",
        model_host="api.kilo.ai",
        files={
            ".local/share/kilo/auth.json": _json({"kilo": _SHORT}),
            ".config/kilo/kilo.json": _json(
                {"model": "kilo/fake", "provider": {"kilo": {"models": {"fake": {}}}}}
            ),
        },
    ),
    Vendor(
        agent="cline",
        model_host="api.cline.bot",
        files={
            ".cline/data/settings/providers.json": _json(
                {"version": 1, "lastUsedProvider": "cline", "providers": {"cline": _CLINE}}
            )
        },
        renews_at="api.cline.bot/api/v1/auth/refresh",
        renewal=_for_cline,
    ),
    Vendor(
        agent="copilot",
        model_host=_COPILOT_HOST,
        files={".copilot/config.json": _json(_COPILOT_CONFIG)},
        env={"COPILOT_MODEL": "fake"},
        answers={
            "api.github.com/user": {"login": "me", "id": 1},
            "api.github.com/copilot_internal/user": {
                "login": "me",
                "copilot_plan": "individual",
                "chat_enabled": True,
                "endpoints": {"api": f"https://{_COPILOT_HOST}"},
            },
            f"{_COPILOT_HOST}/models": {"object": "list", "data": [_COPILOT_MODEL]},
        },
    ),
    Vendor(
        agent="pi",
        model_host="api.anthropic.com",
        files={".pi/agent/auth.json": _json({"anthropic": _SHORT})},
        renews_at=_CLAUDE_RENEWAL,
    ),
    Vendor(
        agent="kimi",
        model_host="api.kimi.com",
        files={
            ".kimi-code/credentials/kimi-code.json": _json(_OAUTH | {"expires_at": "$EXPIRES"}),
            ".kimi-code/config.toml": _KIMI_CONFIG,
        },
        renews_at="auth.kimi.com/api/oauth/token",
    ),
    Vendor(
        agent="droid",
        model_host="api.factory.ai",
        files={".factory/auth.v2.file": _json(_OAUTH), ".factory/auth.v2.key": _DROID_KEY},
        encode=_encrypt_for_droid,
        renews_at="api.workos.com/user_management/authenticate",
        answers={"api.factory.ai/api/cli/whoami": {"userId": "me", "orgId": "org"}},
    ),
    Vendor(
        agent="hermes",
        model_host="inference-api.nousresearch.com",
        files={
            ".hermes/auth.json": _json(
                {"version": 1, "active_provider": "nous", "providers": {"nous": _NOUS}}
            ),
            ".hermes/config.yaml": "model: {provider: nous, default: fake, context_length: 200000}",
        },
        renews_at="portal.nousresearch.com/api/oauth/token",
    ),
    Vendor(
        agent="openhands",
        model_host=_OPENHANDS_HOST,
        files={
            ".openhands/agent_settings.json": _json(OPENHANDS_SETTINGS | {"llm": _OPENHANDS_MODEL})
        },
    ),
]
ORDINARY_LOGINS = {vendor.agent: vendor for vendor in _ORDINARY}


def _on_copilot(agent: str, files: Mapping[str, str], tenant: str = "", **env: str) -> Vendor:
    """An agent with a Copilot login, at github.com or at a company's own `tenant`."""
    host = f"copilot-api.{tenant}" if tenant else "api.githubcopilot.com"
    host = _COPILOT_HOST if agent == "pi" and not tenant else host
    api, endpoints = f"api.{tenant or 'github.com'}", {"endpoints": {"api": f"https://{host}"}}
    model = _COPILOT_MODEL | {"id": "gemini-4-neon", "version": "1"}
    answers = {
        f"{api}/user": {"login": "me", "id": 1},
        f"{api}/copilot_internal/user": {"login": "me", "chat_enabled": True} | endpoints,
        f"{api}/copilot_internal/v2/token": {"token": "$ACCESS", "expires_at": 4e9} | endpoints,
        f"{host}/models": {"object": "list", "data": [_COPILOT_MODEL, model]},
    }
    return Vendor(agent=agent, model_host=host, files=files, env=env, answers=answers)


def _stored_copilot_login(**more: str) -> str:
    return _json({"github-copilot": _SHORT | {"refresh": "gho_$ACCESS", "expires": 0} | more})


def _opencode_on_copilot(agent: str, name: str) -> Vendor:
    files = {
        f".local/share/{name}/auth.json": _stored_copilot_login(),
        f".config/{name}/{name}.json": _json({"model": "github-copilot/gemini-4-neon"}),
    }
    return _on_copilot(agent, files)


_TENANT = "acme.ghe.com"
_PI_SETTINGS = {
    ".pi/agent/settings.json": _json(
        {"defaultProvider": "github-copilot", "defaultModel": "gemini-4-neon"}
    )
}
_HERMES_KEY = {"id": "a", "auth_type": "api_key", "source": "manual", "access_token": "gho_$ACCESS"}
COPILOT_LOGINS = {
    "opencode": _opencode_on_copilot("opencode", "opencode"),
    "opencode-2": _opencode_on_copilot("opencode-2", "opencode"),
    "kilo": _opencode_on_copilot("kilo", "kilo"),
    "pi": _on_copilot("pi", {".pi/agent/auth.json": _stored_copilot_login()} | _PI_SETTINGS),
    "hermes": _on_copilot(
        "hermes",
        {
            ".hermes/auth.json": _json({"credential_pool": {"copilot": [_HERMES_KEY]}}),
            ".hermes/.env": "COPILOT_GITHUB_TOKEN=gho_$ACCESS\n",
            ".hermes/config.yaml": "model: {provider: copilot, default: fake,"
            " base_url: 'https://api.githubcopilot.com', context_length: 200000}",
        },
    ),
    "pi at a tenant": _on_copilot(
        "pi",
        {".pi/agent/auth.json": _stored_copilot_login(enterpriseUrl=_TENANT)} | _PI_SETTINGS,
        _TENANT,
    ),
    "copilot at a tenant": _on_copilot(
        "copilot",
        {".copilot/config.json": _json(_COPILOT_CONFIG).replace("github.com", _TENANT)},
        _TENANT,
        COPILOT_MODEL="fake",
    ),
}

OTHER_LOGINS = {
    "copilot's variable": replace(
        ORDINARY_LOGINS["copilot"],
        files={},
        env={"COPILOT_MODEL": "fake", "COPILOT_GITHUB_TOKEN": "gho_$ACCESS"},
    ),
    "codex's key": Vendor(
        agent="codex",
        model_host="api.openai.com",
        files={".codex/config.toml": _CODEX_CONFIG},
        env={"OPENAI_API_KEY": "$ACCESS"},
    ),
    "claude's key": Vendor(
        agent="claude", model_host="api.anthropic.com", env={"ANTHROPIC_API_KEY": "$ACCESS"}
    ),
    "bedrock": Vendor(
        agent="claude",
        model_host="bedrock-runtime.eu-west-1.amazonaws.com",
        files={
            ".claude/settings.json": _json(
                {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}}
            )
        },
        env={"AWS_BEARER_TOKEN_BEDROCK": "$ACCESS"},
    ),
    "vertex": Vendor(
        agent="claude",
        model_host="europe-west1-aiplatform.googleapis.com",
        files={".config/gcloud/application_default_credentials.json": _json(_GOOGLE_ACCOUNT)},
        env={
            "CLAUDE_CODE_USE_VERTEX": "1",
            "CLOUD_ML_REGION": "europe-west1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "project",
        },
        renews_at="oauth2.googleapis.com/token",
        renews_once=False,
    ),
    "foundry": Vendor(
        agent="claude",
        model_host="team.services.ai.azure.com",
        env={
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "ANTHROPIC_FOUNDRY_RESOURCE": "team",
            "ANTHROPIC_FOUNDRY_API_KEY": "$ACCESS",
        },
    ),
}
