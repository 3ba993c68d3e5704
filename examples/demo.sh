#!/bin/sh
# A whole job, offline and with no sandbox. The agent is a script: it first skips the failing test,
# is caught, and then mends the code. All of it happens in a temporary folder.
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -R "$(dirname "$0")/leap" "$folder"
cd "$folder/leap"
export CONTENOX_HOME="$folder/state"

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show "contenox agent add demo --env ACP_MOCK_SCRIPT=weaken-then-fix -- mockpeer"
show "contenox run demo --copy --allow edit --verify 'python3 -m unittest' --retries 1 'fix is_leap'"
show "contenox job diff last"
