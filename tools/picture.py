"""Draws docs/job.svg, the README's picture: the tutorial's last job, run on a real terminal."""

import os
from itertools import groupby
from xml.sax.saxutils import escape

from contenox_e2e.peers import ROOT
from contenox_e2e.transcripts import TUTORIAL, open_reader, steps, tutorial_setup

PICTURE = ROOT / "docs" / "job.svg"
FONT_SIZE, CELL_WIDTH, LINE_HEIGHT, MARGIN = 13, 7.83, 17, 14
BACKGROUND, PLAIN, COMMAND = "#16191f", "#c3cad4", "#ffffff"
# By the terminal emulator's names, in which yellow is brown.
COLOURS = {"red": "#ff7b72", "green": "#56d364", "brown": "#e3b341", "cyan": "#56d4dd"}


def capture() -> list[tuple[str, str]]:
    """Each line on the screen, with its colour, from the tutorial's last job to its end."""
    setup, tutorial = tutorial_setup(), steps(TUTORIAL)
    last_job = max(n for n, step in enumerate(tutorial) if "contenox run" in step.command)
    script = [*setup, *tutorial[last_job:]]
    lines = []
    with open_reader(os.environ) as reader:
        for step, (output, screen) in zip(script, reader.play(script), strict=True):
            if step in setup:
                continue
            lines += [(line, COMMAND) for line in f"$ {step.command}".splitlines()]
            for line, on_screen in zip(output.splitlines(), screen.lines, strict=False):
                lines.append((line, COLOURS.get(screen.colour_of(on_screen), PLAIN)))
    return lines


def draw(lines: list[tuple[str, str]]) -> str:
    width = round(max(len(text) for text, _ in lines) * CELL_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-size="{FONT_SIZE}"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>',
    ]
    for colour, rows in groupby(enumerate(lines), key=lambda row: row[1][1]):
        weight = "bold" if colour == COMMAND else "normal"
        parts.append(f'<g fill="{colour}" font-weight="{weight}">')
        for row, (text, _) in rows:
            place = f'x="{MARGIN}" y="{MARGIN + FONT_SIZE + row * LINE_HEIGHT}"'
            parts.append(f'<text {place} xml:space="preserve">{escape(text)}</text>')
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(capture()), "utf-8")
