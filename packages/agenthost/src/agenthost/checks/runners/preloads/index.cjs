// Node loads this into every process of a check. A hook that fails must not take the process down.
"use strict";

if (!process.env.CONTENOX_IN_RUNNER && require("worker_threads").isMainThread) {
  for (const hook of ["./jest.cjs", "./vitest.cjs", "./node_test.cjs"]) {
    try {
      require(hook).listen();
    } catch {}
  }
}
