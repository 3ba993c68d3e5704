"""A pytest plugin that writes the journal. PYTEST_DONT_REWRITE, as it is imported before its turn.

Each public way to load a plugin has a flaw here. `-p` and PYTEST_PLUGINS are inherited, and make a
pytest that cannot import the plugin exit with 4. An entry point is ignored when autoloading is off,
and shows in `pip freeze`. So the plugin joins pytest's list of built-in ones. All else is public.
"""

from __future__ import annotations

import os

from pluggy import HookimplMarker

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

_hook = HookimplMarker("pytest")


def attach(config_module: Any) -> None:
    config_module.default_plugins += (__name__,)


# In an old pluggy, a wrapper never learns of an error if one inside it raises that again.
@_hook(hookwrapper=True, trylast=True)
def pytest_cmdline_parse(pluginmanager: Any) -> Generator[None, Any, None]:
    """The project's code first runs in here, as plugins and the first conftest files are loaded."""
    if (record := journal.begin("pytest")) is None:
        yield
        return
    pluginmanager.register(_Listener(record), "contenox")
    if failure := (yield).excinfo:
        error = failure[1]
        # Whatever is no `Exception`, such as the `SystemExit` of `sys.exit`, cuts the run short.
        if isinstance(error, Exception) and not _is_exit(getattr(error, "cause", error)):
            is_conftest = type(error).__name__ == "ConftestImportFailure"
            record.write("error", os.path.dirname(str(error.path)) + "/" if is_conftest else "")  # type: ignore[attr-defined]
            record.write("end", "stopped")
        record.close()


def _is_exit(error: Any) -> bool:
    """Whether this is `pytest.exit`."""
    return type(error).__name__ == "Exit"


class _Listener:
    """Follows one session. With xdist it is in the controller, which gets the workers' reports."""

    def __init__(self, record: journal.Journal) -> None:
        self._record = record
        self._root = ""
        self._paths: dict[str, str] = {}
        self._finished = 0
        self._has_session = self._was_interrupted = self._has_crashed = self._lost_worker = False

    @_hook(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)
        if xml := getattr(config.option, "xmlpath", None):
            self._record.write("xml", os.path.abspath(os.path.expandvars(xml)))
        # With these options pytest only lists things, and the run is evidence of nothing.
        listings = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly")
        only_lists = any(getattr(config.option, name, None) for name in (*listings, "cacheshow"))
        failure = (yield).excinfo
        if failure and isinstance(failure[1], Exception) and not self._has_session:
            self._record.write("error")
            self._record.write("end", "stopped")
        has_run = self._has_session or bool(failure) or not _only_informs(config.option)
        self._record.close(keep=has_run and not only_lists)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._record.note(self._id(report.nodeid), "skipped")
        elif report.failed:
            name = self._id(report.nodeid)
            self._record.write("error", name + "/" * os.path.isdir(name))

    def pytest_runtest_logreport(self, report: Any) -> None:
        # When an xdist worker dies, its test gets one report, which is of no usual phase.
        self._finished += report.when not in ("setup", "call")
        is_subtest = hasattr(report, "context")
        if report.failed:
            self._record.note(self._id(report.nodeid), "failed")
        elif not is_subtest and (report.skipped or (report.passed and report.when == "call")):
            status = "xfailed" if hasattr(report, "wasxfail") else report.outcome
            self._record.note(self._id(report.nodeid), status)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    def pytest_internalerror(self) -> None:
        self._has_crashed = True

    @_hook(optionalhook=True)
    def pytest_testnodedown(self, error: Any) -> None:
        self._lost_worker |= bool(error)

    @_hook(tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        self._has_session = True
        # If xdist's workers die as they import the tests, it finds that there are none.
        self._has_crashed |= self._lost_worker and not session.testscollected
        is_short = self._finished < session.testscollected
        # Exit status 4 is for a bad argument, such as a test file that is not there.
        gave_up = is_short or exitstatus == 4 or (self._was_interrupted and not self._finished)
        # To leave tests out and yet claim success, as `pytest.exit("", 0)` does, is to be cut.
        if not self._has_crashed and not (gave_up and exitstatus == 0):
            self._record.write("end", "stopped" if gave_up else "complete")

    def _id(self, node: str) -> str:
        """An id starts at pytest's rootdir, which a new pytest.ini moves. Make it absolute."""
        file, separator, rest = node.partition("::")
        if file not in self._paths:
            path = os.path.normpath(os.path.join(self._root, file))
            self._paths[file] = path if file and os.path.exists(path) else file
        return self._paths[file] + separator + rest


def _only_informs(options: Any) -> bool:
    return any(getattr(options, name, None) for name in ("help", "version", "markers"))
