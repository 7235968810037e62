// An OpenTelemetry collector for tests: it keeps what is posted to it as OTLP in JSON.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

type KeyValues = { key: string; value: Record<string, unknown> }[];

interface PostedSpan {
  readonly name: string;
  readonly kind: number;
  readonly traceId: string;
  readonly spanId: string;
  readonly parentSpanId?: string;
  readonly traceState?: string;
  readonly status?: { code?: number; message?: string };
  readonly attributes?: KeyValues;
}

interface Post {
  readonly resourceSpans: { resource: { attributes: KeyValues }; scopeSpans: { spans: PostedSpan[] }[] }[];
}

/** A span, with its own attributes and those of its resource as plain objects. */
export interface CollectedSpan extends Omit<PostedSpan, "attributes"> {
  readonly attributes: Record<string, unknown>;
  readonly resource: Record<string, unknown>;
}

/** A running collector. */
export interface Collector extends Disposable {
  readonly url: string;
  readonly spans: CollectedSpan[];
}

const plain = (pairs: KeyValues = []) =>
  Object.fromEntries(pairs.map(({ key, value }) => [key, Object.values(value)[0]]));

/** Starts a collector on loopback that answers every post with `status`. */
export async function startCollector(status = 200): Promise<Collector> {
  const spans: CollectedSpan[] = [];
  const keep = ({ resourceSpans }: Post): void => {
    for (const { resource, scopeSpans } of resourceSpans) {
      for (const span of scopeSpans.flatMap((scope) => scope.spans))
        spans.push({ ...span, attributes: plain(span.attributes), resource: plain(resource.attributes) });
    }
  };
  const server = createServer((request, response) => {
    void json(request).then((post) => (keep(post as Post), response.writeHead(status).end()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1/traces`,
    spans,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}
