"""Every rule of a session, as tables of what happens and what the guard makes of it."""

from pathlib import Path

import pytest

from agenthost import Policy, Question, Rule
from agenthost.errors import OutsideFolders
from agenthost.guard.guard import Guard
from agenthost.guard.stages import NEXT, Stage, Step
from agenthost.local.folders import Folders
from agenthost.profiles.profile import AgentProfile
from agenthost.state.session_state import SessionState
from libacp import decode
from libacp import schema as s

CWD = Path("/no/such/project")
KINDS = ("allow_always", "reject_always", "allow_once", "reject_once")
FORM = s.FormElicitation(session_id="s", message="?", requested_schema=s.ElicitationSchema())
PROFILE = AgentProfile("careful", ask_mode="careful", stricter_modes=["plan"])


def guard_of(policy=None, **options):
    guard = Guard(SessionState("s", Folders(CWD)), policy or Policy(), profile=PROFILE, **options)
    guard.begin_turn(collect=False)
    return guard


def play(steps, policy=None, **options):
    """Each step is a function of the guard. Those that ask also assert what they are told."""
    guard = guard_of(policy, **options)
    for step in steps:
        step(guard)
    return guard.state.turn


def tells(kind_of_update, call_id="c", **fields):
    update = {"sessionUpdate": kind_of_update, "toolCallId": call_id, **fields}
    update = decode(s.SessionUpdate, update)
    return lambda guard: (ended := guard.take(update)) and guard.settle(ended)


def tool(kind, call_id="c", **fields):
    return tells("tool_call", call_id, title=f"Try {kind}", kind=kind, **fields)


def becomes(call_id="c", **fields):
    return tells("tool_call_update", call_id, **fields)


def ends(call_id="c"):
    return becomes(call_id, status="completed")


def at(*names):
    return [{"path": str(CWD / name)} for name in names]


def edit(*names, call_id="c"):
    return tool("edit", call_id, locations=at(*names))


def run(command, call_id="c"):
    return tool("execute", call_id, rawInput={"command": command})


def request(call_id="c", kinds=KINDS, **fields):
    options = [{"optionId": kind, "name": "Go", "kind": kind} for kind in kinds]
    params = {"sessionId": "s", "toolCall": {"toolCallId": call_id} | fields, "options": options}
    return decode(s.RequestPermissionRequest, params)


def asks(chosen, call_id="c", *, person=True, kinds=KINDS, **fields):
    """`person` is the answer to a question: yes, no, the kind of an option, or None for no one."""

    def step(guard):
        ruling = guard.judge_request(request(call_id, kinds, **fields), can_ask=person is not None)
        if isinstance(ruling, Question):
            options = {option.kind: option for option in ruling.options}
            ruling = guard.conclude(ruling, options.get(person, person))
        assert ruling.permission.option_id == chosen

    return step


def calls(made, place, right, person):
    """`right` is `passes` with no record, `asked`, or the outcome that the guard gives itself."""

    def step(guard):
        ruling = guard.judge_local_call(made, place, can_ask=True)
        if isinstance(ruling, Question):
            assert right == "asked"
            guard.conclude(ruling, person)
        else:
            assert (ruling.permission.outcome if ruling else "passes") == right

    return step


def write(name, right="asked", person=True):
    made = s.WriteTextFileRequest(session_id="s", path=name, content="")
    return calls(made, CWD / name, right, person)


def read(name, right):
    return calls(s.ReadTextFileRequest(session_id="s", path=name), CWD / name, right, False)


def terminal(command, right="asked", person=True):
    return calls(s.CreateTerminalRequest(session_id="s", command=command), CWD, right, person)


def wrapped(line, right, **env):
    env = [s.EnvVariable(name=k, value=v) for k, v in ({"SHELL": "/bin/bash"} | env).items()]
    made = s.CreateTerminalRequest(session_id="s", command="/bin/bash", args=["-c", line], env=env)
    return calls(made, CWD, right, True)


def moves(step):
    return lambda guard: guard.step(step)


def answers(stop_reason):
    return lambda guard: guard.end_turn(stop_reason)


def next_prompt(guard):
    guard.begin_turn(collect=False)


def user_picks(mode):
    return lambda guard: guard.mode_switched(mode, guard.judge_mode(mode))


YES, NO, ENDS = asks("allow_once"), asks("reject_once", person=False), ends()
STRICT = {"deny": "delete", "rules": [Rule("deny", paths=[".env"], kinds=["edit"])]}
APPROVED_PLAN = [tool("switch_mode", "plan"), asks("allow_once", "plan"), ends("plan")]

