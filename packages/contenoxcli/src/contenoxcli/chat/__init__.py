"""`contenox chat`: many turns with one running agent.

Start with `loop.py`, which takes one message at a time from a `Front`. There are two of those.
`by_lines.py` reads plain lines from stdin. `interactive.py` is for a terminal, and combines the
keyboard (`editor.py`), the drawing (`screen.py`) and the agent's events (`view.py`).
"""
