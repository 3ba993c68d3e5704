"""`contenox.toml`, in which a repository says how to install and check it.

The file comes with the repository, so a stranger may have written it.

- `file`: reads it, and words its mistakes.
- `approvals`: remembers which contents the user has approved.
- `defaults`: puts its keys into a job's options, and decides which of them need that approval.
- `detection`, `draft`: find a project's commands, and write a first file with them.
"""

NAME = "contenox.toml"
ONLY_ADD = ("hide", "deny")
"""These keys add to the user's own option, and never replace it."""
