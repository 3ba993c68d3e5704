"""The libraries' hints, worded as commands and options.

An error from a library names the next step only in general words, since its caller may be a Python
program. Its `hint` lets us add the command that takes that step.
"""

_BY_COMMAND = "If you have it installed, give its command: `contenox agent add NAME -- COMMAND...`."
ADVICE = {
    "list_agents": "See `contenox agent list`, or declare it with `contenox agent add`.",
    "show_agent": "See `contenox agent show {}`.",
    "edit_agent": "Run `contenox agent edit {}`.",
    "enable_agent": "Run `contenox agent enable {}` to use it.",
    "replace": "Or pass --replace.",
    "add_by_command": _BY_COMMAND,
    "search_catalog": f"See `contenox agent search --refresh`. {_BY_COMMAND}",
    "refresh_catalog": "Try again after `contenox agent search --refresh`.",
    "list_servers": "See `contenox mcp list`, or declare it with `contenox mcp add`.",
    "replace_server": "See `contenox mcp add --replace`.",
    "list_sessions": "See `contenox session list`.",
    "remove_session": "Or run `contenox session remove {}`.",
    "lost_session": "`contenox session show {0}` prints it, and `contenox session remove {0}` "
    "frees the name.",
    "nothing_to_continue": "Leave out --continue to start one.",
    "login": "Run `contenox agent login {}` to log in by one of these.",
    "debug_log": "Set CONTENOX_LOG=debug to see the messages.",
    "timeout": "Allow more with --timeout.",
    "idle_timeout": "Allow more with --idle-timeout.",
    "prompt": "Give it after the name, or pipe it in.",
    "batch_prompt": "Give one on the command line, pipe it in, or put it in the tasks file.",
    "batch_agent": "Name one with --agent.",
    "attempts": "To run an agent more than once, give --attempts.",
    "record": "See --record.",
    "sandbox": "--sandbox limits what it can write.",
    "unasked_kinds": "--allow {} lifts that.",
    "no_sandbox": "To let it act unchecked, give --allow {}, with no rule against that. With "
    "--copy, it then works in a copy.",
    "unasked_change": "--sandbox would prevent this, and --allow {} would allow it.",
    "sandbox_there": "Give --sandbox to `contenox agent serve` there.",
    "option": "See {} in --help.",
    "needs": "Add {}.",
    "no_defaults": "`contenox agent set NAME --clear` forgets the agent's defaults.",
    "init": "`contenox init` writes one.",
    "trust": "Read it, and then give --trust.",
    "trust_set_up": "The network was closed, since contenox.toml is not approved. Read it, and "
    "then give --trust.",
    "own_lines": "To run them elsewhere, give them yourself with --setup and --verify.",
    "own_checks": "Or give --verify LINE.",
    "copy_instead": "Or use --copy, which needs no sandbox, and enforces nothing.",
    "allow_host": "--allow-host {} would allow it.",
    "sandbox_write": "--sandbox-write DIR lets it write to a folder of yours.",
    "show": "--show {} would show it.",
    "show_state": "--show PATH lets it read a path, and --sandbox-write DIR write to a folder.",
    "pass_env": "--pass-env {} would pass it.",
    "real_key": "--real-key gives it the key itself, which its commands can then read.",
    "cloud_login": "Put short-lived ones in variables, and give --pass-env {}.",
    "setup": "--setup LINE installs dependencies in a copy, as in --setup 'npm ci'.",
    "registry": "--setup LINE downloads what the project needs now. For a dependency that the "
    "patch adds, give --allow-host with your registry.",
    "apply": "Add --apply, or leave out --no-history.",
    "allow_edit": "--allow edit would allow it.",
    "max_steps": "Allow more with --max-steps.",
    "max_cost": "Allow more with --max-cost.",
    "list_jobs": "See `contenox job list`.",
    "live_job": "`contenox job watch {0}` follows it, and `contenox job cancel {0}` ends it.",
    "remove_job": "`contenox job remove {}` removes it.",
    "force": "See `contenox job diff {1}`. `contenox job {0} {1} --force` goes on, and saves "
    "what it replaces for 30 days.",
    "verify_job": "`contenox verify {0}` shows why. `contenox job apply {0}` applies it anyway.",
    "wrong_test": "If the test was wrong, give --accept changed-tests.",
    "conflict": "`contenox job apply {0} --merge` applies it with conflict markers, and "
    "`contenox run AGENT --from {0} PROMPT` has an agent resolve them.",
    "resolve": "Resolve them, or take all of it back with `contenox job undo {}`.",
    "apply_instead": "Use `contenox job apply {}`, and commit it yourself.",
    "commit_anyway": "`contenox job commit {} --force` commits it anyway.",
    "use_a_copy": "Add --copy or --isolate.",
    "other_branch": "Name another with --branch.",
    "see_patch": "See `contenox job diff {}`.",
    "undo_job": "`contenox job diff {0}` shows it, and `contenox job undo {0}` takes it back.",
    "half_patched": "`contenox job undo {0}` takes the patch out, and `contenox job apply {0}` "
    "puts all of it in.",
    "tls_certificate": "See --tls-cert.",
    "tls": "Give --tls-cert and --tls-key, or --insecure.",
}


def advised(message: object, hint: tuple[str, ...]) -> str:
    """The message, then the advice for its hint, if it has one."""
    text = str(message)
    if not hint or hint[0] not in ADVICE:  # A record may hold the hint of another release.
        return text
    separator = "\n" if "\n" in text else " " if text.endswith((".", "?")) else ". "
    return text + separator + ADVICE[hint[0]].format(*hint[1:])
