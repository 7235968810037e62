import type { ChildProcess } from "node:child_process";
import type { Socket } from "node:net";
import { deferred, messageOf } from "@x/protocol/internal";
import { ignore } from "../model/failures.js";
import { ChannelEnd } from "../channel/endpoint.js";
import { CHANNEL_VERSION, SOCKET_DESCRIPTOR } from "../channel/launch.js";
import type { ChannelMessage } from "../channel/messages.js";
import type { TensorPool } from "../channel/tensor-pool.js";
import { spawnModelProcess } from "./spawn.js";

/** How long a process that has begun to end may take: to exit after its socket closed, or the other way round. */
const ENDING_MS = 1000;

/** What the owner of a model process hears from it. */
export interface ChildListener {
  onMessage(message: ChannelMessage): void;
  /** The first sign that the process is ending. Messages that it had written may still follow. */
  onEnding(): void;
  /** Called last. `cause` completes a sentence that starts with "it". */
  onEnd(cause: string): void;
}

/** A model process's operating-system process and its link, from the start to the cause of its end. */
export class Child {
  readonly link: ChannelEnd;
  listener: ChildListener;
  readonly #child: ChildProcess;
  readonly #socket: Socket | undefined;
  readonly #pool: TensorPool | undefined;
  readonly #ended = deferred<void>();
  #cause: string | undefined;
  #exit: string | undefined;
  #startedBeforeEnd: number | undefined;
  #timer: NodeJS.Timeout | undefined;
  #finished = false;

  constructor(listener: ChildListener) {
    const { child, pool } = spawnModelProcess();
    // There are no streams when the system is out of descriptors; an error event follows then.
    const socket = child.stdio?.[SOCKET_DESCRIPTOR] as Socket | undefined;
    this.#child = child;
    this.#socket = socket;
    this.#pool = pool;
    this.listener = listener;
    this.link = new ChannelEnd(socket ?? { write: ignore, writableLength: 0 }, pool, (message) =>
      this.#onMessage(message),
    );
    socket?.on("data", (chunk: Buffer) => this.#receive(chunk));
    socket?.on("error", ignore).on("close", () => this.#ending());
    child.stderr?.on("error", ignore).on("data", (chunk: Buffer) => this.#relayErrorOutput(chunk));
    child.on("error", (error) => {
      if (child.pid !== undefined) return;
      this.#exit = `could not be started: ${error.message}`;
      this.#finish();
    });
    child.on("exit", (code, signal) => {
      this.#exit = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      this.#ending();
    });
    child.on("close", () => this.#finish());
  }

  get processId(): number {
    return this.#child.pid ?? 0;
  }

  /** The id of the execution that began last. */
  get lastStarted(): number | undefined {
    return this.#finished ? this.#startedBeforeEnd : this.#pool?.lastStarted();
  }

  /** Whether `lastStarted` is known. */
  get marksStarts(): boolean {
    return this.#pool !== undefined;
  }

  /** Notes why the process is about to end. The first cause counts. */
  explain(cause: string): void {
    this.#cause ??= cause;
  }

  kill(cause: string): void {
    this.explain(cause);
    this.link.silence();
    this.#child.kill("SIGKILL");
    this.#ending();
  }

  /** Closes the socket, upon which a model process exits. Resolves when the process has gone. */
  stop(): Promise<void> {
    this.link.flush();
    this.#socket?.end();
    this.#ending();
    return this.#ended.promise;
  }

  #receive(chunk: Buffer): void {
    try {
      this.link.receive(chunk);
    } catch (thrown) {
      this.#socket?.destroy();
      this.kill(`was ended because ${messageOf(thrown)}`);
    }
  }

  #onMessage(message: ChannelMessage): void {
    if (message.type !== "hello") return this.listener.onMessage(message);
    if (message.version === CHANNEL_VERSION) return;
    this.kill("belongs to another version of xinfer than this server; restart the server after an upgrade");
  }

  #relayErrorOutput(chunk: Buffer): void {
    process.stderr.write(chunk);
    if (chunk.includes("JavaScript heap out of memory")) this.explain("ran out of memory (JavaScript heap)");
  }

  #ending(): void {
    if (this.#timer || this.#finished) return;
    this.#timer = setTimeout(() => this.#stopWaiting(), ENDING_MS);
    this.listener.onEnding();
  }

  /** The process lingers, or a child of the model's holds its streams open. */
  #stopWaiting(): void {
    if (this.#exit !== undefined) return this.#finish();
    this.kill("closed its channel without exiting");
    this.#timer?.refresh();
  }

  #finish(): void {
    if (this.#finished) return;
    this.#ending();
    this.#finished = true;
    clearTimeout(this.#timer);
    this.#startedBeforeEnd = this.#pool?.lastStarted();
    this.link.close();
    this.#socket?.destroy();
    this.#child.stderr?.destroy();
    this.listener.onEnd(this.#cause ?? this.#exit ?? "ended");
    this.#ended.resolve();
  }
}
