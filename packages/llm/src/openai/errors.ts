import { type ErrorCode, InferenceError } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";

/** OpenAI's clients repeat a call after 429 or 5xx, so a call that can never work gets 400. */
const STATUSES: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: 400,
  OUT_OF_RANGE: 400,
  FAILED_PRECONDITION: 400,
  UNIMPLEMENTED: 400,
  // The server refused the gateway. A 401 would make callers doubt their own key.
  UNAUTHENTICATED: 502,
  PERMISSION_DENIED: 502,
  NOT_FOUND: 404,
  RESOURCE_EXHAUSTED: 429,
  CANCELLED: 503,
  UNAVAILABLE: 503,
  DEADLINE_EXCEEDED: 504,
};

/** The settings that a language model's messages name, and the fields that they came from. */
const FIELDS: Readonly<Record<string, string>> = {
  maxTokens: "max_tokens",
  topP: "top_p",
  topK: "top_k",
  presencePenalty: "presence_penalty",
  frequencyPenalty: "frequency_penalty",
  repetitionPenalty: "repetition_penalty",
  jsonSchema: "response_format",
  toolChoice: "tool_choice",
  toolCallId: "tool_call_id",
  toolCalls: "tool_calls",
};
const SETTING_NAMES = new RegExp(`(?<!')\\b(${Object.keys(FIELDS).join("|")})\\b`, "g");
const LEADING_FIELD = new RegExp(
  `^(${Object.values(FIELDS).join("|")}|temperature|seed|stop|logprobs|lora|tools|messages|dimensions)(\\[\\d+\\][\\w.[\\]]*)? `,
);

interface Particulars {
  readonly status?: number;
  /** The field of the request that is at fault. */
  readonly param?: string | undefined;
  readonly code?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

/** A request that the handler refuses by itself. The status is 400 unless it says otherwise. */
export class ApiRefusal extends InferenceError {
  readonly particulars: Particulars;

  constructor(message: string, particulars: Particulars = {}) {
    super("INVALID_ARGUMENT", message);
    this.particulars = particulars;
  }
}

/** A failure as OpenAI reports it. */
export interface Failure {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>> | undefined;
  readonly body: { error: { message: string; type: string; param: string | null; code: string | null } };
}

/** Anything that was thrown, as a status and OpenAI's error object. */
export function describeFailure(thrown: unknown): Failure {
  const { message, status = 400, param, code, headers } = particularsOf(toInferenceError(thrown));
  const type = status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";
  return { status, headers, body: { error: { message, type, param: param ?? null, code: code ?? null } } };
}

function particularsOf(error: InferenceError): Particulars & { message: string } {
  if (error instanceof ApiRefusal) return { message: error.details, ...error.particulars };
  const status = STATUSES[error.code] ?? 500;
  if (status === 404) return { message: error.details, status, param: "model", code: "model_not_found" };
  const code = error.code.toLowerCase();
  if (status !== 400) return { message: error.details, status, code };
  const message = error.details.replace(SETTING_NAMES, (name) => FIELDS[name]!);
  return { message, status, code, param: LEADING_FIELD.exec(message)?.[0].trim() };
}
