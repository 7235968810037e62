import { constants } from "node:os";
import { invalidArgument } from "@x/protocol/internal";
import { stringifyJson } from "@x/protocol/http";
import { type Command, Option } from "commander";
import { checkWritable, saveFile } from "../files.js";
import { isDecoupled, type Route } from "../infer/send.js";
import { readComposingModels, sequenceIds } from "../infer/composing-models.js";
import { addConnectionOptions, connect, type ConnectionFlags, protocolOf } from "../options/connection.js";
import { addInputOptions } from "../options/inputs.js";
import { loadRange } from "../options/loads.js";
import { addAlias, addExamples } from "../options/shared.js";
import { note, print } from "../output.js";
import { addLanguageOptions, type LanguageFlags } from "../perf/llm/flags.js";
import { openLanguageWorkload } from "../perf/llm/workload.js";
import type { LoadTiming } from "../perf/load.js";
import { formatCsv } from "../perf/report/csv.js";
import { formatHtml } from "../perf/report/html.js";
import { showProgress } from "../perf/report/progress.js";
import { formatText } from "../perf/report/text.js";
import type { PerfReport } from "../perf/results.js";
import { prepareSamples, readGivenRequests, type SampleOptions } from "../perf/samples.js";
import { runSweep } from "../perf/sweep.js";
import { DEFAULT_SEQUENCE_LENGTH, openWorkload, type WorkloadOptions } from "../perf/workload.js";
import { oneOf, parseDuration, wholeNumber } from "../values.js";

interface Flags extends ConnectionFlags, SampleOptions, LanguageFlags, LoadTiming, Omit<WorkloadOptions, "signal"> {
  readonly model?: string;
  readonly modelVersion?: string;
  readonly concurrencyRange?: number[];
  readonly requestRateRange?: number[];
  readonly latencyThresholdMs?: number;
  readonly percentile?: number;
  readonly measurementMode?: "time_windows" | "count_windows";
  readonly measurementRequestCount: number;
  readonly streaming?: boolean;
  readonly csv?: string;
  readonly html?: string;
  readonly json?: boolean | string;
  readonly quiet?: boolean;
}

const MAX_IN_FLIGHT = 10_000;
const concurrencies = loadRange(MAX_IN_FLIGHT, true);
const rates = loadRange(1_000_000, false);
const positive = wholeNumber(1, 2 ** 31 - 1);

/** `xinfer perf`. */
export function define(command: Command): void {
  command
    .description("Measures a model's throughput and latency under a sweep of loads. Fails if any request does.")
    .argument("[model]", "the model to measure")
    .option("-m, --model <name>", "the model, given with perf_analyzer's flag")
    .option("-x, --model-version <version>", "the version to measure (the server's choice)")
    .optionsGroup("Load:")
    .option(
      "--concurrency-range <start:end:step>",
      "requests kept in flight; or a list, such as 1,2,4 (1)",
      concurrencies,
    )
    .option("--request-rate-range <start:end:step>", "requests sent each second, in place of a concurrency", rates)
    .option(
      "--request-distribution <name>",
      "with --request-rate-range: constant or poisson",
      oneOf("constant", "poisson"),
      "constant",
    )
    .option(
      "--max-in-flight <n>",
      "with --request-rate-range: the most requests in flight; further ones fail unsent",
      wholeNumber(1, MAX_IN_FLIGHT),
      1000,
    )
    .option("-p, --duration-ms <n>", "how long each step is measured", positive, 3000)
    .option("--request-count <n>", "measure this many requests at each step, in place of a time", positive)
    .option(
      "--measurement-mode <mode>",
      "time_windows, or count_windows for a number of requests",
      oneOf("time_windows", "count_windows"),
    )
    .option("--measurement-request-count <n>", "with count_windows, the number of requests at each step", positive, 50)
    .option("--warmup-ms <n>", "how long each step runs before it is measured", wholeNumber(0, 2 ** 31 - 1), 500)
    .option("-l, --latency-threshold-ms <n>", "end the sweep once p99 latency is above this", positive)
    .option(
      "--percentile <n>",
      "report this percentile of latency too, and use it in place of p99 for -l",
      wholeNumber(1, 99),
    )
    .option("--streaming", "use a gRPC stream, or generate_stream on HTTP; implied for a decoupled model")
    .option("--shared-memory <kind>", "none, system or cuda", oneOf("none", "system", "cuda"), "none")
    .option(
      "--output-shared-memory-size <bytes>",
      "the space to reserve for each output of variable size",
      positive,
      102_400,
    )
    .option(
      "--sequence-length <n>",
      `for a stateful model, the steps of each sequence (those of its list in --input-data, or ${DEFAULT_SEQUENCE_LENGTH})`,
      positive,
    );
  addInputOptions(
    command,
    "random, zero, or a JSON file or a folder as perf_analyzer takes it; may be repeated (random)",
  );
  command
    .option("-b, --batch-size <n>", "the rows of each request (1)", positive)
    .option("--string-data <text>", "send this string instead of random ones")
    .option("--string-length <n>", "the length of random texts", wholeNumber(0, 2 ** 24), 128);
  addLanguageOptions(command);
  command
    .optionsGroup("Reports:")
    .option("-f, --csv <file>", "write a CSV file")
    .option("--html <file>", "write one page with the latency-throughput curve")
    .option("--json [file]", "print JSON in place of the table, or write it to a file")
    .option("-q, --quiet", "show no progress");
  addAliases(command);
  addConnectionOptions(command, 60_000);
  addExamples(
    command,
    "xinfer perf resnet --concurrency-range 1:16:3 --html report.html",
    "xinfer perf bert --grpc --shape input_ids:128 --request-rate-range 100:500:100 --csv bert.csv",
    "xinfer perf llama --grpc --max-tokens 256 --ignore-eos --concurrency-range 1,4,16 --html llama.html",
  );
  command.action(async (named: string | undefined, flags: Flags) => {
    if (flags.concurrencyRange && flags.requestRateRange)
      throw invalidArgument("give either --concurrency-range or --request-rate-range");
    // In `--json resnet`, what looks like the flag's file is the model.
    if ((named ?? flags.model) === undefined && typeof flags.json === "string")
      return perf(flags.json, { ...flags, json: true });
    const model = named ?? flags.model;
    if (model === undefined || model !== (flags.model ?? model))
      throw invalidArgument("name one model, as in: xinfer perf resnet");
    await perf(model, flags);
  });
}

