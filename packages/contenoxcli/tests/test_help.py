"""`--help` shows arguments as they are typed, and each command's summary in full."""

import pytest

from contenoxcli.commands.table import COMMANDS, Noun
from contenoxcli.main import main

NOUNS = [name for name, entry in COMMANDS.items() if isinstance(entry, Noun)]


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def help_of(command):
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        return capsys.readouterr().out

    return help_of


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("run", "NAME [PROMPT...]"),
        ("job remove", "ID..."),
        ("agent add", "NAME [-- COMMAND...]"),
        ("agent import", "[FILE]"),
        ("agent conform", "(NAME | -- COMMAND...)"),
    ],
)
def test_arguments_are_shown_as_they_are_typed(command, arguments, help_of):
    shown = help_of(command)
    assert shown.startswith(f"Usage: contenox {command} [OPTIONS] {arguments}\n")
    assert "<" not in shown.partition("\nArguments:\n")[2]


@pytest.mark.parametrize("group", ["", *NOUNS])
def test_no_summary_in_a_list_of_commands_is_cut_short(group, help_of):
    listed = help_of(group).partition("\nCommands:\n")[2]
    assert listed and "..." not in listed
