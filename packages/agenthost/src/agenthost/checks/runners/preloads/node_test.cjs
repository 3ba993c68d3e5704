// Listens to the events of `node --test`. One more `--test-reporter` would replace the default one,
// or clash with the user's destinations. So we watch the stream that feeds the reporters.
"use strict";

const path = require("path");
const { fileURLToPath } = require("url");
const { Record, enterRunner } = require("./record.cjs");

exports.listen = () => {
  if (!process.execArgv.includes("--test")) return;
  const { prototype } = require("stream").Readable;
  const { emit } = prototype;
  const names = [];
  let record;
  enterRunner();
  prototype.emit = function (event, data) {
    try {
      if (this.constructor.name === "TestsStream" && String(event).startsWith("test:")) {
        record = record || new Record();
        if (event === "test:start") names.splice(data.nesting, names.length, data.name);
        if (event === "test:pass" || event === "test:fail") write(record, names, event, data);
        if (event === "test:plan" && data.nesting === 0) record.end("complete");
      }
    } catch {}
    return emit.apply(this, arguments);
  };
};

function write(record, started, event, { name, nesting, details, skip, todo, expectFailure, ...at }) {
  const file = String(at.file).startsWith("file:") ? fileURLToPath(at.file) : at.file || ".";
  const names = [...started.slice(0, nesting), name];
  const hasFailed = event === "test:fail" && todo === undefined;
  if (nesting === 0 && path.resolve(name) === file) {
    // A file that has reported no test counts as one, which passes even after `process.exit(0)`.
    if (hasFailed) record.error(file);
  } else if (skip !== undefined || todo !== undefined) {
    record.test(file, names, "skipped");
  } else if (details.type !== "suite") {
    record.test(file, names, hasFailed ? "failed" : expectFailure ? "xfailed" : "passed");
  } else if (hasFailed && details.error.failureType !== "subtestsFailed") {
    record.error(file, names);
  }
}