UNASKED_CHANGES = {
    "never asked": [edit("a"), ENDS],
    "denied, then done elsewhere": [edit("a"), NO, becomes(locations=at("b")), ENDS],
    "a read becomes an edit": [tool("read", locations=at("a")), YES, becomes(kind="edit"), ENDS],
    "an allowed kind becomes an edit": [
        *(tool("other"), YES, becomes(kind="edit", locations=at("a")), ENDS)
    ],
    "an edit becomes a denied kind": [edit("a"), YES, becomes(kind="delete"), ENDS],
    "another path": [edit("a"), YES, becomes(locations=at("a", "b")), ENDS],
    "a denied path, named late": [edit(), YES, becomes(locations=at(".env")), ENDS],
    "a path named after the end": [edit(), ENDS, becomes(locations=at("a"))],
    "an id used again": [edit("a"), YES, ENDS, edit("a"), ENDS],
    "a second change of a served file": [
        *(edit("a"), YES, write("a", "passes"), ENDS, edit("a", call_id="d"), ends("d"))
    ],
    "a denied path, in an approved mode": [*APPROVED_PLAN, edit(".env"), ENDS],
    "a mode that was refused": [
        *(tool("switch_mode", "p"), asks("reject_once", "p", person=False), edit("a"), ENDS)
    ],
    "an approved switch to a mode that asks": [
        *(*APPROVED_PLAN, tells("current_mode_update", currentModeId="careful"), edit("a"), ENDS)
    ],
    "a mode that the host's user set": [user_picks("auto"), edit("a"), ENDS],
    "a load during the turn": [moves(Step.LOAD), edit("a"), ENDS],
}
ASKED_FOR = {
    "the path comes late": [edit(), YES, becomes(locations=at("a")), ENDS],
    "all comes late": [YES, edit("a"), ENDS],
    "a draft's path is dropped": [edit("draft"), becomes(locations=at("a")), YES, ENDS],
    "a yes for each path": [edit("a"), YES, becomes(locations=at("b")), YES, ENDS],
    "the end is told twice": [edit("a"), YES, ENDS, ENDS, becomes(title="Edited")],
    "an id used again": [tool("read", locations=at("b")), ENDS, edit("a"), YES, ENDS],
    "each write was asked about": [edit("a"), write("a"), ENDS, ENDS] * 2,
    "the terminal was asked about": [tool("execute"), terminal("true"), ENDS],
    "a person said always": [
        *(edit("a"), asks("allow_always", person="allow_always"), ENDS, edit("b"), ENDS)
    ],
    "a person approved another mode": [*APPROVED_PLAN, edit("a"), ENDS],
    "it was denied, and is reported as completed": [edit("a"), NO, ENDS, run("ls"), NO, ENDS],
    "a person answered its form": [tool("other"), lambda guard: guard.note_form(FORM), ENDS],
    "it was asked about under another id": [edit("a"), asks("allow_once", "own"), ENDS],
    "under another id, before its path was known": [
        edit(),
        asks("allow_once", "own", kind="edit", locations=at("a")),
        becomes(locations=at("a")),
        ENDS,
    ],
    "under another id, before it was announced": [
        asks("allow_once", "own", kind="edit", locations=at("a")),
        edit("a"),
        ENDS,
    ],
    "under another id, in words": [
        edit("a"),
        asks("allow_once", "own", rawInput={"why": "?"}),
        ENDS,
    ],
    "under another id, with two files": [
        *(edit("a"), edit("b", call_id="d")),
        *(asks("allow_once", "own", kind="edit", locations=at("a", "b")), ENDS, ends("d")),
    ],
    "several were, at once": [
        edit("a"),
        run("ls", "d"),
        asks("allow_once", "own"),
        ENDS,
        ends("d"),
    ],
    "it failed": [edit("a"), becomes(status="failed")],
    "it is history": [answers("end_turn"), moves(Step.LOAD), edit("a"), ENDS],
}
REFUSED = [write("a", "cancelled"), terminal("touch a", "cancelled"), asks(None)]
REACH = {
    "a yes covers its own paths, until its call ends": [
        *(edit("a"), YES, write("a", "passes"), write("b"), ENDS, write("a"))
    ],
    "a yes covers its own command": [
        *(run("echo hi"), YES, terminal("echo hi", "passes"), terminal("echo hi; touch b"))
    ],
    "a yes covers a path that is named after it": [
        *(edit(), YES, becomes(locations=at("a")), write("a", "passes"), write("b"))
    ],
    "a yes covers a command that was only in its text": [
        tool(
            "execute",
            content=[{"type": "content", "content": {"type": "text", "text": "Run: ls -l"}}],
        ),
        *(YES, terminal("ls -l", "passes"), terminal("ls")),
    ],
    "a yes covers its command as a shell tool wraps it": [
        *(run("ls"), YES, wrapped(f"cd '{CWD}' && ls", "passes"), wrapped("cd / && ls", "asked")),
        wrapped(f"cd {CWD} && ls", "asked", SHELL="/tmp/mine"),
    ],
    "a yes to another kind opens no file": [
        *(tool("think", locations=at("secret")), YES, read("secret", "asked"))
    ],
    "a yes covers no file call after its turn": [edit("a"), YES, answers("end_turn"), write("a")],
    "a cancelled turn changes nothing more, until the next prompt": [
        *(edit("a"), YES, moves(Step.CANCEL), *REFUSED, answers("end_turn"), *REFUSED),
        *(read("a", "passes"), next_prompt, write("a")),
    ],
    "nor does a turn that the agent cancelled": [edit("a"), YES, answers("cancelled"), *REFUSED],
    "nor does a closed session": [moves(Step.CLOSE), next_prompt, *REFUSED],
    "a cancel between turns spoils nothing": [answers("end_turn"), moves(Step.CANCEL), write("a")],
}


