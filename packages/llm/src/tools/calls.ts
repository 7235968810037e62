import { InferenceError } from "@x/protocol";
import { isRecord, messageOf, quote } from "@x/protocol/internal";
import type { ToolCall } from "../language/types.js";
import { quoteUnsafeNumbers } from "../text/json.js";

const ID_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
/** Mistral's newer form, where the JSON holds only the arguments. */
const NAME_FIRST = /^\s*([\w.:-]+)\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?\s*(?=\{)/;
const CALL_KEYS = new Set(["name", "type", "id", "arguments", "parameters"]);

/** Reads one call or a list of calls. Throws if the text is neither. */
export function readCalls(text: string): ToolCall[] {
  const head = NAME_FIRST.exec(text);
  const parsed = parse(text.slice(head?.[0].length), text);
  const calls: unknown[] = head ? [{ name: head[1], arguments: parsed }] : Array.isArray(parsed) ? parsed : [parsed];
  if (calls.length === 0) throw brokenCall("it has no name", text);
  return calls.map((entry) => {
    const call = isRecord(entry) && isRecord(entry["function"]) ? entry["function"] : entry;
    if (!isRecord(call) || typeof call["name"] !== "string" || call["name"] === "") {
      throw brokenCall("it has no name", text);
    }
    const given = call["arguments"] ?? call["parameters"];
    const stray = given ? undefined : Object.keys(call).find((key) => !CALL_KEYS.has(key));
    if (stray !== undefined) throw brokenCall(`it has ${quote(stray)} in place of 'arguments'`, text);
    const values = typeof given === "string" ? parse(given, text) : (given ?? {});
    if (!isRecord(values)) throw brokenCall("its arguments are not an object", text);
    return { id: newCallId(), name: call["name"], arguments: values };
  });
}

/** The error for a call that cannot be read. */
export function brokenCall(reason: string, text: string): InferenceError {
  return new InferenceError(
    "INTERNAL",
    `the model wrote a tool call that cannot be read, because ${reason}: ${quote(text.trim())}. Try again, perhaps at a lower temperature, and check toolFormat`,
    { delivery: "answered" },
  );
}

function parse(json: string, text: string): unknown {
  try {
    return JSON.parse(quoteUnsafeNumbers(json));
  } catch (error) {
    throw brokenCall(`it is not valid JSON (${messageOf(error)})`, text);
  }
}

/** Nine letters and digits, the only ids that Mistral's templates accept. */
function newCallId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(9));
  return Array.from(bytes, (byte) => ID_CHARACTERS[byte % ID_CHARACTERS.length]).join("");
}
