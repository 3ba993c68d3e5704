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
    "unasked_change": "--sandbox would prevent this, and --allow {} would allow it.",
    "sandbox_there": "Give --sandbox to `contenox agent serve` there.",
    "checks": "Give --verify or --schema.",
    "copy": "Add --copy or --isolate.",
    "copy_instead": "Or use --copy, which needs no sandbox, and enforces nothing.",
    "isolate": "Add --isolate, or leave out --pass-env.",
    "allow_host": "--allow-host {} would allow it.",
    "sandbox_write": "--sandbox-write DIR lets it write to a folder of yours.",
    "apply": "Add --apply, or leave out --no-history.",
    "allow_edit": "--allow edit would allow it.",
    "max_steps": "Allow more with --max-steps.",
    "max_cost": "Allow more with --max-cost.",
    "list_jobs": "See `contenox job list`.",
    "live_job": "`contenox job watch {0}` follows it, and `contenox job cancel {0}` ends it.",
    "remove_job": "`contenox job remove {}` removes it.",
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
    if not hint:
        return text
    separator = "\n" if "\n" in text else " " if text.endswith((".", "?")) else ". "
    return text + separator + ADVICE[hint[0]].format(*hint[1:])
