"""Keeps git working in a copy when a filter cannot, because what it needs stayed behind.

A filter turns a file into the form that git stores, and back. git-crypt, for one, encrypts it with
a key in the user's `.git`, and no copy may have that key. With the filter, every `git status` in
the copy would die. Without it, each such file would count as modified, and `git stash` would
replace it with its encrypted form.

So the copy's filters run inside a script, which knows the stored form of each unchanged file and
stands in when a filter fails. It is given only the ids of the files, since a sandbox may hide one.
It keeps a file's content once git, inside that sandbox, has shown it the file.
"""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.patches.folder import Folder

_FOLDER = "filters"
# `wrapped` defines `real`, which is the user's filter, and the variables. In the folder `here`,
# each file is named by an id:
#   stored/, plain/  for an unchanged file: the id of its stored form, and the other way round
#   content/         the unchanged files that git has shown the script
#   passed/          what was stored as it is, because the filter failed
#   failed/          what was checked out as it is stored, because the filter failed
_SCRIPT = """\
given=$(mktemp) && result=$(mktemp) || exit
trap 'rm -f "$given" "$result"' EXIT
cat > "$given"
id_of() { git hash-object --no-filters --stdin 2> /dev/null < "$1"; }
id=$(id_of "$given")
if [ "$direction" = clean ] && [ -f "$here/stored/$id" ]; then
    cp "$given" "$here/content/$id" 2> /dev/null
    git cat-file blob "$(cat "$here/stored/$id")"
elif (real) < "$given" > "$result" 2> /dev/null; then
    cat "$result"
elif [ "$direction" = clean ]; then
    touch "$here/passed/$id" 2> /dev/null
    cat "$given"
else
    plain=$(cat "$here/plain/$id" 2> /dev/null)
    for file in "$here/content/$plain" "$original/$path"; do
        if [ -n "$plain" ] && [ -f "$file" ] && [ "$(id_of "$file")" = "$plain" ]; then
            cat "$file"
            exit
        fi
    done
    if ! [ -f "$here/passed/$id" ]; then
        echo "warning: the filter for $path fails in this copy; the file is as git stores it" >&2
        touch "$here/failed/$id" 2> /dev/null
    fi
    cat "$given"
fi
"""


def filters_in(settings: Mapping[str, str]) -> list[str]:
    """Return the names of the filters that need the script. Git LFS gets its files instead."""
    names = (key[7:].rpartition(".")[0] for key in settings if key.startswith("filter."))
    return sorted(set(names) - {"", "lfs"})


def wrapped(settings: Mapping[str, str], original: Path) -> Iterator[tuple[str, str]]:
    """Yield the settings that run each filter of the repository at `original` inside the script."""
    for name in filters_in(settings):
        for direction in ("clean", "smudge"):
            # A `process` serves many files in one run, so the script cannot call it.
            absent = "false" if settings.get(f"filter.{name}.process") else "cat"
            lines = [
                f"real() {{ {settings.get(f'filter.{name}.{direction}') or absent}\n}}",
                f"direction={direction} original={shlex.quote(str(original)).replace('%', '%%')}",
                f'path=%f here="$(git rev-parse --git-common-dir)/{_FOLDER}"',
                '. "$here/script"',
            ]
            yield f"filter.{name}.{direction}", "\n".join(lines)


def write_script(git: Path, unchanged: Iterable[tuple[Path, str]], object_format: str) -> None:
    """Put the script in a copy's git folder. `unchanged` has files, and their stored forms' ids."""
    for name in ("stored", "plain", "content", "passed", "failed"):
        (git / _FOLDER / name).mkdir(parents=True)
    (git / _FOLDER / "script").write_text(_SCRIPT)
    for file, stored in unchanged:
        try:
            with file.open("rb") as content:
                digest = hashlib.new(object_format, b"blob %d\0" % file.stat().st_size)
                while piece := content.read(1024**2):
                    digest.update(piece)
        except OSError:
            continue
        (git / _FOLDER / "stored" / digest.hexdigest()).write_text(stored)
        (git / _FOLDER / "plain" / stored).write_text(digest.hexdigest())


def was_left_as_stored(copy: Path, path: str, id: str) -> bool:
    """Whether git wrote the content `id` at `path` in a copy only because a filter failed."""
    markers = (folder / ".git" / _FOLDER / "failed" / id for folder in Path(path).parents)
    with suppress(OSError):  # The agent may have made `.git` unreadable.
        return any(Folder(copy).status(str(marker)) for marker in markers)
    return False
