import json
from pathlib import Path

import pytest

from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.loader import load_chain

YAML = """\
id: café
tasks:
  - id: première
    handler: command
    execute_config: {argv: [echo, no, 010, 3.10]}
    timeout: 2m
    print: |
      déjà
      {{ première }}
"""


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return save


def refusal(path):
    with pytest.raises(ChainError) as caught:
        load_chain(path)
    return str(caught.value)


def branches(*entries):
    return {"transition": {"branches": list(entries)}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"handler": "nop"}, "handler: 'nop' is unknown; did you mean 'noop'?"),
        ({"on_failure": "end"}, "on_failure: belongs under transition"),
        ({"argv": ["ls"]}, "argv: belongs under execute_config"),
        ({"prnt": "x"}, "prnt: unknown field; did you mean 'print'?"),
        ({"print": ["x"]}, "print: should be text"),
        (
            {"print": "{{ inpt }}"},
            "print: the template reads 'inpt', unknown; did you mean 'input'",
        ),
        ({"print": "a\n{% if %}"}, "print: bad template, at its line 2"),
        ({"print": "{{ input | nope }}"}, "print: bad template, at its line 1: No filter named"),
        ({"print": "{% include 'x' %}"}, "print: bad template: it cannot include"),
        ({"print": "{{ " + "(" * 5000}, "print: bad template: it is nested too deeply"),
        ({"print": "\ud83d"}, "print: holds half of a surrogate pair"),
        ({"timeout": 0}, "timeout: give a time above zero"),
        ({"timeout": "soon"}, "timeout: give a time above zero"),
        ({"handler": "agent"}, "execute_config.agent: is missing"),
        ({"handler": "command", "execute_config": {"argv": []}}, "execute_config.argv: is missing"),
        (
            {"handler": "command", "execute_config": {"argv": "ls -l"}},
            "execute_config.argv: should be a list",
        ),
        (
            {"handler": "command", "execute_config": {"argv": ["ls", "{{"]}},
            "execute_config.argv[1]: bad template",
        ),
        ({"execute_config": {"model": "x"}}, "execute_config.model: the noop handler does not"),
        (
            {"handler": "chat_completion", "execute_config": {"tools": ["read"]}},
            "execute_config.tools[0]: 'read' is unknown",
        ),
        ({"handler": "route"}, "transition.branches: route needs `equals` branches"),
        ({"transition": {"on_failure": "b"}}, "transition.on_failure: no task is called 'b'"),
        (
            branches({"operator": "default", "goto": "ennd"}),
            "transition.branches[0].goto: no task is called 'ennd'; did you mean 'end'?",
        ),
        (
            branches({"operator": "equals", "goto": "end"}),
            "transition.branches[0].when: equals needs the text",
        ),
        (
            branches({"operator": "edge_traversed_at_least", "when": "x", "goto": "end"}),
            "transition.branches[0].when: edge_traversed_at_least needs a whole number",
        ),
        (
            branches(*[{"operator": "default", "goto": "end"}] * 2),
            "transition.branches[0]: the branches after this default can never be taken",
        ),
    ],
)
def test_a_mistake_is_named_by_file_task_and_field(save, fields, expected):
    task = {"id": "a", "handler": "noop", **fields}
    path = save("c.json", json.dumps({"id": "c", "tasks": [task]}))
    [line] = refusal(path).splitlines()
    assert line.startswith(f"{path}: task 'a': {expected}")


def test_no_mistake_hides_another(save):
    tasks = [
        {"id": "a", "handler": "x", "print": "{{", "transition": {"on_failure": "y"}},
        {"handler": "noop"},
        "text",
        {"id": "end", "handler": "noop"},
        {"id": "a", "handler": "noop"},
    ]
    lines = refusal(save("c.json", json.dumps({"tasks": tasks}))).splitlines()
    assert [line.split(": ")[1:3] for line in lines] == [
        ["id", "is missing"],
        ["task 'a'", "id"],
        ["task 'a'", "handler"],
        ["task 'a'", "print"],
        ["task 'a'", "transition.on_failure"],
        ["task number 2", "id"],
        ["task number 3", "should be an object with named fields"],
        ["task 'end'", "id"],
        ["task 'a'", "id"],
    ]


