// Listens to what vitest tells its reporters. It has no way to add one from outside: `--reporter`
// replaces the project's own. So we wrap the method through which it calls them.
"use strict";

const fs = require("fs");
const path = require("path");
const { pathToFileURL } = require("url");
const { Record, enterRunner } = require("./record.cjs");

// Each has its name from vitest 3 on, and its name before.
const STARTS = ["onTestRunStart", "onPathsCollected"];
const ENDS = ["onTestRunEnd", "onFinished"];

exports.listen = () => {
  if (!/vitest(\.mjs)?$/.test(process.argv[1] || "")) return;
  const dist = path.join(path.dirname(fs.realpathSync(process.argv[1])), "dist");
  const chunks = ["chunks", "vendor"].map((name) => path.join(dist, name)).find(fs.existsSync);
  const api = fs.readdirSync(chunks).find((name) => /^cli-api\..*js$/.test(name));
  import(pathToFileURL(path.join(chunks, api)).href)
    .then((exported) => wrap(Object.values(exported).find(isVitest).prototype))
    .catch(() => {});
};

function isVitest(value) {
  return typeof value === "function" && value.prototype && value.prototype.report;
}

function wrap(prototype) {
  const { report } = prototype;
  let record;
  enterRunner();
  prototype.report = function (event) {
    try {
      if (STARTS.includes(event) && !record) record = new Record();
      if (ENDS.includes(event) && record) {
        const ended = record;
        record = undefined;
        write(ended, this);
      }
    } catch {}
    return report.apply(this, arguments);
  };
}

function write(record, vitest) {
  let isShort = Boolean(vitest.isCancelling);
  const visit = (file, task, names) => {
    const { state, errors } = task.result || {};
    if (task.tasks) {
      // After a failed `beforeAll`, the suite's tests are called skipped, but nobody skipped them.
      const isBroken = state === "fail" && errors && errors.length;
      if (isBroken) record.error(file, task.filepath ? [] : names);
      for (const child of task.tasks) {
        if (!(isBroken && wasNotReached(child))) visit(file, child, [...names, child.name]);
      }
    } else if (state === "pass") {
      record.test(file, names, task.fails ? "xfailed" : "passed");
    } else if (state === "fail") {
      record.test(file, names, "failed");
    } else if (vitest.isCancelling) {
      // After `--bail`, the same goes for all that remain.
    } else if (state === "skip" || task.mode === "skip" || task.mode === "todo") {
      record.test(file, names, "skipped");
    } else {
      isShort = true;
    }
  };
  for (const file of vitest.state.getFiles()) visit(file.filepath, file, [file.projectName]);
  record.end(isShort ? "stopped" : "complete");
}

function wasNotReached(task) {
  return !task.result || task.result.state === "skip";
}
