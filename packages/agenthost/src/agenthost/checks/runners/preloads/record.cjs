// Writes the events of one run to a file of its own, one JSON object a line.
"use strict";

const fs = require("fs");
const path = require("path");

// Tests that run in the runner's process may replace the functions of `fs`.
const { appendFileSync } = fs;

class Record {
  constructor() {
    const name = `${String(Date.now()).padStart(20, "0")}-${process.pid}-${process.hrtime.bigint()}`;
    this.path = path.join(__dirname, "..", "node", name);
    this.lines = [];
    this.add({ folder: process.cwd() });
    this.flush();
  }

  add(event) {
    this.lines.push(`${JSON.stringify(event)}\n`);
  }

  test(file, names, status) {
    this.add({ file, name: names.filter(Boolean).join(" > "), status });
  }

  // Something went wrong in this file or suite, outside any test.
  error(file, names = []) {
    this.add({ file, name: names.filter(Boolean).map((name) => `${name} > `).join("") });
  }

  end(ending) {
    this.add({ ending });
    this.flush();
  }

  flush() {
    try {
      appendFileSync(this.path, this.lines.splice(0).join(""));
    } catch {}
  }
}

// Tells the processes that this one starts that they are inside a runner, and need no hook.
function enterRunner() {
  process.env.CONTENOX_IN_RUNNER = "1";
  const ours = `--require ${JSON.stringify(path.join(__dirname, "index.cjs"))}`;
  const others = (process.env.NODE_OPTIONS || "").replace(ours, "").trim();
  if (others) process.env.NODE_OPTIONS = others;
  else delete process.env.NODE_OPTIONS;
}

module.exports = { Record, enterRunner };
