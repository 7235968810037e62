import type { GenerateRequest, InferRequest, Operation, RequestOf } from "@x/protocol";
import { nextTurn } from "@x/protocol/internal";
import type { Interceptor, StreamAttempt, StreamResult, UnaryAttempt, UnaryResult } from "../interceptor.js";
import { withoutSecrets } from "./secrets.js";

/** Runs one attempt with one response. */
export type UnarySender = (attempt: UnaryAttempt) => Promise<UnaryResult>;
/** Runs one attempt with any number of responses. */
export type StreamSender = (attempt: StreamAttempt) => AsyncIterable<StreamResult>;

const loadGenerate = (): Promise<typeof import("@x/protocol/generate")> => import("@x/protocol/generate");

/** The way from a unary attempt, through the interceptors, to its replica's transport. */
export function unaryChain(interceptors: readonly Interceptor[]): UnarySender {
  if (!interceptors.some((interceptor) => interceptor.unary !== undefined)) return sendUnary;
  const chain = interceptors.reduceRight<UnarySender>(
    (next, interceptor) => (interceptor.unary ? async (attempt) => interceptor.unary!(attempt, next) : next),
    async (attempt) => sendUnary(attempt),
  );
  // An interceptor that is stuck must not hold a cancelled call. The others get a turn to unwind first.
  return (attempt) =>
    new Promise((resolve, reject) => {
      const stop = attempt.call.cancellation.onCancel((reason) => nextTurn(() => reject(reason)));
      chain(attempt).finally(stop).then(resolve, reject);
    });
}

/** The way from a streaming attempt, through the interceptors, to `send`: by default its replica's transport. */
export function streamChain(interceptors: readonly Interceptor[], send: StreamSender = sendStream): StreamSender {
  return interceptors.reduceRight<StreamSender>(
    (next, interceptor) => (interceptor.stream ? (attempt) => interceptor.stream!(attempt, next) : next),
    (attempt) => {
      attempt.call.cancellation.throwIfCancelled();
      return attempt.call.headers ? redactStream(send(attempt), attempt) : send(attempt);
    },
  );
}

function sendUnary(attempt: UnaryAttempt): Promise<UnaryResult> {
  const { operation, request, call, replica } = attempt;
  call.cancellation.throwIfCancelled();
  const { transport } = replica;
  const result: Promise<UnaryResult> =
    operation === "generate"
      ? (transport.generateRoutes?.generate(request, call) ??
        loadGenerate().then(({ generateOver }) => generateOver(transport, request, call)))
      : transport.unary(operation, request as RequestOf<Operation>, call);
  if (!call.headers) return result;
  return result.catch((error: unknown) => {
    throw redact(error, attempt);
  });
}

function sendStream(attempt: StreamAttempt): AsyncIterable<StreamResult> {
  const { operation, request, call, replica } = attempt;
  if (operation === "inferStream") return replica.transport.inferStream(request, call);
  return replica.transport.generateRoutes?.generateStream(request, call) ?? generateByMetadata(request, attempt);
}

async function* generateByMetadata(request: GenerateRequest, attempt: StreamAttempt): AsyncIterable<StreamResult> {
  const { generateStreamOver } = await loadGenerate();
  yield* generateStreamOver(attempt.replica.transport, request, attempt.call);
}

async function* redactStream(
  results: AsyncIterable<StreamResult>,
  attempt: StreamAttempt,
): AsyncIterable<StreamResult> {
  try {
    yield* results;
  } catch (error) {
    throw redact(error, attempt);
  }
}

function redact(error: unknown, { call, request }: UnaryAttempt | StreamAttempt): unknown {
  return withoutSecrets(error, call.headers ?? {}, (request as Partial<InferRequest>).model ?? "");
}
