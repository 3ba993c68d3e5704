"""The cloud account through which an agent reaches its model. The data is in clouds.toml."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from agenthost.local.variables import substitute

_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Cloud:
    """One service. The head of clouds.toml explains each field."""

    name: str
    switches: Sequence[str]
    variables: Sequence[str]
    hosts: Sequence[str]
    credentials: Sequence[str]
    account_variables: Mapping[str, str]
    account_folder: str
    settings: Sequence[str] = ()

    def is_chosen(self, env: Mapping[str, str]) -> bool:
        return any(env.get(name, "").lower() in _TRUE for name in self.switches)

    def hosts_for(self, env: Mapping[str, str]) -> Iterator[str]:
        hosts = (substitute(host, env) for host in self.hosts)
        return (host for host in hosts if re.fullmatch(r"(\w[\w-]{0,62}\.)+\w+", host))
