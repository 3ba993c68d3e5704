"""A declared agent, presented as an ACP agent under a policy: on any stream, or a WebSocket.

await relay(Gateway(agent, Policy(allow={"edit"})), libacp.stdio())
"""

from agenthost.gateway.audit import Audit
from agenthost.gateway.gateway import Gateway
from agenthost.gateway.relaying import relay
from agenthost.gateway.server import Listener, listen
from libacp.toolkit import claim_exports

__all__ = ["Audit", "Gateway", "Listener", "listen", "relay"]
claim_exports(__name__)
