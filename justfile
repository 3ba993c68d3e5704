set positional-arguments

# The tests start Python a few thousand times, so let it keep its bytecode.
export PYTHONDONTWRITEBYTECODE := ""

# List the tasks.
default:
    @just --list

# Show a whole job, offline: a scripted agent weakens a test, is caught, and mends the code.
demo:
    @examples/demo.sh

# Each test that passes has its folder removed at once. Left to pile up, pytest would delete them
# all in one process as a later run ends.

# Run the quick tests. They need only uv and git.
test *args:
    uv run pytest -n auto -o tmp_path_retention_policy=failed -m "not (slow or client_e2e or conformance or projects or packaging)" "$@"

# Run the slow tests that need no outside peer: faults, terminals, graders and the manual.
test-slow *args:
    uv run pytest -n auto -m "slow and not (client_e2e or conformance or projects or packaging or exhaustive)" "$@"

# Check style, types and the import rules.
lint:
    uv run ruff check .
    uv run ruff format --check .
    uv run mypy
    MYPYPATH=e2e/bench uv run mypy --explicit-package-bases e2e/bench
    uv run lint-imports

# Regenerate libacp's types from the pinned schema. Needs npm.
schema:
    uv run python -m tools.schemagen

# Fetch the pinned schema, if npm is there, so that tests hold frames to it.
fetch-schema:
    if command -v npm >/dev/null; then uv run python -m tools.schemagen --fetch-only; fi

# Redraw the README's picture from a real job. Needs the peers, for bubblewrap.
picture:
    uv run python -m tools.picture

# Rewrite the output that the manual shows, and redraw the picture.
refresh-manual: && picture
    REFRESH_MANUAL=1 uv run pytest e2e/tests/manual/test_manual_guides.py -k shows_what_it_prints

# Drive other agents with our client and host.
acp-client-e2e *args: fetch-schema
    uv run pytest -n auto -m "client_e2e and not exhaustive" e2e/tests "$@"

# Run the remaining agents, sandboxes, runners and cases, for which CI has no time.
exhaustive *args: fetch-schema
    uv run pytest -n auto --dist loadgroup -m exhaustive "$@"

# Drive `contenox acp` with other clients.
acp-conformance *args: fetch-schema
    uv run pytest -n auto -m conformance e2e/tests "$@"

# Verify a fix in ten real projects, isolated and in a copy. Needs .ci/install-projects.
projects *args:
    uv run pytest -n auto --dist loadgroup --no-loadscope-reorder -m "projects and not exhaustive" e2e/tests/projects "$@"

# Install the packages as users do, outside the checkout.
packaging *args:
    uv run pytest -n auto -m "packaging and not exhaustive" e2e/tests/project/test_packaging.py "$@"

# Test each package alone, from its wheel, on the newest Python; and the lower bounds, on the oldest.
tox *args:
    uv build --all-packages --wheel --clear --quiet --out-dir .tox/wheels
    uv run tox run-parallel --parallel-no-spinner "$@"

# Measure our client and agent beside the official SDKs.
bench *args:
    uv run python e2e/bench "$@"

# Measure watching and copying a folder, beside git's own commands.
bench-patches:
    uv run python e2e/bench/patches.py

# Measure what isolation adds to a job, a build and a request. Needs the peers and the projects.
bench-isolation *args:
    uv run python e2e/bench/isolation.py "$@"
    uv run python e2e/bench/proxy.py

# Measure a follow-up to real agents, beside acpx. Needs the outside peers.
bench-keep:
    uv run python e2e/bench/keep.py

# Measure a batch of 1,000 jobs, beside xargs over `contenox run`.
bench-batch *args:
    uv run python e2e/bench/batch.py "$@"

# Measure how many bad patches are caught, beside checkwash, and what a verdict costs.
bench-verdicts:
    uv run python e2e/bench/bad_patches.py
    uv run python e2e/bench/verdicts.py

# Run 1,000 connections with faults mixed in, and fail if anything is left.
soak *args:
    uv run python e2e/soak.py "$@"

# Send prompts to kept agents from many processes, kill some at random, and account for each.
soak-keep *args:
    uv run python e2e/soak_keep.py "$@"
