"""Draws docs/job.svg, the README's picture: the tutorial's job, run on a real terminal."""

import os
from xml.sax.saxutils import escape

from contenox_e2e.peers import OLD_BUBBLEWRAP, ROOT
from contenox_e2e.transcripts import TUTORIAL, open_reader, steps

PICTURE = ROOT / "docs" / "job.svg"
FONT_SIZE, CELL_WIDTH, LINE_HEIGHT, MARGIN = 13, 7.83, 17, 14
COMMAND, OUTPUT = 'fill="#7ee787" font-weight="bold"', 'fill="#d5dbe3"'


def capture() -> list[tuple[str, str]]:
    """Each line of the screen, with its style, from the tutorial's job to its branch."""
    tutorial = steps(TUTORIAL)
    job, branch = (
        next(n for n, step in enumerate(tutorial) if step.command.startswith(command))
        for command in ("contenox do", "contenox job commit")
    )
    pictured = tutorial[job : branch + 1]
    with open_reader(os.environ, *OLD_BUBBLEWRAP.command()) as reader:
        outputs = reader.play(tutorial[: branch + 1])[job:]
    lines = []
    for step, output in zip(pictured, outputs, strict=True):
        lines += [(line, COMMAND) for line in f"$ {step.command}".splitlines()]
        lines += [(line, OUTPUT) for line in output.splitlines()]
    return lines


def draw(lines: list[tuple[str, str]]) -> str:
    width = round(max(len(text) for text, _ in lines) * CELL_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-size="{FONT_SIZE}"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
        '<rect width="100%" height="100%" rx="8" fill="#16191f"/>',
    ]
    for row, (text, style) in enumerate(lines):
        place = f'x="{MARGIN}" y="{MARGIN + FONT_SIZE + row * LINE_HEIGHT}"'
        parts.append(f'<text {place} {style} xml:space="preserve">{escape(text)}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(capture()), "utf-8")