MULTIPLYING = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)
)
UNREADABLE = [
    ("empty.yaml", "", "the chain: should be an object"),
    ("no-tasks.json", '{"id": "c", "tasks": []}', "tasks: should list at least one task"),
    ("comma.json", '{"id": "c",\n}', "not valid JSON"),
    ("twice.json", '{"id": "c", "tasks": 1, "tasks": 2}', "'tasks' is given twice"),
    ("twice.yaml", "id: a\nid: b", "line 1: the field 'id' is given twice"),
    ("bare.yaml", "print: {{ input }}", "quote a value that starts with {{"),
    ("code.yaml", "id: !!python/name:os.getcwd", "line 1: the tag"),
    ("latin.yaml", b"id: a\ndescription: caf\xe9", "line 2: not UTF-8"),
    ("large.json", " " * 300_000, "larger than 256 KiB"),
    ("deep.json", "[" * 100_000, "nested more than 32 deep"),
    ("deepish.json", "[" * 33 + "]" * 33, "nested more than 32 deep"),
    ("deep.yaml", "[" * 100_000, "nested more than 32 deep"),
    ("aliases.yaml", MULTIPLYING, "aliases expand to more than"),
    ("cycle.yaml", "tasks: &t [*t]", "*t names no value that ends before it"),
]


@pytest.mark.parametrize(("name", "text", "expected"), UNREADABLE, ids=[u[0] for u in UNREADABLE])
def test_an_unreadable_file_is_refused_with_its_cause(save, name, text, expected):
    path = save(name, text)
    message = refusal(path)
    assert message.startswith(path)
    assert expected in message


@pytest.mark.parametrize("text", [YAML, "\ufeff" + YAML.replace("\n", "\r\n")])
def test_yaml_scalars_stay_as_typed_however_the_file_was_saved(save, text):
    [task] = load_chain(save("c.yaml", text)).tasks
    assert task.execute_config.argv == ("echo", "no", "010", "3.10")
    assert (task.print, task.timeout) == ("déjà\n{{ première }}\n", 120)


def test_a_field_left_empty_is_absent(save):
    text = "id: c\ndescription:\ntasks:\n- {id: a, handler: noop, transition: null}\n"
    assert load_chain(save("c.yaml", text)).tasks[0].transition.branches == ()


def test_anchors_and_merges_work(save):
    text = "id: c\ntasks:\n- &a {id: a, handler: noop, print: x}\n- {<<: *a, id: b}\n"
    assert [(t.id, t.print) for t in load_chain(save("c.yml", text)).tasks] == [
        ("a", "x"),
        ("b", "x"),
    ]


def test_a_name_is_found_in_the_state_folder_and_never_in_the_working_one(
    save, tmp_path, monkeypatch
):
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for name in ("mine", "mine.yaml", "default"):
        save(name, YAML)
    assert "no chain is called 'mine'" in refusal("mine")
    assert load_chain("default").id == "default"
    assert load_chain("./mine").id == "café"
    (tmp_path / "home/chains").mkdir(parents=True)
    save("home/chains/mine.yaml", YAML.replace("café", "saved"))
    assert load_chain("mine").id == "saved"


def test_the_sample_of_version_1_opens():
    chain = load_chain(str(Path(__file__).with_name("samples") / "chain-v1.yaml"))
    assert " ".join(task.id for task in chain.tasks) == "sort answer work test done give_up"
    assert (chain.tasks[3].timeout, chain.tasks[3].transition.on_failure) == (300, "work")


@pytest.mark.parametrize("name", ["chain.json", "chain.yaml"])
def test_version_1_may_be_stated_and_another_is_refused_alone(save, name):
    chain = {"version": 1, "id": "a", "tasks": [{"id": "b", "handler": "noop"}]}
    assert load_chain(save(name, json.dumps(chain))).id == "a"
    for version in (2, 0, "next", [1]):
        [line] = refusal(
            save(name, json.dumps(chain | {"version": version, "new": 1}))
        ).splitlines()
        assert "is not supported; this release reads version 1" in line
    assert f"{name}: version 2 is" in refusal(save(name, '{"version": 2}'))
