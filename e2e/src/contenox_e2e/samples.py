"""A tiny project for each test runner outside Python, and what it needs to run offline.

In each, `add` subtracts. So the test `adds` fails, and the test `zero` passes.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import peers
from .peers import Peer

_IGNORED = {".gitignore": "node_modules\ntarget\nbuild\n.gradle\nCargo.lock\n"}
# Java's optimizing compiler and its parallel collector cost a short build more than they save.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@dataclass(frozen=True)
class Sample:
    peer: Peer
    check: str
    source: str
    """The file whose `a - b` is to be `a + b`."""
    files: Mapping[str, str]

    def lay_out(self, folder: Path, use_peer: Callable[[Peer], list[str]]) -> dict[str, str]:
        """Write the project, and return the variables for its check, which work with any HOME."""
        program = Path(use_peer(self.peer)[0])
        write(folder, {**_IGNORED, **self.files})
        if self.peer in (peers.JEST, peers.VITEST):
            (folder / "node_modules/.bin").mkdir(parents=True)
            for name in (program.name, f".bin/{program.name}"):
                (folder / "node_modules" / name).symlink_to(program.parents[1] / name)
        if self.peer in (peers.MAVEN, peers.GRADLE):
            # As the real wrappers do, this starts the program by its full path.
            wrapper = folder / f"{program.name}w"
            wrapper.write_text(f'#!/bin/sh\nexec "{program}" "$@"\n')
            wrapper.chmod(0o755)
        return _variables(program)


def write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _variables(program: Path) -> dict[str, str]:
    home, jars = Path.home(), os.environ.get("ACP_MAVEN_REPOSITORY", "")
    return {
        "go": {
            "GOCACHE": os.environ.get("GOCACHE", f"{home}/.cache/go-build"),
            "GOFLAGS": "-vet=off -buildvcs=false",
        },
        "cargo": {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", f"{home}/.rustup")},
        "mvn": {"MAVEN_ARGS": f"-B -o -Dmaven.repo.local={jars}", "MAVEN_OPTS": QUICK_JAVA},
        "gradle": {
            "JAVA_HOME": str(program.with_name("java").resolve().parents[1]),
            "GRADLE_OPTS": f"{QUICK_JAVA} -Djars={jars}",
        },
    }.get(program.name, {"npm_config_update_notifier": "false"})


def _in_javascript(peer: Peer, command: str, head: str, expect: str) -> Sample:
    tests = "".join(
        f'test("{name}", () => {{ {expect.format(*values)}; }});\n'
        for name, *values in (("adds", "add(2, 3)", 5), ("zero", "add(0, 0)", 0))
    )
    files = {
        "package.json": f'{{"scripts": {{"test": "{command}"}}}}\n',
        "add.js": "exports.add = (a, b) => a - b;\n",
        "add.test.js": f'{head}const {{ add }} = require("./add.js");\n{tests}',
    }
    return Sample(peer, "npm test", "add.js", files)


JEST = _in_javascript(peers.JEST, "jest", "", "expect({}).toBe({})")
VITEST = _in_javascript(
    peers.VITEST, "vitest run", 'import { expect, test } from "vitest";\n', "expect({}).toBe({})"
)
NODE = _in_javascript(
    peers.NODE,
    "node --test",
    'const test = require("node:test");\n',
    'require("assert").equal({}, {})',
)

GO = Sample(
    peers.GO,
    "go test ./...",
    "add.go",
    {
        "go.mod": "module calc\n\ngo 1.20\n",
        "add.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
        "add_test.go": """package calc

import "testing"

func TestAdds(t *testing.T) { if Add(2, 3) != 5 { t.Error("wrong sum") } }
func TestZero(t *testing.T) { t.Log("chatter"); if Add(0, 0) != 0 { t.Fail() } }
""",
    },
)

CARGO = Sample(
    peers.CARGO,
    "cargo test",
    "src/lib.rs",
    {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\n',
        "src/lib.rs": """pub fn add(a: i32, b: i32) -> i32 { a - b }

#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!(super::add(2, 3), 5); }
    #[test]
    fn zero() { assert_eq!(super::add(0, 0), 0); }
}
""",
    },
)

_JAVA = {
    "src/main/java/Calc.java": "class Calc { static int add(int a, int b) { return a - b; } }\n",
    "src/test/java/CalcTest.java": """import org.junit.jupiter.api.*;

class CalcTest {
    @Test void adds() { Assertions.assertEquals(5, Calc.add(2, 3)); }
    @Test void zero() { Assertions.assertEquals(0, Calc.add(0, 0)); }
}
""",
}
MAVEN = Sample(
    peers.MAVEN,
    "./mvnw test",
    "src/main/java/Calc.java",
    _JAVA | {"pom.xml": (peers.SOURCES / "pom.xml").read_text()},
)
GRADLE = Sample(
    peers.GRADLE,
    "./gradlew --offline test",
    "src/main/java/Calc.java",
    _JAVA
    | {
        "settings.gradle": 'rootProject.name = "calc"\n',
        "gradle.properties": f"org.gradle.jvmargs={QUICK_JAVA}\n",
        "build.gradle": """plugins { id "java" }
dependencies {
    testImplementation fileTree(System.getProperty("jars")) {
        include "org/junit/**/*.13.4.jar", "org/opentest4j/**/*.jar", "org/apiguardian/**/*.jar"
    }
}
test { useJUnitPlatform() }
""",
    },
)

CTEST = Sample(
    peers.CTEST,
    "cmake -B build && ctest --test-dir build",
    "add.sh",
    {
        "add.sh": "a=$1 b=$2; test $((a - b)) = $3\n",
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
project(calc NONE)
enable_testing()
add_test(NAME adds COMMAND sh ${CMAKE_SOURCE_DIR}/add.sh 2 3 5)
add_test(NAME zero COMMAND sh ${CMAKE_SOURCE_DIR}/add.sh 0 0 0)
""",
    },
)
