import { setFlagsFromString } from "node:v8";
import { invalidArgument, oneLine } from "@x/protocol/internal";
import type { Server } from "@x/stub";
import { type Command, Option } from "commander";
import { describeFailure } from "../failures.js";
import { formatTable } from "../table.js";
import { createDraft, type Draft } from "./serve/draft.js";
import { FLAGS } from "./serve/flags.js";
import { OPENAI_FLAGS, prepareGateway } from "./serve/openai.js";
import { readTls } from "./serve/tls.js";

/** `xinfer serve`. */
export function define(command: Command): void {
  const draft = createDraft();
  command
    .description(
      "Serves a model repository over HTTP and gRPC. Takes tritonserver's flags, and ignores those for a GPU.",
    )
    .argument("[repository...]", "the same as --model-repository")
    .configureHelp({ optionDescription: ({ description }) => description });
  for (const [heading, flags] of Object.entries({ ...FLAGS, "OpenAI API": OPENAI_FLAGS })) {
    for (const [usage, help, apply] of flags) {
      const option = new Option(`--${usage}`, help).helpGroup(`${heading}:`).hideHelp(help === "");
      if (option.optional) option.preset("true");
      command.addOption(option.argParser((value) => void apply(value, draft)));
    }
  }
  allowAbbreviations(command);
  command.action((repositories: string[]) => {
    draft.options.repository.push(...repositories);
    return serveUntilSignalled(draft).catch((error: unknown) => {
      if (draft.options.logFormat !== "json") throw error;
      logJson("error", describeFailure(error));
      process.exitCode = 1;
    });
  });
}

/** `tritonserver` takes any start of a flag that fits only one, and scripts do say `--model-repo`. */
function allowAbbreviations(command: Command): void {
  const names = command.options.map(({ long }) => long!);
  const expand = (argument: string): string =>
    argument.replace(/^--[^=]+/, (start) => {
      const fitting = names.filter((name) => name.startsWith(start));
      return fitting.length === 1 ? fitting[0]! : start;
    });
  const parseOptions = command.parseOptions.bind(command);
  command.parseOptions = (args) => parseOptions(args.map(expand));
}

async function serveUntilSignalled(draft: Draft): Promise<void> {
  const { options, tls, ignored } = draft;
  const isJson = options.logFormat === "json";
  if (options.repository.length === 0) throw invalidArgument("--model-repository must be specified");
  if (options.allowHttp === false && options.allowGrpc === false)
    throw invalidArgument("at least one of --allow-http and --allow-grpc must be true");
  if (ignored.size > 0 && options.logWarning !== false) {
    const warning = `ignoring ${oneLine([...ignored].join(", "))}, which only a GPU or another part of Triton would act on`;
    if (isJson) logJson("warn", warning);
    else process.stderr.write(`warning: ${warning}\n`);
  }
  const [httpTls, grpcTls] = [readTls("http", tls.http), readTls("grpc", tls.grpc)];
  const openGateway = await prepareGateway(draft, httpTls);
  let isServing = false;
  const signalled = new Promise<void>((resolve) => {
    // Before the ports are open there is nothing to drain, and model processes end with their server. Repeats change nothing.
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => (isServing ? resolve() : process.exit(0)));
  });
  const { serve } = await import("@x/stub");
  const server = await serve({ ...options, httpTls, grpcTls, logStream: process.stderr });
  const gateway = await openGateway?.(server).catch(async (error: unknown) => {
    await server.close();
    throw error;
  });
  isServing = true;
  // Socket buffers count towards the heap's limit, which V8 keeps close to a small heap: large requests would set off a
  // full collection every few calls. This is the most that V8 picks by itself. Set earlier, it would slow the start.
  setFlagsFromString("--heap-growing-percent=300");
  if (!isJson) process.stdout.write(describeServer(server, gateway?.url));
  else if (gateway) logJson("info", `Started the OpenAI API at ${gateway.url}`);
  await signalled;
  const isInTime = !(await Promise.all([server.shutdown(), gateway?.close(options.exitTimeoutMs!)])).includes(false);
  // Whatever outlived the timeout must not keep the process alive.
  process.stderr.write("", () => process.exit(isInTime ? 0 : 1));
}

/** The command's own messages, as entries of the server's JSON log. Its reader takes every line for one. */
function logJson(level: "info" | "warn" | "error", message: string): void {
  process.stderr.write(`${JSON.stringify({ time: new Date().toISOString(), level, pid: process.pid, message })}\n`);
}

function describeServer(server: Server, openaiUrl = ""): string {
  const models = server
    .listModels()
    .map(({ name, version, state, reason }) => [
      name,
      version,
      reason ? `${state}: ${reason.split("\n")[0]}` : state || "not loaded",
    ]);
  const addresses = Object.entries({
    HTTP: server.httpAddress,
    gRPC: server.grpcAddress,
    Metrics: server.metricsAddress,
    OpenAI: openaiUrl,
  });
  return `\n${formatTable([["Model", "Version", "Status"], ...models])}\n${formatTable(addresses.filter(([, address]) => address))}\n`;
}
