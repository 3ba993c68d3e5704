"""Lets a person deny a request and tell the agent why.

ACP's answer to a permission request has no field for a reason, and an agent that is denied without
one may try another way at once. So the chat cancels the turn, and sends the reason as the next
prompt.
"""

import re

from contenoxcli.terminal.text import one_line

HINT = "  To deny it and tell the agent why, write the reason after n."
_NO_BECAUSE = re.compile(r"(?is)\s*no?[\s,:;]+([^\s,:;].*)")


def explanation(title: str, answer: str) -> str | None:
    """Return the message for the agent if the answer is like `n, because…`, and otherwise None."""
    found = _NO_BECAUSE.match(answer)
    return f'I denied "{one_line(title, 100)}": {found[1].strip()}' if found else None
