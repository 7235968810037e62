import { InferenceError } from "@x/protocol";
import { decodeUtf8, fromBase64, messageOf } from "@x/protocol/internal";
import type { HeaderRecord } from "../options/headers.js";
import { printWhole } from "../platform/index.js";

const HARMLESS = /^(accept.*|content-type|host|user-agent|trace(parent|state)|.*request-id|triton_grpc_error)$/;
/** Anything shorter would match ordinary words and numbers. */
const SHORTEST_SECRET = 8;
const END_OF_EXCERPT = /^(['"]|\.\.\.|$)/;
const REDACTED = "[redacted]";

/** An error without the header values that a server, a proxy or a library has quoted in it or in its cause. */
export function withoutSecrets(error: unknown, headers: HeaderRecord, model: string): unknown {
  if (!(error instanceof InferenceError)) return error;
  const secrets = secretsIn(headers);
  if (secrets.length === 0) return error;
  const clean = (text: string): string => secrets.reduce((rest, secret) => redact(rest, secret, model), text);
  const details = clean(error.details);
  const printed = printWhole(error.cause);
  if (clean(printed) === printed) return details === error.details ? error : error.with({ details });
  const { code } = error.cause as { code?: unknown };
  return error.with({ details, cause: Object.assign(new Error(clean(messageOf(error.cause))), { code }) });
}

function secretsIn(headers: HeaderRecord): string[] {
  const secrets = Object.entries(headers).flatMap(([name, value]) => {
    if (HARMLESS.test(name)) return [];
    const basic = /^Basic (.+)/.exec(value)?.[1];
    const password = basic === undefined ? "" : decodeUtf8(fromBase64(basic)).replace(/^[^:]*:/, "");
    // A token is quoted without its scheme, and a cookie without its name, as often as whole.
    return [value, password, ...value.split(/[ ;,]+|=(?=[^=])/)];
  });
  return secrets.filter((secret) => secret.length >= SHORTEST_SECRET);
}

/** Replaces a secret, and the start of one at which an excerpt is cut off. */
function redact(text: string, secret: string, model: string): string {
  const start = secret.slice(0, SHORTEST_SECRET);
  let result = "";
  let from = 0;
  for (let at = text.indexOf(start); at >= 0; at = text.indexOf(start, Math.max(from, at + 1))) {
    let end = at + start.length;
    while (end - at < secret.length && text[end] === secret[end - at]) end++;
    const isSecret = end - at === secret.length || END_OF_EXCERPT.test(text.slice(end, end + 3));
    // A header that routes by model holds no secret, and the message needs the name.
    if (!isSecret || text.slice(at, end) === model) continue;
    result += text.slice(from, at) + REDACTED;
    from = end;
  }
  return result + text.slice(from);
}
