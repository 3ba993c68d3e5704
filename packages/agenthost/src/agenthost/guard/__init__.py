"""The guard, which holds one session to its policy.

A policy judges one well-described action. A real agent describes its actions in pieces, asks about
some and not others, and may go on after a cancel. The guard keeps track of all that. It sends
nothing and never waits, so the host (`session`) and the gateway can both drive it. Start with
`guard.py`.

- `stages`: the life cycle of a session, which decides whether anything may be allowed.
- `reading`, `tool_names`, `local_calls`: turn tool calls and file or terminal calls into actions.
- `grants`: remembers what was allowed, and detects tool calls that ran without permission.
- `questions`, `options`: what a person is asked, and which of the agent's options answers it.
- `own_state`: the exception that lets an agent write its own plans.
"""