@pytest.mark.parametrize("case", UNASKED_CHANGES)
def test_a_change_beyond_the_yes_stops_the_turn(case):
    turn = play(UNASKED_CHANGES[case], Policy("other", **STRICT))
    assert (turn.changed_files_unasked, len(turn.unasked)) == (True, 1)


@pytest.mark.parametrize("case", ASKED_FOR)
def test_what_was_asked_for_is_not_held_against_the_agent(case):
    turn = play(ASKED_FOR[case], Policy(**STRICT))
    assert (turn.changed_files_unasked, turn.unasked) == (False, [])


@pytest.mark.parametrize("case", REACH)
def test_how_far_a_yes_reaches(case):
    assert play(
        REACH[case], Policy(rules=[Rule("ask", kinds=["read"], paths=["secret"])])
    ).permissions


def test_a_command_that_changes_after_its_yes_is_listed():
    steps = [run("ls"), YES, becomes(rawInput={"command": "ls; touch a"}), ENDS]
    turn = play([*steps, run("ls", "d"), asks("allow_once", "d"), ends("d")])
    assert ([call.id for call in turn.unasked], turn.changed_files_unasked) == (["c"], False)


def test_a_path_in_the_home_folder_is_not_taken_for_one_in_the_session():
    steps = [tool("edit", rawInput={"file_path": "~/notes.md"}), asks("reject_once", person=None)]
    steps += [tool("edit", "d", rawInput={"file_path": "~/notes.md"}), ends("d")]
    turn = play(steps, Policy(rules=[Rule("allow", paths=["*.md"])]))
    assert (len(turn.unasked), turn.changed_files_unasked) == (1, False)


def test_source_code_is_not_taken_for_a_path():
    steps = [tool("edit", rawInput={"path": "src/a", "source": "print()"})]
    steps += [asks("allow_once", person=None), ENDS]
    assert play(steps, Policy(rules=[Rule("allow", paths=["src"])])).unasked == []


def test_a_yes_that_comes_after_a_cancel_grants_nothing():
    guard = guard_of()
    question = guard.judge_request(request(), can_ask=True)
    guard.step(Step.CANCEL)
    permission = guard.conclude(question, True).permission
    assert (permission.outcome, permission.option_id) == ("cancelled", None)


@pytest.mark.parametrize(
    ("modes", "unasked"), [(["auto"], 0), (["auto", "careful"], 1), (["plan"], 1)]
)
def test_a_gateways_client_says_yes_to_edits_by_its_choice_of_mode(modes, unasked):
    turn = play([*map(user_picks, modes), edit("a"), ENDS], chosen_mode_approves=True)
    assert len(turn.unasked) == unasked


@pytest.mark.parametrize(
    ("deny", "mode", "outcome"),
    [
        ("switch_mode", "auto", "denied"),
        ("switch_mode", "", "denied"),
        ("switch_mode", "careful", None),
        ("switch_mode", "plan", None),
        ("switch_mode", None, None),
        ((), "auto", "allowed"),
    ],
)
def test_the_policy_judges_only_a_looser_mode(deny, mode, outcome):
    ruling = guard_of(Policy(deny=deny)).judge_mode(mode)
    assert (ruling and ruling.permission.outcome) == outcome


