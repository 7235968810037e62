import { DEFAULT_LIMITS } from "@x/protocol";
import { messageOf, quote } from "@x/protocol/internal";
import { ApiRefusal } from "./errors.js";
import { Fields } from "./fields.js";

const { maxJsonDepth, maxJsonValues } = DEFAULT_LIMITS;

/** Reads a request's JSON, and stops reading as soon as it is too long. */
export async function readBody(request: Request, maxBodyBytes: number): Promise<Fields> {
  const encoding = request.headers.get("content-encoding") ?? "identity";
  if (encoding !== "identity")
    throw new ApiRefusal(`a body cannot be sent with the encoding ${quote(encoding)}; send plain JSON`, {
      status: 415,
    });
  // A browser lets any page post a form or plain text to any port, without asking the server first.
  if (request.headers.has("origin") && !/^application\/json\b/i.test(request.headers.get("content-type") ?? ""))
    throw new ApiRefusal("a request from a web page must have Content-Type: application/json", { status: 415 });
  const text = await readText(request, maxBodyBytes);
  return new Fields(parseBounded(text, "the body"));
}

async function readText({ headers, body }: Request, maxBodyBytes: number): Promise<string> {
  const checkSize = (bytes: number): void => {
    if (bytes <= maxBodyBytes) return;
    const message = `the body is over the limit of ${maxBodyBytes} bytes; send less, or raise the gateway's limit`;
    throw new ApiRefusal(message, { status: 413, code: "request_too_large" });
  };
  checkSize(Number(headers.get("content-length")) || 0);
  const reader = (body as ReadableStream<Uint8Array> | null)?.getReader();
  const decoder = new TextDecoder("utf-8", { fatal: true });
  let [text, bytes] = ["", 0];
  for (let read; reader && !read?.done;) {
    read = await reader.read();
    checkSize((bytes += read.value?.length ?? 0));
    try {
      text += decoder.decode(read.value, { stream: !read.done });
    } catch {
      throw new ApiRefusal("the body is not UTF-8; send JSON in UTF-8");
    }
  }
  return text;
}

/** `JSON.parse` within the limits on depth and on values, which take far more memory than their text does. */
export function parseBounded(json: string, subject: string): unknown {
  let [depth, values, isInString] = [0, 0, false];
  for (let index = 0; index < json.length; index++) {
    const character = json[index];
    if (character === '"') isInString = !isInString;
    else if (isInString) index += character === "\\" ? 1 : 0;
    else if (character === "]" || character === "}") depth--;
    else if (character === "," || character === "[" || character === "{") {
      if (character !== "," && ++depth > maxJsonDepth)
        throw new ApiRefusal(`${subject} is nested more than ${maxJsonDepth} levels deep`);
      if (++values > maxJsonValues) throw new ApiRefusal(`${subject} has more than ${maxJsonValues} values`);
    }
  }
  try {
    return JSON.parse(json);
  } catch (cause) {
    throw new ApiRefusal(`${subject} is not valid JSON: ${messageOf(cause)}`);
  }
}
