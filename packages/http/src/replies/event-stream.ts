import { type GenerateResponse, InferenceError, type Limits } from "@x/protocol";
import { allocatePooled, Channel, checkLimit, invalidArgument, limitError, textView } from "@x/protocol/internal";
import { decodeGenerateResponse } from "@x/protocol/http";
import { createParser } from "eventsource-parser";
import type { ReplyDecoder } from "../senders/sender.js";

/** Above what a paused socket holds, so that each resume uses up what has piled up there. */
const UNREAD_BYTES = 1024 * 1024;
const FRAMING_BYTES = 16;
const CARRIAGE_RETURN = 0x0d;

/** The replies of `generate_stream`, with back-pressure from the reader to the connection. */
export class EventStream extends Channel<GenerateResponse> {
  #resume: (() => void) | undefined;

  constructor(onAbandon: () => void) {
    super({ capacity: Infinity, onAbandon });
  }

  override next(): Promise<IteratorResult<GenerateResponse, undefined>> {
    const result = super.next();
    if (this.weight === 0) this.#resume?.();
    return result;
  }

  /** The decoder that fills this stream from a body of server-sent events. */
  decoder(limits: Limits, resume: () => void): ReplyDecoder<void> {
    let isOver = false;
    let endsInReturn = false;
    const refuseIfOver = (): void => {
      if (isOver) throw new InferenceError("UNAVAILABLE", "the stream was cut short, in the middle of an event");
    };
    const parser = createParser({
      maxBufferSize: limits.maxEventBytes + FRAMING_BYTES,
      onEvent: ({ data }) => {
        refuseIfOver();
        checkLimit(limits, "maxEventBytes", data.length, "an event is");
        void this.push(decodeGenerateResponse(fromLatin1(data), limits), data.length + FRAMING_BYTES);
      },
      onError: (cause) => {
        refuseIfOver();
        if (cause.type !== "max-buffer-size-exceeded") throw invalidArgument(`an event is not valid: ${cause.message}`);
        throw limitError(limits, "maxEventBytes", limits.maxEventBytes + 1, "an event is at least");
      },
    });
    const decoder = {
      isFull: false,
      push: (chunk: Uint8Array): void => {
        // One character for each byte: sizes are exact, and UTF-8 is decoded only once an event is whole.
        parser.feed(textView(chunk).toString("latin1"));
        if (chunk.length > 0) endsInReturn = chunk.at(-1) === CARRIAGE_RETURN;
        decoder.isFull = this.weight >= UNREAD_BYTES;
        if (!decoder.isFull) return;
        this.#resume = () => {
          this.#resume = undefined;
          resume();
        };
      },
      end: (): void => {
        // The parser holds back a last carriage return, in case a line feed follows.
        if (endsInReturn) parser.feed("\n");
        isOver = true;
        parser.feed("\n\n");
      },
    };
    return decoder;
  }
}

function fromLatin1(text: string): Uint8Array {
  const bytes = allocatePooled(text.length);
  textView(bytes).write(text, 0, "latin1");
  return bytes;
}
