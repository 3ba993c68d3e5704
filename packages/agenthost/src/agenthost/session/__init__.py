"""The host's side of a connection to an agent: it sends prompts, and drives the guards.

Start with the public classes, `Connection` and `Session`, in the modules of those names.
`connecting` starts the agent and makes the connection.

- To the agent: `driver` runs and cancels a session's turns, and `caller` translates errors.
- From the agent: `router` finds each message's session, `callbacks` serves requests under the
  guard, and `stream` passes updates to an `async for` loop.
- On top of these: `named` saves a session, `successor` replaces one with a fresh one, `login` and
  `login_links` handle authentication, and `attachments` puts files in a prompt.
"""
