"""Finds the commands, the pipelines and the `&&` and `||` lists in a shell line."""

from dataclasses import dataclass, field

from agenthost.checks.shell_tokens import Token, Unparsed, tokens_of

_CLOSERS = ("", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&")


@dataclass
class Pipeline:
    """One command, or several with `|` between them."""

    start: int
    first_stage: int
    """Where the first command starts, which is after any `!` or `time`."""
    last_stage: int
    end: int
    stages: list[list[Token]]
    """The words of each command. A compound one, such as a loop, has only its first."""
    operator: str = ""
    """The `&&` or `||` that follows it."""


@dataclass
class Chain:
    """Pipelines with `&&` or `||` between them."""

    pipelines: list[Pipeline]
    is_aside: bool
    """Whether it runs in the background, or is the condition of an `if` or a loop."""


@dataclass
class Syntax:
    top: list[Chain] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)
    """Those at the top and those in compound commands, inner ones first. `$(…)` is not entered."""


def parse(line: str) -> Syntax:
    """Return the line's structure, which is empty if we cannot tell."""
    try:
        parser = _Parser(line)
        top = parser.commands()
        parser.expect("")
    except (Unparsed, RecursionError):
        return Syntax()
    return Syntax(top, parser.chains)


class _Parser:
    """A recursive descent through bash's grammar."""

    def __init__(self, line: str) -> None:
        self._tokens = [*tokens_of(line), Token("operator", "", len(line))]
        self._at = 0
        self.chains: list[Chain] = []

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        if not self._next.text:
            raise Unparsed
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, *texts: str) -> str:
        return self._take().text if self._next.text in texts else ""

    def expect(self, text: str) -> None:
        if self._next.text != text:
            raise Unparsed
        self._at += bool(text)

    def _skip_newlines(self) -> None:
        while self._accept("\n"):
            pass

    def _skip_past(self, text: str) -> None:
        while self._take().text != text:
            pass

    def commands(self, *, is_condition: bool = False) -> list[Chain]:
        found, first = [], len(self.chains)
        self._skip_newlines()
        while self._next.text not in _CLOSERS:
            pipelines = [self._pipeline()]
            while operator := self._accept("&&", "||"):
                pipelines[-1].operator = operator
                self._skip_newlines()
                pipelines.append(self._pipeline())
            found.append(Chain(pipelines, self._accept(";", "&") == "&"))
            self.chains.append(found[-1])
            self._skip_newlines()
        for chain in self.chains[first:] if is_condition else ():
            chain.is_aside = True
        return found

    def _pipeline(self) -> Pipeline:
        start = self._next.start
        while self._accept("!", "time"):
            self._accept("-p")
        starts, stages = [self._next.start], [self._command()]
        while self._accept("|", "|&"):
            self._skip_newlines()
            starts.append(self._next.start)
            stages.append(self._command())
        return Pipeline(start, starts[0], starts[-1], self._tokens[self._at - 1].end, stages)

    def _command(self) -> list[Token]:
        first, before = self._next, self._at
        words = [first] if self._compound() else []
        is_compound = bool(words)
        while self._next.kind == "redirect" or (self._next.kind == "word" and not is_compound):
            if (token := self._take()).kind == "word":
                words.append(token)
            elif self._take().kind != "word":
                raise Unparsed
        if self._at == before or self._next.text == "(" or first.text in ("function", "coproc"):
            raise Unparsed  # A line that defines a function is a script, and is left as it is.
        return words

    def _compound(self) -> bool:
        opener = self._accept("(", "{", "[[", "if", "while", "until", "for", "case")
        if opener in ("(", "{"):
            self.commands()
            self.expect(")" if opener == "(" else "}")
        elif opener == "[[":
            self._skip_past("]]")
        elif opener == "case":
            self._skip_past("in")
            self._skip_newlines()
            while not self._accept("esac"):
                self._skip_past(")")
                self.commands()
                self._accept(";;", ";&", ";;&")
                self._skip_newlines()
        elif keyword := opener:
            if opener == "for":
                self._skip_past(keyword := "do")
            while keyword:
                self.commands(is_condition=keyword not in ("then", "else", "do"))
                keyword = self._accept("then", "elif", "else", "do")
            self.expect("fi" if opener == "if" else "done")
        return bool(opener)