def test_a_subagent_shares_its_parents_turn_and_approved_mode():
    parent = guard_of()
    child = parent.for_subagent("child").for_subagent("grandchild")
    for step in APPROVED_PLAN:
        step(parent)
    edit("a")(child)
    assert ENDS(child) is None
    parent.step(Step.CANCEL)
    write("a", "cancelled")(child)
    parent.end_turn("cancelled")
    next_prompt(parent)
    write("a", "asked")(child)


@pytest.mark.parametrize(
    ("cancel", "answer", "stop_reason", "stage"),
    [
        (False, "end_turn", "end_turn", Stage.IDLE),
        (False, None, None, Stage.IDLE),
        (False, "cancelled", "cancelled", Stage.CANCELLED),
        (True, "end_turn", "cancelled", Stage.CANCELLED),
        (True, None, "cancelled", Stage.CANCELLED),
    ],
)
def test_how_a_turn_ends(cancel, answer, stop_reason, stage):
    guard = guard_of()
    if cancel:
        assert (guard.step(Step.CANCEL), guard.step(Step.CANCEL)) == (True, False)
    guard.end_turn(answer)
    assert (guard.state.turn.stop_reason, guard.stage) == (stop_reason, stage)


def test_each_stage_can_be_reached_and_closed():
    reached = {after for steps in NEXT.values() for after in steps.values()}
    assert reached == set(NEXT) == set(Stage)
    assert {steps.get(Step.CLOSE, stage) for stage, steps in NEXT.items()} == {Stage.CLOSED}


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


def other(title="Act", **fields):
    return tells("tool_call", title=title, **fields)


def patch(verb, name="a"):
    return other(rawInput={"input": f"*** Begin Patch\n*** {verb} File: {name}\n*** End Patch"})


DIFF = [{"type": "diff", "path": str(CWD / "a"), "newText": "x"}]
EDITS, RUNS = Policy("edit"), Policy("execute")
NO_SECRETS = Policy("all", rules=[Rule("deny", paths=[".env"]), Rule("deny", commands=["rm"])])
READINGS = {
    "a diff": ([other(content=DIFF)], EDITS, "edit allowed"),
    "a patch": ([patch("Add")], EDITS, "edit allowed"),
    "a unified diff": ([other(rawInput="--- a/.env\n+++ b/.env\n")], NO_SECRETS, "edit denied"),
    "a patch of a denied path": ([patch("Update", ".env")], NO_SECRETS, "edit denied"),
    "a patch that deletes": ([patch("Delete")], Policy("edit", deny="delete"), "edit denied"),
    "a path and a text": (
        [other(rawInput={"filePath": "a", "content": ""})],
        EDITS,
        "edit allowed",
    ),
    "a path and a verb": ([other("Write a", locations=at("a"))], EDITS, "edit allowed"),
    "a path alone": ([other("Upload", locations=at("a"))], EDITS, "other asked"),
    "a path alone, under a ban": (
        [other(locations=at("a"))],
        Policy("all", deny="edit"),
        "other asked",
    ),
    "a command": ([other(rawInput={"command": "ls"})], RUNS, "execute allowed"),
    "commands": ([other(rawInput={"commands": ["ls", "rm a"]})], NO_SECRETS, "execute denied"),
    "an envelope": ([other(rawInput={"arguments": {"cmd": "rm a"}})], NO_SECRETS, "execute denied"),
    "JSON as text": ([other(content=text('{"command": "rm a"}'))], NO_SECRETS, "execute denied"),
    "an edit, where `other` is banned": (
        [patch("Add")],
        Policy("edit", deny="other"),
        "edit denied",
    ),
    "an MCP tool is no mere command": (
        [other("mcp__db__run", rawInput={"command": "ls"})],
        RUNS,
        "other asked",
    ),
    "but rules catch it": (
        [other("mcp__x", rawInput={"command": "rm a"})],
        NO_SECRETS,
        "other denied",
    ),
    "nothing named": ([other()], NO_SECRETS, "other asked"),
    "nothing named, and no rule": ([other()], Policy("other"), "other allowed"),
    "arguments that no rule is about": (
        [other(rawInput={"sql": "x", "note": "don't"})],
        NO_SECRETS,
        "other allowed",
    ),
    "an emptied input": ([run("rm a"), becomes(rawInput={})], NO_SECRETS, "execute denied"),
    "a forgotten kind": (
        [edit(".env"), becomes(kind="other", locations=[])],
        NO_SECRETS,
        "edit denied",
    ),
    "a read that is taken back": (
        [tool("read"), ENDS, becomes(kind="other", rawInput={"command": "ls"})],
        Policy(),
        "execute asked",
    ),
    "an edit that is taken back": (
        [edit("a"), becomes(kind="other", rawInput={"command": "ls"})],
        EDITS,
        "execute asked",
    ),
    "a patch beyond its locations": (
        [edit("a"), becomes(rawInput={"patchText": "*** Begin Patch\n*** Update File: .env"})],
        NO_SECRETS,
        "edit denied",
    ),
    "an edit that deletes": (
        [edit("a"), becomes(rawInput={"patchText": "*** Begin Patch\n*** Delete File: a"})],
        Policy("edit", deny="delete"),
        "edit denied",
    ),
    "a deletion that is to be asked about": (
        [patch("Delete")],
        Policy("all", ask="delete"),
        "edit asked",
    ),
    "a renaming": (
        [other(rawInput="diff --git a/a b/.env\nrename to .env")],
        NO_SECRETS,
        "edit denied",
    ),
    "a patch as a file's content": (
        [other(rawInput={"path": "a", "content": "--- a/.env\n+++ b/.env\n"})],
        NO_SECRETS,
        "edit allowed",
    ),
    "a path in a list of edits": (
        [other(rawInput={"path": "a", "edits": [{"path": ".env"}]})],
        NO_SECRETS,
        "edit denied",
    ),
    "a denied path under any key": ([other(rawInput={"x": [".env"]})], NO_SECRETS, "other asked"),
    "a denied command under any key": ([other(rawInput={"x": "rm a"})], NO_SECRETS, "other asked"),
    "arguments that say nothing": ([other(rawInput={"timeout": 5})], NO_SECRETS, "other asked"),
    "a path that may be remote": (
        [other(rawInput={"repo": "r", "path": "a", "content": "x"})],
        EDITS,
        "other asked",
    ),
    "a program beside a path and a text": (
        [other(rawInput={"command": "./go", "path": "a", "content": "x"})],
        EDITS,
        "execute asked",
    ),
    "half a character in JSON": (
        [other(content=text('{"path": "\\ud800"}'))],
        NO_SECRETS,
        "other asked",
    ),
    "not a pending read": ([tool("read", "d")], Policy(), "other asked"),
    "another id": ([edit("a", call_id="d")], EDITS, "edit allowed"),
    "the strictest of several": (
        [edit("a", call_id="d"), run("rm a", "e")],
        NO_SECRETS,
        "execute denied",
    ),
    "not one that was decided": (
        [edit("a", call_id="d"), asks("allow_once", "d")],
        EDITS,
        "other asked",
    ),
}


