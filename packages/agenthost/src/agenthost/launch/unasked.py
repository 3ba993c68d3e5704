"""The sandbox of an agent that is known not to ask about some kinds of action.

A policy can judge only what an agent requests. If it restricts a kind that the profile lists under
`cannot_ask`, the agent gets a sandbox, whether or not the user asked for one. Its commands still
start there. But they write only if the policy allows edits, and reach only the agent's own hosts.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agenthost.errors import BadRequest, Hint, SandboxError
from agenthost.policy import Policy, may_allow, restricts
from agenthost.profiles.profile import AgentProfile
from agenthost.sandbox.site import Site
from agenthost.sandbox.view import View

CONFINED = "contenox/confined"
"""In the `_meta` of a gateway's answer to `initialize`: what its agent's sandbox leaves open."""
_DOING = {"edit": "changes files", "execute": "runs commands"}


def unasked_kinds(profile: AgentProfile | None, policy: Policy) -> list[str]:
    """Return the kinds that the policy restricts, and about which the agent will not ask."""
    return [kind for kind in (profile.cannot_ask if profile else ()) if restricts(policy, kind)]


def will_not_ask(name: str, kinds: Sequence[str]) -> str:
    return f"{name} cannot be made to ask before it {' or '.join(map(_DOING.__getitem__, kinds))}"


def keeps_network(policy: Policy) -> bool:
    """Whether commands that nobody is asked about may reach any host."""
    return not {"execute", "fetch"}.isdisjoint(policy.as_json()["allow"])


def confined(site: Site, policy: Policy, protected: Sequence[Path]) -> Site:
    """Return the site with a sandbox that leaves open only what the policy allows outright."""
    folders = site.folders or (Path.cwd().resolve(),)
    # The folders may be a copy in our state folder, which a sandbox hides unless it is named.
    view = site.view or View(protected=protected, read_only=folders)
    hosts = site.hosts if keeps_network(policy) else site.hosts or ()
    return replace(
        site, folders=folders, view=view, hosts=hosts, may_edit=may_allow(policy, "edit")
    )


def left_open(site: Site) -> list[str]:
    """Return the value for `CONFINED`."""
    return ["files"] * site.may_edit + ["network"] * (site.hosts is None)


def require_sandbox(name: str, kinds: Sequence[str], site: Site) -> None:
    """Raise if this site's sandbox cannot be had, and name the options that need none."""
    from agenthost.sandbox.bubblewrap import find_bubblewrap

    try:
        find_bubblewrap(offline=site.hosts is not None)
    except SandboxError as error:
        problem = f"{will_not_ask(name, kinds)}, so only a sandbox can enforce the policy"
        raise SandboxError(f"{problem}, but {error}", hint=_to_allow(kinds)) from error


def require_of_gateway(name: str, kinds: Sequence[str], site: Site, meta: object) -> None:
    """Raise unless the `_meta` of the agent's gateway tells of a sandbox as strict as this one.

    We cannot sandbox an agent that a gateway starts.
    """
    told = meta.get(CONFINED) if isinstance(meta, dict) else None
    if not (isinstance(told, list) and all(each in left_open(site) for each in told)):
        problem = f"{will_not_ask(name, kinds)}, and the gateway that serves it allows more"
        raise BadRequest(f"{problem} than this policy does", hint=_to_allow(kinds))


def _to_allow(kinds: Sequence[str]) -> Hint:
    return "no_sandbox", ",".join(kinds)
