"""`contenox agent serve`: present a declared agent as an ACP agent."""

import os
import re
import secrets
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import anyio
import typer

from agenthost import gateway
from agenthost.toolkit import TOKEN_VARIABLE, policy_of
from agentregistry.toolkit import resolve_agent
from contenoxcli.commands.arguments import AgentName
from contenoxcli.commands.options import WithOptions
from contenoxcli.errors import CommandError
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import note
from libacp.toolkit import checked_stdio

_ADDRESS = re.compile(r"(?:(?:\[([^\]]+)\]|([^:\[\]]+)):)?([0-9]{1,5})")

Roots = Annotated[
    list[Path] | None,
    typer.Option(
        "--root",
        metavar="DIR",
        help="Keep sessions inside this folder. With --listen or --sandbox, the "
        "default is the current folder.",
    ),
]
AuditFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Append a JSON line for each prompt, tool call and decision."
    ),
]
Address = Annotated[
    str | None,
    typer.Option(metavar="[HOST:]PORT", help="Serve over WebSocket; a bare port is on loopback."),
]
Certificate = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve wss:// with this PEM certificate.")
]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")]
Insecure = Annotated[bool, typer.Option("--insecure", help="Allow plain ws:// off loopback.")]
Origins = Annotated[
    list[str] | None, typer.Option("--origin", metavar="URL", help="Let this web page connect.")
]
MaxConnections = Annotated[
    int, typer.Option(metavar="N", min=1, help="The most clients to serve at once.")
]


class ServeCommand(WithOptions):
    only = ("allow", "deny", "policy", "sandbox", "sandbox_write", "hide", "allow_host", "mode")


COMMAND_CLASS = ServeCommand


def serve(
    ctx: typer.Context,
    name: AgentName,
    roots: Roots = None,
    audit: AuditFile = None,
    listen: Address = None,
    tls_cert: Certificate = None,
    tls_key: Key = None,
    insecure: Insecure = False,
    origins: Origins = None,
    max_connections: MaxConnections = gateway.Listener.max_connections,
) -> None:
    """Serve an agent to an editor or a network, under your policy.

    What the policy neither allows nor denies needs the client's approval. With --listen, clients
    need the token in CONTENOX_TOKEN; if that is unset, one is generated and shown.

    \b
    Examples:
      contenox agent serve claude --policy team.toml --audit audit.jsonl
      contenox agent serve claude --listen 8765 --root ~/src --sandbox
      contenox agent serve claude --listen 0.0.0.0:8765 --tls-cert cert.pem --tls-key key.pem
    """
    token, listener = os.environ.get(TOKEN_VARIABLE, "").strip(), None
    if listen is not None:
        host, port = _address(listen)
        # Put a generated token in the environment, so that logs and the audit file mask it too.
        os.environ[TOKEN_VARIABLE] = token or secrets.token_hex(24)
        listener = gateway.Listener(
            token=os.environ[TOKEN_VARIABLE],
            host=host,
            port=port,
            certificate=tls_cert,
            key=tls_key,
            insecure=insecure,
            origins=origins or (),
            max_connections=max_connections,
        )
    elif tls_cert or tls_key or insecure or origins:
        raise CommandError(
            "usage", "--tls-cert, --tls-key, --insecure and --origin go with --listen"
        )
    agent = resolve_agent(name)

    async def work(_: object) -> None:
        options = ctx.meta["options"]
        rules = policy_of(options.allow, options.deny, options.policy)
        with gateway.Audit(audit) if audit else nullcontext() as audit_file:
            served = gateway.Gateway(
                agent,
                rules,
                roots=roots or (),
                mode=options.mode,
                sandbox=options.sandbox,
                sandbox_write=options.sandbox_write,
                hide=options.hide,
                allow_host=options.allow_host,
                audit=audit_file,
            )
            if listener is None:
                await _on_stdio(served)
                return
            async with gateway.listen(served, listener) as url:
                if not token:
                    note(f"Clients need this token: CONTENOX_TOKEN={listener.token}")
                note(f"Serving {name} at {url}")
                await anyio.sleep_forever()

    run_async(work)


async def _on_stdio(served: gateway.Gateway) -> None:
    if sys.stdin.isatty():
        note("Waiting for an ACP client on stdin. See `contenox agent serve --help`.")
    with checked_stdio() as stream:
        await gateway.relay(served, stream)


def _address(text: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(text)
    if not found or int(found[3]) > 65535:
        examples = "8765, 0.0.0.0:8765 or [::1]:8765"
        raise CommandError("usage", f"--listen takes [HOST:]PORT, such as {examples}, not {text!r}")
    return found[1] or found[2] or gateway.Listener.host, int(found[3])
