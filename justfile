# List the tasks.
default:
    @just --list

# Run every test that needs only uv.
test *args:
    uv run pytest -n auto {{ args }}

# Check style, types and the import rules.
lint:
    uv run ruff check .
    uv run ruff format --check .
    uv run mypy
    uv run lint-imports
