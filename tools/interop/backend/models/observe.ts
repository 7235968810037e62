// Logs, counts and reports on its request, as the input DO says.
import { defineModel } from "@x/stub";

export default defineModel({
  inputs: { DO: { datatype: "BYTES", dims: [1] }, EXTRA: { datatype: "INT32", dims: [1], optional: true } },
  outputs: { REPORT: { datatype: "BYTES", dims: [1] } },
  async execute({ inputs, parameters, traceContext }, { log, metrics, respond, instanceName, modelDirectory }) {
    const action = inputs.DO.strings()[0];
    const visits = metrics.counter("visits_total", { help: "Visits so far", labels: { kind: "test" } });
    if (action === "log") {
      for (const level of ["debug", "info", "warn", "error"] as const) log[level](`a line at ${level}, 100%s`);
    } else if (action === "count") {
      visits.increment(2);
      metrics.gauge("level").set(-1.5);
      metrics.histogram("sizes", { buckets: [1, 10] }).observe(5);
      metrics.counter("nv_inference_count").increment();
    } else if (action === "remove") {
      visits.remove();
    }
    const report = { instanceName, modelDirectory, traceContext, inputs: Object.keys(inputs).sort() };
    const REPORT = JSON.stringify({ ...report, visits: await visits.value(), process: process.pid });
    return respond({ REPORT }, { parameters: action === "nul" ? { text: "a\0b" } : parameters });
  },
});
