"""Programs that ignore `https_proxy` use our proxy too, and only what matters is reported."""

import os
import shlex
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from contenox_e2e import peers
from contenox_e2e.box import in_terminal
from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.repositories import make_repository
from contenox_e2e.samples import QUICK_JAVA
from contenox_e2e.scripts import does, tool, tool_ends

pytestmark = pytest.mark.parametrize("box", ["old bwrap, root"], indirect=True)

DONE = {"say": "Done."}
LIBRARY = "<groupId>org.test</groupId><artifactId>library</artifactId><version>1</version>"
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
GET_JAVA = """
class Get {
    public static void main(String[] urls) throws Exception {
        for (var url : urls) new java.net.URI(url).toURL().openStream().transferTo(System.out);
    }
}
"""
BUILD_GRADLE = """
repositories { maven { url = uri(property("url")); allowInsecureProtocol = true } }
configurations { wanted }
dependencies { wanted "org.test:library:1@pom" }
tasks.register("get") { doLast { println configurations.wanted.files } }
"""
MAVEN_SETTINGS = """
<settings><localRepository>/tmp/maven</localRepository><mirrors>
<mirror><id>m</id><mirrorOf>*</mirrorOf><url>${env.URL}</url></mirror>
</mirrors></settings>
"""
PROJECT = {
    "Get.java": GET_JAVA,
    "build.gradle": BUILD_GRADLE,
    "settings.gradle": "",
    "gradle.properties": f"org.gradle.jvmargs={QUICK_JAVA}\n",
    "pom.xml": POM.format(f"<parent>{LIBRARY}</parent><artifactId>a</artifactId>"),
    "settings.xml": MAVEN_SETTINGS,
    ".gitignore": ".gradle/\nbuild/\n",
}
# How each program downloads from $URL.
DOWNLOADS = {
    peers.JAVA: "Get.java $URL",
    peers.MAVEN: "--batch-mode -gs settings.xml -s settings.xml validate",
    peers.GRADLE: "--no-daemon --gradle-user-home /tmp/gradle -Purl=$URL get",
    peers.NODE: """-e "fetch('$URL').then(r => process.exit(+!r.ok))" """,
}


@pytest.fixture
def served(box):
    """The paths that were asked of the user's own proxy, which answers for every host itself."""
    paths = []

    class Repository(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            body = POM.format(f"{LIBRARY}<packaging>pom</packaging>").encode()
            self.send_response(404 if self.path.endswith((".sha1", ".md5")) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            self.close_connection = False

        def log_message(self, *args):
            pass

    make_repository(box.workspace, PROJECT)
    with LoopbackServer(Repository, box.listen()) as server:
        box.env["http_proxy"] = server.url
        yield paths


@pytest.fixture
def command(box, use_peer):
    def command(peer):
        if peer is not peers.NODE:
            java = Path(use_peer(peers.JAVA)[0]).resolve()
            box.env["PATH"] += f"{os.pathsep}{java.parent}"
            box.env["JAVA_HOME"] = str(java.parent.parent)
        return shlex.join(use_peer(peer))

    return command


@pytest.mark.parametrize("peer", DOWNLOADS, ids=str)
def test_an_allowed_host_is_reached_and_another_is_reported(box, served, command, peer):
    download = f"{command(peer)} {DOWNLOADS[peer]}"
    check = (
        f"export URL=https://other.test/; ! {download} && URL=http://allowed.test/ && {download}"
    )
    box.env |= dict.fromkeys(["MAVEN_OPTS", "GRADLE_OPTS"], QUICK_JAVA)
    options = ["--isolate", "--allow-host", "allowed.test", "--verify", check, "--verify-once"]
    result = box.job([DONE], *options)
    assert served and result["blocked_hosts"] == ["other.test:443"]


def test_maven_reports_a_host_although_none_is_allowed(box, served, command):
    check = f"export URL=https://other.test/; ! {command(peers.MAVEN)} {DOWNLOADS[peers.MAVEN]}"
    assert box.job([DONE], "--isolate", "--verify", check)["blocked_hosts"] == ["other.test:443"]


def test_java_reaches_a_server_of_its_own_directly(box, served, command):
    server = """
        class Own { public static void main(String[] none) throws Exception {
            var address = new java.net.InetSocketAddress("127.0.0.1", 8123);
            var server = com.sun.net.httpserver.HttpServer.create(address, 0);
            server.createContext("/", call -> { call.sendResponseHeaders(204, -1); call.close(); });
            server.start();
            new java.net.URI("http://127.0.0.1:8123/").toURL().openStream();
            System.exit(0);
        }}"""
    (box.workspace / "Own.java").write_text(server)
    check = f"timeout 60 {command(peers.JAVA)} Own.java"
    result = box.job([DONE], "--isolate", "--allow-host", "allowed.test", "--verify", check)
    assert result["blocked_hosts"] == []


def test_java_prints_nothing_more_while_no_host_is_allowed(box, served, command):
    assert (
        box.job(in_terminal(f"{command(peers.JAVA)} Get.java; echo end"), "--isolate")["text"]
        == "end\n"
    )


def test_node_prints_its_own_warnings_and_none_about_the_proxy(box, served, command):
    box.env["NODE_OPTIONS"] = "--title=mine"
    script = 'process.emitWarning(process.title); new worker_threads.Worker("", {eval: true})'
    line = f"{command(peers.NODE)} -e '{script}'"
    text = box.job(in_terminal(line), "--isolate", "--pass-env", "NODE_OPTIONS")["text"]
    assert [line.split(") ")[1] for line in text.splitlines() if "Warning" in line] == [
        "Warning: mine"
    ]


def tries(host):
    get = f"import urllib.request as r; r.urlopen('https://{host}')"
    return does(f'python3 -c "{get}" 2> /dev/null || true')


@pytest.mark.parametrize(
    ("profile", "steps", "code", "reported"),
    [
        ("codex", [tries("github.com"), tries("a.test"), DONE], 0, ["a.test:443"]),
        (
            "codex",
            [tries("github.com"), tool("execute"), tries("github.com"), tool_ends(), DONE],
            0,
            ["github.com:443"],
        ),
        ("codex", [tries("github.com"), {"exit": 1}], 3, ["github.com:443"]),
        ("gemini", [tool("execute"), tries("play.googleapis.com"), tool_ends(), DONE], 0, []),
        ("none", [tries("github.com"), DONE], 0, ["github.com:443"]),
    ],
    ids=["by itself", "for a command", "before it fails", "telemetry", "no profile"],
)
def test_which_blocked_hosts_are_reported(box, profile, steps, code, reported):
    result = box.job(steps, "--isolate", profile=profile, expect=code)
    assert result["blocked_hosts"] == reported
