"""What an agent says of its login, in words."""

from __future__ import annotations

from libacp import schema as s

_STATES = {
    "authenticated": "logged in",
    "unauthenticated": "not logged in",
    "not_required": "none is needed",
}


def accounts_in_use(status: s.AuthStatusResponse) -> list[str]:
    """The labels of the active accounts. ACP asks clients to keep names and addresses from logs."""
    return [account.label for account in status.accounts if account.active is not False]


def describe_login(status: s.AuthStatusResponse) -> str:
    state, accounts = _STATES.get(status.state, "unknown"), ", ".join(accounts_in_use(status))
    return f"{state} ({accounts})" if accounts else state
