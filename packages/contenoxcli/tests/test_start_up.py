"""What `start_up.py` changes must make no difference to a program, other than to its speed."""

import subprocess
import sys
from textwrap import dedent, indent

import pytest

DATACLASSES = """
    import copy, inspect, pickle
    from dataclasses import dataclass, field, replace

    @dataclass(frozen=True, order=True)
    class Point:
        "A point."
        x: int
        tags: tuple = field(default_factory=tuple, repr=False)

    class Named(Point):
        def __init__(self):
            super().__init__(7)

    @dataclass(slots=True)
    class Node:
        children: list

    def error_of(act):
        try:
            act()
        except Exception as error:
            return repr(error)

    print(Named(), Point(1) == Point(1), Point(1) < Point(2), len({Point(1), Point(1)}))
    print(error_of(lambda: setattr(Point(1), "x", 2)), error_of(lambda: delattr(Point(1), "x")))
    print(error_of(Point), error_of(lambda: hash(Node([]))))
    print(replace(Point(1), x=2), pickle.loads(pickle.dumps(Point(3))), copy.copy(Node([1])))
    (node := Node([])).children.append(node)
    print(node, Node.__doc__, inspect.signature(Point), type(vars(Point)["__init__"]))
"""
ANNOTATIONS = """
    from typing import TypedDict, get_type_hints
    from pydantic import TypeAdapter
    import typing_extensions

    class One(TypedDict):
        size: "Size"

    class Other(typing_extensions.TypedDict):
        size: "Size"

    Size = int
    print(get_type_hints(One, {"Size": str}), TypeAdapter(Other).validate_python({"size": "1"}))
"""
GARBAGE = """
    import gc, weakref

    class Loop:
        def __init__(self):
            self.itself = self

    first = weakref.ref(Loop())
    for _ in range(200_000):
        Loop()
    print(first(), gc.get_threshold())
"""
ENDING = """
    import atexit, threading

    atexit.register(print, "an exit handler", end="")
    threading.Thread(target=lambda: (threading.main_thread().join(), print("a thread"))).start()
    sys.exit(3)
"""


def outcome_of(program, block):
    text = f"import sys\n{block}\n{indent(dedent(program), '    ')}\n    sys.exit(0)"
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr.splitlines()[-1:]


@pytest.mark.parametrize(
    ("program", "code"),
    [
        pytest.param(DATACLASSES, 0, id="dataclasses"),
        pytest.param(ANNOTATIONS, 0, id="annotations"),
        pytest.param(GARBAGE, 0, id="garbage"),
        pytest.param(ENDING, 3, id="ending"),
        pytest.param("print('before'); raise ValueError('a bug')", 1, id="a bug"),
    ],
)
def test_a_program_does_the_same_in_a_tuned_process(program, code):
    usual = outcome_of(program, "if True:")
    tuned = "from contenoxcli.start_up import tuned_process\nwith tuned_process():"
    assert usual[0] == code
    assert outcome_of(program, tuned) == usual