function addAliases(command: Command): void {
  addAlias(command, "-c, --concurrency <range>", "concurrencyRange", concurrencies);
  addAlias(command, "--request-rate <range>", "requestRateRange", rates);
  addAlias(command, "--rate <range>", "requestRateRange", rates);
  addAlias(command, "--duration <time>", "durationMs", parseDuration);
  addAlias(command, "--warmup <time>", "warmupMs", (text) => (/^0(ms|s)?$/.test(text) ? 0 : parseDuration(text)));
  addAlias(command, "--measurement-interval <ms>", "durationMs", positive);
  addAlias(command, "--latency-threshold <ms>", "latencyThresholdMs", positive);
  addAlias(command, "--stream", "streaming");
  // These choose how perf_analyzer waits for a response. Here every call is asynchronous.
  for (const flag of ["-a, --async", "--sync"]) command.addOption(new Option(flag).hideHelp());
}

async function perf(name: string, flags: Flags): Promise<void> {
  const json = (report: PerfReport): string => `${stringifyJson(report, { indent: 2 })}\n`;
  const files = [
    [flags.csv, formatCsv],
    [flags.html, formatHtml],
    [flags.json, json],
  ] as const;
  // A mistyped path must not cost the whole run.
  for (const [path] of files) if (typeof path === "string") await checkWritable(path);
  const { report, interruption } = await measure(name, flags);
  await print(flags.json === true ? json(report) : formatText(report));
  for (const [path, format] of files) {
    if (typeof path !== "string" || report.levels.length === 0) continue;
    await saveFile(path, format(report));
    if (!flags.quiet) note(`wrote ${path}`);
  }
  if (interruption) process.exitCode = 128 + constants.signals[interruption];
  else if (report.levels.some(({ failed }) => failed > 0)) process.exitCode = 1;
}

async function measure(
  name: string,
  flags: Flags,
): Promise<{ report: PerfReport; interruption: NodeJS.Signals | undefined }> {
  // A retry would hide a failure, and a wait for a connection would pass for the server's latency.
  await using client = await connect(flags, { retry: false, maxConnections: MAX_IN_FLIGHT + 1 });
  const model = await client.model(name, { version: flags.modelVersion });
  const route: Route = {
    client,
    model,
    protocol: protocolOf(flags),
    streams: flags.streaming === true || isDecoupled(model),
  };
  const given = await readGivenRequests(model, flags);

  const controller = new AbortController();
  const { signal } = controller;
  const language = await openLanguageWorkload(route, given, flags, signal);
  const composing = await readComposingModels(route);
  const nextId = sequenceIds(composing);
  const samples = language ? [] : prepareSamples(model, given, flags, nextId !== undefined);
  // The first signal keeps what has been measured; a second one ends the process at once.
  for (const each of ["SIGINT", "SIGTERM"]) process.once(each, () => controller.abort(each));
  await using workload = language ?? (await openWorkload(route, samples, { ...flags, signal }, nextId));
  const mode = flags.requestRateRange ? "requestRate" : "concurrency";
  const loads = flags.requestRateRange ?? flags.concurrencyRange ?? [1];
  const watch = flags.quiet ? () => () => undefined : showProgress(process.stderr, mode, loads);
  const startedAt = new Date().toISOString();
  const { latencyThresholdMs, percentile, sharedMemory, measurementMode, measurementRequestCount } = flags;
  const requestCount =
    flags.requestCount ?? (measurementMode === "count_windows" ? measurementRequestCount : undefined);
  const steps = model.config?.ensembleScheduling ? composing : [];
  const plan = { mode, loads, pace: { ...flags, requestCount }, latencyThresholdMs, percentile } as const;
  const results = await runSweep({ route, steps, workload, ...plan, signal, watch });
  const setup = { address: client.address, protocol: route.protocol, streaming: route.streams, sharedMemory };
  const requests = { batchSize: samples[0]?.rows ?? 1, dialect: language?.dialect };
  return {
    report: { model: name, version: model.version, ...setup, ...requests, mode, percentile, startedAt, ...results },
    interruption: signal.reason as NodeJS.Signals | undefined,
  };
}
