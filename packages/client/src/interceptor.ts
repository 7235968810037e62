import type {
  CallContext,
  GenerateRequest,
  GenerateResponse,
  InferRequest,
  InferResponse,
  Operations,
} from "@x/protocol";
import type { Transport } from "./transport.js";

/** The calls that have one response. */
export interface UnaryCalls extends Operations {
  generate: { request: GenerateRequest; response: GenerateResponse };
}

/** The calls that have any number of responses. */
export interface StreamCalls {
  inferStream: { request: InferRequest; response: InferResponse };
  generateStream: { request: GenerateRequest; response: GenerateResponse };
}

/** The server that an attempt goes to. The same object for as long as the client uses that server. */
export interface Replica {
  readonly address: string;
  /** Calls this server directly, bypassing retries and interceptors. */
  readonly transport: Transport;
}

interface AttemptOf<Name, Request> {
  readonly operation: Name;
  readonly request: Request;
  readonly call: CallContext;
  readonly replica: Replica;
  /** 1 for the first attempt of a call. */
  readonly number: number;
}

/** One attempt at a call with one response. Checking `operation` narrows `request`. */
export type UnaryAttempt = {
  [Name in keyof UnaryCalls]: AttemptOf<Name, UnaryCalls[Name]["request"]>;
}[keyof UnaryCalls];
/** One attempt at a streaming call. */
export type StreamAttempt = {
  [Name in keyof StreamCalls]: AttemptOf<Name, StreamCalls[Name]["request"]>;
}[keyof StreamCalls];
/** What a unary attempt gives. */
export type UnaryResult = UnaryCalls[keyof UnaryCalls]["response"];
/** What a streaming attempt yields. */
export type StreamResult = StreamCalls[keyof StreamCalls]["response"];

/** Wraps each attempt, after its replica is chosen. To change an attempt, pass a copy to `next`. */
export interface Interceptor {
  unary?(attempt: UnaryAttempt, next: (attempt: UnaryAttempt) => Promise<UnaryResult>): Promise<UnaryResult>;
  stream?(
    attempt: StreamAttempt,
    next: (attempt: StreamAttempt) => AsyncIterable<StreamResult>,
  ): AsyncIterable<StreamResult>;
  /**
   * Called once by each client that has this interceptor: after its calls have ended, and before its connections close.
   */
  close?(replicas: readonly Replica[]): void | Promise<void>;
}
