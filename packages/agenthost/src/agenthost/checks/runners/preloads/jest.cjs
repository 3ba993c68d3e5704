// A reporter for jest. `--reporters` would replace the project's own, so we add this one to the
// configuration that jest has read. That also works where a tool starts jest from its own process.
"use strict";

const Module = require("module");
const { Record, enterRunner } = require("./record.cjs");

module.exports = class Reporter {
  static listen() {
    const load = Module._load;
    Module._load = function (request, parent) {
      const loaded = load.apply(this, arguments);
      const isForJest = request === "jest-config" && /@jest[/+-]core/.test(parent && parent.filename);
      return isForJest && loaded.readConfigs ? withReporter(loaded) : loaded;
    };
  }

  onRunStart() {
    this.record = new Record();
  }

  onTestResult(test, result) {
    // Only a configuration with several projects gives them names, and they may share files.
    const project = test.context.config.displayName;
    for (const each of result.testResults) {
      const names = [project && project.name, ...(each.ancestorTitles || []), each.title];
      this.record.test(test.path, names, statusOf(each));
    }
    if (result.testExecError) this.record.error(test.path);
    this.record.flush();
  }

  onRunComplete(_, results) {
    const isShort = results.testResults.length < results.numTotalTestSuites;
    this.record.end(isShort || results.wasInterrupted ? "stopped" : "complete");
  }

  getLastError() {}
};

function statusOf({ status, failing }) {
  if (status === "passed") return failing ? "xfailed" : "passed";
  return status === "failed" ? "failed" : "skipped";
}

function withReporter(jestConfig) {
  const add = (read) => {
    enterRunner();
    const reporters = [...(read.globalConfig.reporters || [["default", {}]]), [__filename, {}]];
    return { ...read, globalConfig: Object.freeze({ ...read.globalConfig, reporters }) };
  };
  const readConfigs = (...args) => {
    const read = jestConfig.readConfigs(...args);
    return read.then ? read.then(add) : add(read);
  };
  return Object.create(jestConfig, { readConfigs: { value: readConfigs } });
}
