import type { InferOptions, Session } from "@x/client";
import type { GrpcClient } from "@x/grpc";
import type { InferResponse, SequenceStep } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";
import { prepareGenerateStream } from "../infer/generate-stream.js";
import { isDecoupled, type Route } from "../infer/send.js";
import { checkOutputs } from "../inputs/expected.js";
import { groupByList } from "../inputs/perf-analyzer.js";
import { note } from "../output.js";
import type { AnswerTokens } from "./llm/tokens.js";
import type { PerfReport } from "./results.js";
import type { Sample } from "./samples.js";
import { SequencePool } from "./sequences.js";
import { placeInSharedMemory } from "./shared-memory.js";

/** What came back for one request. */
export interface Completion {
  readonly rows: number;
  responses: number;
  /** By `performance.now()`. Streams only. */
  firstResponseAt: number | undefined;
  /** Language models only. */
  readonly tokens?: AnswerTokens;
}

/** The requests of a run, whatever carries them. */
export interface Workload {
  /** Sends the next request, and reads all its responses. */
  send(): Promise<Completion>;
  /** No more will be sent for now. Waits for `inFlight`, and leaves nothing open on the server. */
  finish(inFlight: Promise<unknown>): Promise<unknown>;
}

/** How the requests travel. */
export interface WorkloadOptions {
  readonly sharedMemory: PerfReport["sharedMemory"];
  readonly outputSharedMemorySize: number;
  readonly sequenceLength?: number | undefined;
  readonly signal: AbortSignal;
}

type Sender = (sequence?: SequenceStep) => Promise<Completion>;

/** The steps of each sequence, unless a flag or `perf_analyzer`'s data gives another number. */
export const DEFAULT_SEQUENCE_LENGTH = 20;

/** Does once all that need not be done for each request. A stateful model comes with a source of sequence ids. */
export async function openWorkload(
  route: Route,
  given: readonly Sample[],
  options: WorkloadOptions,
  nextId: (() => number | string) | undefined,
): Promise<Workload & AsyncDisposable> {
  const { client, model, protocol, streams } = route;
  const { sharedMemory, signal } = options;
  if (streams && protocol === "http" && (sharedMemory !== "none" || nextId))
    throw invalidArgument(`a stream over HTTP cannot carry ${nextId ? "a sequence" : "shared memory"}; use --grpc`);
  const placement =
    sharedMemory === "none"
      ? undefined
      : await placeInSharedMemory(route, given, sharedMemory, options.outputSharedMemorySize);
  const samples = placement?.samples ?? given;

  // A stream stays on the replica that was least busy when it opened, so there are as many as replicas.
  const replicas = streams && protocol === "grpc" ? await client.resolveReplicas() : [];
  const sessions = replicas.map(() => (client as GrpcClient).openStream());
  let turn = 0;
  const sessionFor = (sequence: SequenceStep | undefined): Session =>
    sessions[(sequence ? Number(String(sequence.id).replace(/\D/g, "")) : turn++) % sessions.length]!;

  const canCheck = !placement && !isDecoupled(model) && !(streams && protocol === "http");
  if (!canCheck && samples.some(({ expected }) => expected))
    note("note: validation_data is not checked with shared memory, a decoupled model or a stream over HTTP");

  const senderOf = ({ inputs, parameters, outputs, rows, expected }: Sample): Sender => {
    const base: InferOptions = { version: model.version, parameters, outputs: placement?.outputs ?? outputs, signal };
    // The step that ends a sequence has to arrive after an interruption too.
    const optionsOf = (sequence?: SequenceStep): InferOptions =>
      sequence ? { ...base, sequence, signal: signal.aborted ? AbortSignal.timeout(1000) : signal } : base;
    const check = ({ outputs: got }: InferResponse): void => {
      if (canCheck && expected) checkOutputs(got, expected);
    };
    const generate = streams && protocol === "http" ? prepareGenerateStream(client, model, inputs, base) : undefined;
    return async (sequence) => {
      const answer: Completion = { rows, responses: 0, firstResponseAt: undefined };
      if (!streams) check(await client.infer(model.name, inputs, optionsOf(sequence)));
      else {
        for await (const response of generate?.() ??
          sessionFor(sequence).send(model.name, inputs, optionsOf(sequence))) {
          answer.firstResponseAt ??= performance.now();
          answer.responses++;
          if (!generate) check(response as InferResponse);
        }
      }
      return answer;
    };
  };

  const scriptOf = (steps: readonly Sample[]) => ({
    steps: steps.map(senderOf),
    length: options.sequenceLength ?? (steps[0]!.list ? steps.length : DEFAULT_SEQUENCE_LENGTH),
  });
  const sequences = nextId && new SequencePool(groupByList(samples).map(scriptOf), nextId);
  const senders = sequences ? [] : samples.map(senderOf);
  let next = 0;
  return {
    send: () => sequences?.step() ?? senders[next++ % senders.length]!(),
    finish: (inFlight) => sequences?.finish(inFlight) ?? inFlight,
    async [Symbol.asyncDispose]() {
      for (const session of sessions) session.cancel();
      await placement?.region.close();
    },
  };
}
