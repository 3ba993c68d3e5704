import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from contenoxcli.chat.markdown import LONGEST_LINE, TABLE_ROWS, MarkdownStream

PIECES = ["\n", "\r\n", "\n\n", " ", "word", "é", "7", "<T>", "&amp;", "[a](b 'c')", "[r]: x", "|"]
PIECES += ["*", "**", "_", "`", "```", "~~~", "# ", "> ", "- ", "1. ", "---", "\\", "\t", "\x1b"]
PIECES += ["\n| a | b |\n|---|---|\n| c | d |"]


def stream_of(width=60):
    return MarkdownStream(Console(file=io.StringIO(), width=width))


def render(*chunks, width=60):
    stream = stream_of(width)
    return [line for chunk in chunks for line in stream.feed(chunk)] + stream.flush()


def plain(*chunks, width=60):
    return [line.plain.rstrip() for line in render(*chunks, width=width)]


@pytest.mark.parametrize(
    "text",
    [
        "Vec<T> and <div>x</div> <!-- note -->",
        '&amp; &#27; [a](https://example.com "b") ![c](d.png)',
        "[ref]: https://example.com",
        ">>> 1 + 1",
        ">= 5 items",
        "__init__.py, snake_case_name, 2*3*4 and src/**/*.py",
        r"C:\Users\.config [bold]x[/bold] :smile:",
    ],
)
def test_what_is_not_style_stays_as_written(text):
    assert plain(text) == [text]


def test_markers_become_styles():
    (line,) = render("**strong** *soft* `code`")
    assert line.plain == "strong soft code"
    assert [span.style for span in line.spans] == ["bold", "italic", "cyan"]


def test_a_list_item_wraps_under_itself():
    assert plain("# Title\n- one two three four", width=16) == [
        "Title",
        "• one two three",
        "  four",
    ]


def test_code_is_coloured_and_otherwise_untouched():
    code = "    return '**x**'  # " + "long " * 20 + "end"
    lines = render(f"```python\n{code}\n```\n**after**")
    assert [line.plain for line in lines] == ["```python", code, "```", "after"]
    assert len(lines[1].spans) > 1


def test_a_table_is_aligned_unless_a_cell_would_be_lost():
    table = "| a | b |\n|-|-|\n| long | c |\n"
    assert plain(table) == ["a      b", "────────", "long   c"]
    assert plain(table + "| d | e | extra |")[-1] == "| d | e | extra |"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.integers(12, 80))
def test_no_letter_is_lost_however_the_text_is_cut(text, width):
    shown = plain(text, width=width)
    letters = re.findall(r"[^\W_]", text.replace("\x1b", "x1b"))
    assert sorted(re.findall(r"[^\W_]", "".join(shown))) == sorted(letters)
    assert plain(*text, width=width) == shown


@pytest.mark.parametrize("chunk", ["word ", "x", "| a | b |\n"])
def test_only_a_bounded_part_is_held_back(chunk):
    stream = stream_of()
    for _ in range(50):
        stream.feed(chunk * 101)
        held = stream.preview()
        assert len(held) <= TABLE_ROWS
        assert sum(map(len, held)) <= LONGEST_LINE
