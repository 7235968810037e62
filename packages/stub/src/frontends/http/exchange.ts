import type { IncomingMessage, ServerResponse } from "node:http";
import { Cancellation, type InferenceError, type Limits, type Span } from "@x/protocol";
import { releaseMemory } from "@x/protocol/internal";
import {
  contentHeaders,
  type EncodedBody,
  encodeError,
  errorHeaders,
  GatheringDecoder,
  jsonBody,
  statusOfError,
} from "@x/protocol/http";
import type { Account } from "../../budget/account.js";
import type { ServerBudget } from "../../budget/server-budget.js";
import type { CoreCall } from "../../contracts/service.js";
import type { Connections } from "./connections.js";
import type { Cors } from "./cors.js";
import { type BodySource, type DecoderMaker, readBody } from "./request-body.js";

/** A larger reply leaves in slices of this size, so that the budget can tell a slow reader from one that has stopped. */
const SLICE_BYTES = 2 * 1024 * 1024;

/** What the exchanges of one server share. */
export interface ExchangeSettings {
  readonly limits: Limits;
  readonly budget: ServerBudget;
  readonly connections: Connections;
  readonly cors: Cors | undefined;
}

/** One request and its reply. */
export class Exchange implements BodySource {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly limits: Limits;
  /** Fires when the caller's connection closes before the reply is flushed. */
  readonly cancellation = new Cancellation();
  readonly account: Account;
  /** Set for an inference that is traced. */
  span: Span | undefined;
  readonly #settings: ExchangeSettings;

  constructor(request: IncomingMessage, response: ServerResponse, settings: ExchangeSettings) {
    this.request = request;
    this.response = response;
    this.limits = settings.limits;
    this.#settings = settings;
    this.account = settings.budget.open((reason) => {
      this.cancellation.cancel(reason);
      request.socket.destroy();
    });
    settings.connections.track(this);
  }

  /** One of the request's headers, by its name in lower case. */
  header(name: string): string | undefined {
    const value = this.request.headers[name];
    return Array.isArray(value) ? value.join(", ") : value;
  }

  /** What goes to the core with the request. From here on it is the core that counts the request's bytes. */
  call(spent?: ArrayBufferLike[]): CoreCall {
    const { headers, socket } = this.request;
    // The one header that Node gives as a list.
    const flat = headers["set-cookie"] ? { ...headers, "set-cookie": this.header("set-cookie") } : headers;
    this.account.received();
    return {
      cancellation: this.cancellation,
      headers: flat as Record<string, string>,
      span: this.span,
      dropConnection: () => socket.destroy(),
      account: this.account,
      spent,
    };
  }

  /** Reads the body through a decoder. A body that is refused for its headers throws at once. */
  read<Result>(makeDecoder: DecoderMaker<Result>): Promise<Result> {
    return readBody(this, makeDecoder);
  }

  /** Reads a body that is all JSON, or empty. */
  readJson(): Promise<Uint8Array> {
    return this.read((byteSize) => new GatheringDecoder(byteSize, this.limits, "maxJsonBytes", (bytes) => bytes));
  }

  /** Starts the reply. `headers` has names and values in turn. */
  writeHead(status: number, headers: string[]): void {
    const { connections, cors } = this.#settings;
    if (connections.draining) headers.push("connection", "close");
    if (cors) headers.push(...cors.replyHeaders(this.request));
    this.response.writeHead(status, headers);
  }

  /** Sends a whole reply. */
  reply(status: number, body: EncodedBody | undefined, headers: readonly string[] = []): void {
    const { response, account } = this;
    const { chunks = [], byteSize = 0 } = body ?? {};
    const content = body ? contentHeaders(body) : [];
    content.push("content-length", String(byteSize), ...headers);
    this.writeHead(status, content);
    account.received();
    account.send(byteSize);
    if (byteSize > SLICE_BYTES) return this.#writeSlices(slices(chunks));
    // Node holds these writes back until end(), which sends them together.
    for (let index = 0; index < chunks.length - 1; index++) response.write(chunks[index]);
    response.end(chunks.at(-1));
  }

  /** Frees buffers once the socket has finished with the reply. If the connection is lost, the collector gets them. */
  releaseWhenSent(buffers: readonly ArrayBufferLike[]): void {
    if (buffers.length === 0) return;
    const { socket } = this.request;
    this.response.on("finish", () => {
      if (!socket.destroyed) buffers.forEach(releaseMemory);
    });
  }

  /** Sends an error, with the status of its code unless `status` is given. */
  replyError(error: InferenceError, status = statusOfError(error), headers: readonly string[] = []): void {
    this.reply(status, jsonBody(encodeError(error)), [...errorHeaders(error).flat(), ...headers]);
  }

  #writeSlices(rest: Iterator<Uint8Array, void>): void {
    const { response, account } = this;
    for (let written = 0; ;) {
      const { done, value } = rest.next();
      if (done) return void response.end();
      if ((written += value.length) < SLICE_BYTES) response.write(value);
      else {
        return void response.write(value, (error) => {
          if (error || this.cancellation.reason) return;
          // The caller is reading, but the reply's memory is held until the last slice has left.
          account.sent(written);
          account.send(written);
          this.#writeSlices(rest);
        });
      }
    }
  }
}

function* slices(chunks: readonly Uint8Array[]): Generator<Uint8Array, void> {
  for (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += SLICE_BYTES) yield chunk.subarray(start, start + SLICE_BYTES);
  }
}
