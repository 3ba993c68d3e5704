"""Where an import is found once an agent has had the folder `project`."""

import sys
from pathlib import Path

import pytest

import agenthost
from agenthost.local import late_imports


@pytest.fixture
def project(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (tmp_path / "link").symlink_to(project)
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    monkeypatch.setattr(sys, "path_importer_cache", {})
    monkeypatch.setattr(late_imports, "_agents_entries", set())
    yield project
    for name in ("late", "later"):
        sys.modules.pop(name, None)


def put(folder, name, text=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"{name}.py").write_text(text)


def imported_by(module):
    """`late`, as a function of that module imports it."""
    names = {"__name__": module}
    exec("def load():\n    import late\n    return late", names)
    return names["load"]()


@pytest.mark.parametrize(
    ("entry", "importer", "found"),
    [
        ("{tmp}/project", "agenthost.checks", "installed"),
        ("{tmp}/project/src", "libacp", "installed"),
        ("{tmp}/link/src", "contenoxcli.main", "installed"),
        ("", "agenthost", "installed"),
        ("src", "agenthost", "installed"),
        ("{tmp}/project", "__main__", "in the entry"),
        ("{tmp}/project", "pickle", "in the entry"),
        ("{tmp}/project", "agenthost_extras", "in the entry"),
        ("{tmp}/project/.venv/lib/site-packages", "agenthost", "in the entry"),
        ("{tmp}", "agenthost", "in the entry"),
        ("{tmp}/project-tools", "agenthost", "in the entry"),
    ],
)
def test_only_our_imports_pass_over_only_the_agents_folders(
    entry, importer, found, project, tmp_path, monkeypatch
):
    entry, installed = entry.format(tmp=tmp_path), str(tmp_path / "installed")
    monkeypatch.setattr(sys, "path", [entry, installed, *sys.path])
    late_imports.never_import_from([tmp_path / "other", project])
    put(entry, "late", "place = 'in the entry'")
    put(installed, "late", "place = 'installed'")
    assert imported_by(importer).place == found


def test_a_librarys_optional_import_stays_missing(project, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(project), str(tmp_path), *sys.path])
    late_imports.never_import_from([project])
    put(project, "later")
    put(tmp_path, "late", "try:\n    import later\nexcept ImportError:\n    later = None")
    assert imported_by("agenthost").later is None


def test_no_finder_is_added_where_python_searches_none_of_the_folders(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).is_absolute()])
    before = [*sys.meta_path]
    late_imports.never_import_from([project])
    assert sys.meta_path == before


def test_the_folder_that_we_are_installed_in_is_never_passed_over(project, monkeypatch):
    home = Path(agenthost.__file__).parents[1]
    monkeypatch.setattr(sys, "path", [str(home)])
    before = [*sys.meta_path]
    late_imports.never_import_from([home])
    assert sys.meta_path == before
