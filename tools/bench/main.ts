import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { formatTable, judge, type Row } from "./harness/report.js";
import type { Effort } from "./harness/slices.js";
import { backend } from "./sections/backend.js";
import { clientCases } from "./sections/client-cases.js";
import { clientsOnCanned, clientsOnTriton, coldClients } from "./sections/clients.js";
import { gateway } from "./sections/gateway.js";
import { pipeline } from "./sections/pipeline.js";
import { server } from "./sections/server.js";
import { streams } from "./sections/streams.js";
import { tokens } from "./sections/tokens.js";

const SECTIONS = new Map<string, (effort: Effort) => Promise<Row[]>>([
  ["clients", clientsOnCanned],
  ["cold", coldClients],
  ["triton", clientsOnTriton],
  ["cases", clientCases],
  ["server", server],
  ["backend", backend],
  ["pipeline", pipeline],
  ["streams", streams],
  ["tokens", tokens],
  ["gateway", gateway],
]);

const USAGE = `Usage: npm run bench -- [section ...] [--filter <pattern>] [--slices 5] [--slice-ms 250] [--json]
Sections: ${[...SECTIONS.keys()].join(", ")}. All of them by default.
Example: npm run bench -- clients --filter "^HTTP, 64 B"`;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    filter: { type: "string", default: "" },
    slices: { type: "string", default: "5" },
    "slice-ms": { type: "string", default: "250" },
    json: { type: "boolean", default: false },
    help: { type: "boolean", default: false },
  },
});
const effort = {
  slices: Number(values.slices),
  sliceMs: Number(values["slice-ms"]),
  filter: new RegExp(values.filter, "i"),
};
if (values.help || positionals.some((name) => !SECTIONS.has(name)) || !(effort.slices >= 1 && effort.sliceMs > 0)) {
  console.error(USAGE);
  process.exit(values.help ? 0 : 2);
}

const machine = `${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`;
const sections: Record<string, Row[]> = {};
console.error(machine);
for (const [name, measure] of SECTIONS) {
  if (positionals.length > 0 && !positionals.includes(name)) continue;
  console.error(`Measuring ${name}...`);
  const rows = await measure(effort);
  sections[name] = rows.map(judge);
  // With --json the tables go to standard error, as progress.
  console[values.json ? "error" : "log"](`\n## ${name}\n\n${formatTable(rows)}\n`);
}
if (values.json)
  console.log(JSON.stringify({ machine, slices: effort.slices, sliceMs: effort.sliceMs, sections }, null, 2));
