import type { GenerateRequest, InferenceError, ModelReference } from "@x/protocol";
import { invalidArgument, toInferenceError } from "@x/protocol/internal";
import { generateOver, toGenerateResponse, toInferRequest } from "@x/protocol/generate";
import {
  decodeGenerateBody,
  encodeError,
  encodeEvent,
  errorHeaders,
  EVENT_STREAM,
  jsonBody,
  statusOfError,
  stringifyJson,
} from "@x/protocol/http";
import type { ServerService } from "../../contracts/service.js";
import type { Exchange } from "./exchange.js";

const STREAM_HEADERS = ["content-type", `${EVENT_STREAM}; charset=utf-8`, "cache-control", "no-cache"];

/** Serves `/generate`. */
export async function serveGenerate(service: ServerService, target: ModelReference, exchange: Exchange): Promise<void> {
  const reply = await generateOver(service, await readRequest(target, exchange), exchange.call());
  exchange.reply(200, jsonBody(stringifyJson(reply)));
}

/** Serves `/generate_stream`. A refusal is thrown; a failure of the model is sent as an event, and returned. */
export async function serveGenerateStream(
  service: ServerService,
  target: ModelReference,
  exchange: Exchange,
): Promise<InferenceError | void> {
  const { response, cancellation } = exchange;
  const request = await readRequest(target, exchange);
  const call = exchange.call();
  const metadata = await service.unary("modelMetadata", target, call);
  const { responses } = service.admit(toInferRequest(request, metadata), { ...call, takesErrors: true });
  try {
    for await (const next of responses) {
      const event = encodeEvent(next.error ? encodeError(next.error) : stringifyJson(toGenerateResponse(next)));
      writeHead(exchange, next.error);
      if (!response.write(event)) await roomToWrite(exchange);
      cancellation.throwIfCancelled();
    }
  } catch (thrown) {
    const error = toInferenceError(thrown);
    writeHead(exchange, error);
    response.end(encodeEvent(encodeError(error)));
    return error;
  }
  writeHead(exchange, undefined);
  response.end();
}

/** The status waits for the first response, which may be an error. */
function writeHead(exchange: Exchange, error: InferenceError | undefined): void {
  if (exchange.response.headersSent) return;
  if (error) exchange.writeHead(statusOfError(error), [...STREAM_HEADERS, ...errorHeaders(error).flat()]);
  else exchange.writeHead(200, [...STREAM_HEADERS]);
}

async function readRequest(target: ModelReference, exchange: Exchange): Promise<GenerateRequest> {
  const encoding = exchange.header("content-encoding");
  if (encoding && encoding !== "identity") {
    throw invalidArgument("Unsupported content-encoding, only 'identity' is supported on the generate routes");
  }
  return { ...target, body: decodeGenerateBody(await exchange.readJson(), exchange.limits) };
}

/** Waits until the reader has caught up, or is gone. Meanwhile, what it has not read counts against the budget. */
function roomToWrite({ response, cancellation, account }: Exchange): Promise<void> {
  const unreadBytes = response.writableLength;
  account.send(unreadBytes);
  return new Promise((resolve) => {
    const stopListening = cancellation.onCancel(() => resolve());
    response.once("drain", () => {
      stopListening();
      account.sent(unreadBytes);
      // With a fast reader "drain" comes without a turn of the event loop, and other callers would never be served.
      setImmediate(resolve);
    });
  });
}
