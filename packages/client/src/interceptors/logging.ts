import type { Tensors } from "@x/protocol";
import { clockMs, formatShape, oneLine, quote, toInferenceError } from "@x/protocol/internal";
import type { Interceptor, StreamAttempt, UnaryAttempt, UnaryResult } from "../interceptor.js";
import { checkCallback, checkOptionNames } from "../options/check.js";

/** Takes one line of a log. */
export type LogWriter = (line: string) => void;

/** The options of {@link logging}. */
export interface LoggingOptions {
  /** By default, `console.error`. */
  readonly log?: LogWriter | undefined;
}

const OPTION_NAMES = new Set(["log"]);

/**
 * Logs a line when each attempt starts and ends, as the Python client's `verbose` does. It shows the names of headers
 * and the shapes of tensors, and never their values.
 */
export function logging(options: LoggingOptions | LogWriter = {}): Interceptor {
  const given = typeof options === "function" ? { log: options } : options;
  checkOptionNames(given, OPTION_NAMES, "logging");
  checkCallback(given.log, "log");
  const { log = (line) => console.error(line) } = given;
  let count = 0;

  /** Logs the start, and returns what logs the end. */
  const begin = (attempt: UnaryAttempt | StreamAttempt): ((outcome: string) => void) => {
    const { operation, request, replica, call, number } = attempt;
    const model = "model" in request && request.model ? ` ${quote(request.model)}` : "";
    const subject = `xinfer #${++count} ${operation}${model}`;
    const parts = [
      `-> ${replica.address}`,
      number > 1 ? `attempt ${number}` : "",
      "inputs" in request ? describeTensors(request.inputs) : "",
      call.headers ? `headers: ${Object.keys(call.headers).join(", ")}` : "",
    ];
    log(oneLine(`${subject} ${parts.filter(Boolean).join("; ")}`));
    const startMs = clockMs();
    return (outcome) => log(oneLine(`${subject} <- ${(clockMs() - startMs).toFixed(1)} ms; ${outcome}`));
  };

  return {
    async unary(attempt, next) {
      const end = begin(attempt);
      const result = await next(attempt).catch((error: unknown) => {
        end(toInferenceError(error).message);
        throw error;
      });
      end(describeResult(attempt, result));
      return result;
    },
    async *stream(attempt, next) {
      const end = begin(attempt);
      let responses = 0;
      let outcome = "CANCELLED";
      try {
        for await (const response of next(attempt)) {
          responses++;
          yield response;
        }
        outcome = "OK";
      } catch (error) {
        outcome = toInferenceError(error).message;
        throw error;
      } finally {
        end(`${outcome}; ${responses} ${responses === 1 ? "response" : "responses"}`);
      }
    },
  };
}

function describeResult({ operation }: UnaryAttempt, result: UnaryResult): string {
  if (typeof result === "boolean") return `OK; ${result}`;
  return operation === "infer" ? `OK; ${describeTensors((result as { outputs: Tensors }).outputs)}` : "OK";
}

function describeTensors(tensors: Tensors): string {
  return Object.entries(tensors)
    .map(([name, { datatype, shape }]) => `${quote(name)} ${datatype}${formatShape(shape)}`)
    .join(", ");
}