@pytest.mark.parametrize("case", READINGS)
def test_a_request_is_judged_as_what_it_is_about(case):
    steps, policy, right = READINGS[case]
    guard = guard_of(policy)
    for step in steps:
        step(guard)
    ruling = guard.judge_request(request(), can_ask=True)
    if isinstance(ruling, Question):
        assert f"{ruling.action.kind} asked" == right
    else:
        assert f"{ruling.permission.kind} {ruling.permission.outcome}" == right
        assert ruling.permission.tool_call_id == "c"


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["Postgres", "SQLite"], None),
        (["Postgres", "All of them"], None),
        (["Yes", "No"], None),
        (["Yes", "Keep the old model"], None),
        (["Yes", "No, end the session"], None),
        (["Yes, and switch mode", "Allow once"], "Allow once"),
    ],
    ids=str,
)
def test_no_answer_to_a_question_with_choices_is_made_up(names, chosen):
    offered = [s.PermissionOption(option_id=n, name=n, kind="allow_once") for n in names]
    asking = request().model_copy(update={"options": offered})
    assert (
        guard_of(Policy("all")).judge_request(asking, can_ask=False).permission.option_id == chosen
    )
    guard = guard_of()
    question = guard.judge_request(asking, can_ask=True)
    assert (question.is_choice, guard.conclude(question, True).permission.option_id) == (
        not chosen,
        chosen,
    )


@pytest.mark.parametrize(
    ("name", "writable"),
    [
        ("plans/a.md", True),
        ("sessions/1/plans/a.md", True),
        ("settings.json", False),
        ("plans/settings.json", False),
        ("AGENTS.md", False),
        ("skills/plans/SKILL.md", False),
        ("plans/../AGENTS.md", False),
    ],
)
def test_an_agent_reads_its_own_state_and_writes_only_its_plans(name, writable):
    guard, path = guard_of(own_folders=Folders("/no/such/state")), f"/no/such/state/{name}"
    assert guard.confine(s.ReadTextFileRequest(session_id="s", path=path), path)
    writing = s.WriteTextFileRequest(session_id="s", path=path, content="")
    if writable:
        calls(writing, guard.confine(writing, path), "allowed", False)(guard)
    else:
        with pytest.raises(OutsideFolders):
            guard.confine(writing, path)
