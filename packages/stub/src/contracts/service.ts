import type {
  InferenceError,
  InferenceService,
  InferRequest,
  InferResponse,
  Limits,
  Operation,
  SpanSource,
} from "@x/protocol";
import type { Logger, ServerCall } from "@x/runtime/internal";
import type { Account } from "../budget/account.js";
import type { ServerBudget } from "../budget/server-budget.js";

/** A call as a front end hands it to the core. */
export interface CoreCall extends ServerCall {
  /** The caller's part of the server's budget. Without one, the core opens an account for the request. */
  readonly account?: Account | undefined;
}

/** For a call with `takesErrors`, a decoupled model's response may be an error, after which the request goes on. */
export type StreamedResponse = InferResponse & { readonly error?: InferenceError };

/** A request that passed validation and is with its model's scheduler. */
export interface Admission {
  readonly decoupled: boolean;
  /** Exactly one response unless `decoupled`. They belong to the reader. Leaving early cancels the request. */
  readonly responses: AsyncIterable<StreamedResponse>;
  /** An ensemble has this, since Triton marks its last response. Whether the one just read is known to be the last. */
  readonly isLast?: (() => boolean) | undefined;
}

/**
 * The server core, as front ends and models see it. A request's inputs belong to the core once it is handed over.
 * Tensors in clients' shared memory go in and come out as `Tensor.reference()`; the core reads and writes the regions.
 */
export interface ServerService extends InferenceService<CoreCall> {
  /** `inferStream` for a front end that must tell a refusal, which throws here, from a later failure. Keeps order. */
  admit(request: InferRequest, call: CoreCall): Admission;
}

/** A server's certificate and key, as PEM. */
export interface ServerTlsOptions {
  readonly cert: string | Uint8Array;
  readonly key: string | Uint8Array;
  /** The authorities that clients' certificates are checked against. */
  readonly ca?: string | Uint8Array | undefined;
  /** Mutual TLS: refuse a client without a valid certificate. */
  readonly requireClientCertificate?: boolean | undefined;
}

/**
 * Gives the error for a caller that lacks the header which an operation is restricted to. `header` reads one by its
 * lower-case name. Generating and streaming count as `infer`.
 */
export type AccessCheck = (
  operation: Operation,
  header: (name: string) => string | undefined,
) => InferenceError | undefined;

/** What `startHttpFrontEnd(service, options)` and `startGrpcFrontEnd(service, options)` both take. */
export interface FrontEndOptions {
  readonly host: string;
  /** 0 picks a free one. */
  readonly port: number;
  readonly limits: Limits;
  /** Shared by all front ends and the core. */
  readonly budget: ServerBudget;
  readonly log: Logger;
  readonly tls?: ServerTlsOptions | undefined;
  /** Asked for every call, before its body is read. Absent when nothing is restricted. */
  readonly checkAccess?: AccessCheck | undefined;
  /** HTTP only: the origins whose pages may call. */
  readonly corsOrigins?: readonly string[] | undefined;
  /** The front end starts each inference call's span, under the caller's `traceparent`, and ends it. */
  readonly tracer?: SpanSource | undefined;
}

/** A listening front end. It decodes, passes the request and its headers to the core, and encodes. */
export interface FrontEnd {
  /** `host:port`. */
  readonly address: string;
  /** Stops listening and closes idle connections; resolves when the calls in flight have been answered. */
  drain(): Promise<void>;
  /** Cuts every connection now. */
  destroy(): void;
}
