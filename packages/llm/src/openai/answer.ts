import type { GenerationChunk, GenerationResult, Usage } from "../language/types.js";
import { type ChoiceChunk, interleave, totalUsage } from "./choices.js";
import type { RouteContext } from "./route.js";
import type { CommonRequest } from "./settings.js";

/** One of a request's answers: how to ask for it, and how OpenAI writes it. */
export interface Choice {
  generate(): Promise<GenerationResult>;
  stream(): AsyncIterable<GenerationChunk>;
  /** The choice in an unstreamed answer, without its index. */
  formatResult(result: GenerationResult): object;
  /** The choice in each event that a chunk becomes, without its index. */
  formatChunk(chunk: GenerationChunk): object[];
}

/** What the objects of a route are called. */
export interface AnswerKind {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  /** The choice in the event that opens each answer, without its index. */
  readonly opening?: object;
}

type Controller = ReadableStreamDefaultController<Uint8Array>;

const ENCODER = new TextEncoder();
const EVENT_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache",
  // Without it, nginx holds the events back.
  "x-accel-buffering": "no",
};

/** Generates the choices side by side, and answers with one JSON object or with events. */
export async function answer(
  kind: AnswerKind,
  request: CommonRequest,
  choices: readonly Choice[],
  context: RouteContext,
): Promise<Response> {
  const head = {
    id: `${kind.idPrefix}-${randomHex(12)}`,
    object: request.stream ? kind.chunkObject : kind.object,
    created: Math.floor(Date.now() / 1000),
    model: request.model,
  };
  if (request.stream) return streamEvents(head, kind.opening, request, choices, context);
  const results = await Promise.all(choices.map((choice) => choice.generate()));
  return Response.json({
    ...head,
    choices: results.map((result, index) => ({ index, ...choices[index]!.formatResult(result) })),
    usage: totalUsage(
      results.map(({ usage }) => usage),
      request.n,
    ),
  });
}

/** Whether a response goes on after it is returned. It then calls the context's `stop` when it ends. */
export function isEventStream({ headers }: Response): boolean {
  return headers.get("content-type") === EVENT_HEADERS["content-type"];
}

/** The response waits for the first chunk, so that a failure before it is an HTTP status. */
async function streamEvents(
  head: object,
  opening: object | undefined,
  { n, includeUsage }: CommonRequest,
  choices: readonly Choice[],
  context: RouteContext,
): Promise<Response> {
  const chunks = interleave(choices.map((choice) => choice.stream()));
  const usages: (Usage | undefined)[] = [];
  const start = `data: ${JSON.stringify(head).slice(0, -1)},"choices":`;
  const end = `${includeUsage ? ',"usage":null' : ""}}\n\n`;
  const eventOf = (index: number, choice: object): string => start + JSON.stringify([{ index, ...choice }]) + end;
  const eventsOf = ({ index, chunk }: ChoiceChunk): string => {
    if (chunk.usage) usages[index] = chunk.usage;
    const formatted = choices[index]!.formatChunk(chunk);
    return formatted.map((choice) => eventOf(index, choice)).join("");
  };
  const lastEvents = (): string => {
    const usage = includeUsage ? totalUsage(usages, n) : undefined;
    return `${usage ? event({ ...head, choices: [], usage }) : ""}data: [DONE]\n\n`;
  };

  const first = await chunks.next();
  // OpenAI's Python client fails unless the choices first appear in the order of their indexes.
  const openings = opening ? choices.map((_, index) => eventOf(index, opening)).join("") : "";
  let isCancelled = false;
  const source = {
    start: (controller: Controller) =>
      controller.enqueue(ENCODER.encode(openings + (first.done ? "" : eventsOf(first.value)))),
    async pull(controller: Controller) {
      let [text, isLast] = ["", false];
      try {
        while (!text) {
          const next = await chunks.next();
          [text, isLast] = next.done ? [lastEvents(), true] : [eventsOf(next.value), false];
        }
      } catch (error) {
        [text, isLast] = [event(context.fail(error).body), true];
      }
      if (isCancelled) return;
      controller.enqueue(ENCODER.encode(text));
      if (!isLast) return;
      context.stop();
      controller.close();
    },
    async cancel() {
      isCancelled = true;
      context.stop();
      await chunks.return!();
    },
  };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), { headers: EVENT_HEADERS });
}

function event(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

function randomHex(bytes: number): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join(
    "",
  );
}
