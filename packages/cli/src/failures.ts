import { isInferenceError } from "@x/protocol";
import { oneLine } from "@x/protocol/internal";

/** The clients' advice names their options. Here the same things are flags. */
const ADVICE_AS_FLAGS: readonly (readonly [advice: RegExp, flags: string | ((advice: string) => string)])[] = [
  [/or GrpcClient$/, "or add --grpc"],
  [/use basicAuth\(\) or headers$/, 'use --header "Authorization: ..."'],
  [/; use the query option$/, ""],
  [/the tls option says otherwise/, "a TLS flag says otherwise"],
  [/(?<=set |as |check |and )tls\.(ca|cert|key|servername)\b/g, "--$1"],
  [/Give chatTemplate or an/, "Give --chat-template or an"],
  [/Give the model's tokenizer (\(.+\)) or chatTemplate/, "Give --tokenizer $1 or --chat-template"],
  [/, or use complete$/, ""],
  [/^(maxTokens|top[PK]|repetitionPenalty)(?= must)/, (name) => `--${name.replace(/[A-Z]/, "-$&").toLowerCase()}`],
  [/it may want TLS$/, "it may want --tls"],
  [/(?<=raise limits\.(\w+) to allow it)$/, " (a client takes --limit $1=<n>)"],
];

/** A user's mistake is an `InferenceError` or a failed system call, and gets its message alone. A bug keeps its stack. */
export function describeFailure(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if (!isInferenceError(error)) return "syscall" in error ? error.message : (error.stack ?? error.message);
  const text = ADVICE_AS_FLAGS.reduce(
    (message, [advice, flags]) => message.replace(advice, flags as string),
    error.details,
  );
  // A server's text may have many lines, but must neither drive the terminal nor pass for a line of ours.
  return text.split(/\r?\n/).map(oneLine).join("\n  ");
}
