import { InferenceError, type ModelConfig, type SequenceId } from "@x/protocol";
import {
  clockMs,
  type Deferred,
  deferred,
  LONGEST_TIMER_MS,
  quote,
  toInferenceError,
  within,
} from "@x/protocol/internal";
import { HostAccess } from "./host-access.js";
import type { FileSource, SourceFile } from "../contracts/source.js";
import type { ModelHost } from "../contracts/host.js";
import type { NextExecution } from "../contracts/instance.js";
import type { Job } from "../contracts/job.js";
import { ignore } from "../model/failures.js";
import { FINALIZE_TIMEOUT_MS } from "../model/waiting.js";
import { brokenFrame } from "../channel/frame-reader.js";
import { configJson, ended, type ChannelMessage, nextId, type Replies } from "../channel/messages.js";
import { ModelCalls } from "./model-calls.js";
import { RemoteJobs } from "./remote-jobs.js";
import { type ChildListener, Child } from "./child.js";

const DEFAULT_TIMEOUT_MS = 10 * 60_000;
const GRACE_MS = 500;

type Question = { [Type in keyof Replies]: Omit<ChannelMessage<Type>, "id"> }[keyof Replies];

/** One life of a model process, as the server sees it. */
export class ModelProcess {
  /** Called at the first sign of its end, before any job fails. */
  onEnding: () => void = ignore;
  /** Called when it has gone and its jobs have failed. */
  onEnd: (error: InferenceError) => void = ignore;
  /** Names it in messages: the model's name, and then its instance's. */
  name: string;
  /** The files that its model has imported, as they were at the time. */
  readonly sources: SourceFile[] = [];
  readonly #source: FileSource;
  readonly #host: ModelHost;
  readonly #access: HostAccess;
  readonly #child: Child;
  readonly #jobs: RemoteJobs;
  readonly #calls: ModelCalls;
  readonly #questions = new Map<number, Deferred<ChannelMessage>>();
  readonly #stopListening: (() => void) | undefined;
  #lastId = 0;
  #ending = false;
  #death: InferenceError | undefined;
  #watchdog: NodeJS.Timeout | undefined;

  /** Starts a process, unless one that has not been asked anything yet is given. */
  constructor(source: FileSource, host: ModelHost, started?: Child) {
    this.name = source.name;
    this.#source = source;
    this.#host = host;
    const listener: ChildListener = {
      onMessage: (message) => this.#onMessage(message),
      onEnding: () => {
        this.#ending = true;
        this.onEnding();
      },
      onEnd: (cause) => this.#onDeath(cause),
    };
    this.#child = started ?? new Child(listener);
    this.#child.listener = listener;
    this.#access = new HostAccess(host, source.name, this.#child.processId);
    this.#jobs = new RemoteJobs(
      this.#child.link,
      this.#access,
      () => this.#newId(),
      () => this.#child.lastStarted,
    );
    this.#calls = new ModelCalls(this.#child.link, this.#access, this.#jobs);
    this.#stopListening = host.abandonment?.onCancel(() => this.#child.kill("was killed when the server stopped"));
  }

  get alive(): boolean {
    return !this.#ending;
  }

  get hasWorked(): boolean {
    return this.#jobs.hasWorked;
  }

  get processId(): number {
    return this.#child.processId;
  }

  /** Whether an execution is running. */
  get busy(): boolean {
    return this.#jobs.busy;
  }

  /** Reads the model. With the `sources` of an earlier process, it runs those, whatever the files hold now. */
  load(sources: readonly SourceFile[] = []): Promise<Replies["load"]> {
    const { kind: backend, name, version, modelDirectory, file, config } = this.#source;
    this.sources.push(...sources);
    if (sources.length > 0) this.#child.link.send({ type: "sources", id: 0, files: sources });
    const written = config ? configJson(config) : "";
    return this.#prepare({ type: "load", plain: false, backend, name, version, modelDirectory, file, config: written });
  }

  initialize(config: ModelConfig): Promise<Replies["initialize"]> {
    return this.#prepare({ type: "initialize", instanceName: this.name, first: false, config: configJson(config) });
  }

  /** What the model's `isReady` says. */
  async isReady(): Promise<boolean> {
    return (await this.#ask({ type: "isReady" })).json === "true";
  }

  /** Resolves once its event loop has turned, or it has gone. */
  async ping(): Promise<void> {
    await this.#ask({ type: "ping" }).catch(ignore);
  }

  execute(jobs: readonly Job[]): Promise<void> {
    if (this.#death) {
      for (const job of jobs) job.finish(this.#death);
      return Promise.resolve();
    }
    const executed = this.#jobs.execute(jobs);
    if (!this.#watchdog) this.#watch();
    return executed;
  }

  executeNext(job: Job, next: NextExecution): boolean {
    return !this.#ending && this.#child.marksStarts && this.#jobs.executeNext(job, next);
  }

  dropSequence(sequence: SequenceId): void {
    this.#child.link.send({ type: "dropSequence", id: 0, sequence });
  }

  /** Runs the model's `finalize`, and ends the process. */
  async finalize(): Promise<void> {
    const giveUp = (): void => {
      this.#host.log.error(`model process ${quote(this.name)} was too busy to finalize in time, and was killed`);
      this.#child.kill("was unloaded");
    };
    // An execution that still runs has been given up on, and may block the process for good.
    if (this.#jobs.busy) await within(GRACE_MS, this.ping(), giveUp);
    await within(FINALIZE_TIMEOUT_MS + GRACE_MS, this.#ask({ type: "finalize" }).then(ignore, ignore), giveUp);
    await this.stop();
  }

  /** Ends the process without finalizing. Resolves when it has gone. */
  stop(): Promise<void> {
    this.#child.explain("was unloaded");
    return this.#child.stop();
  }

  #ask<Asked extends Question>(question: Asked): Promise<Replies[Asked["type"]]> {
    if (this.#death) return Promise.reject(this.#death);
    const id = this.#newId();
    const reply = deferred<ChannelMessage>();
    this.#child.link.send({ ...(question as Question), id });
    this.#questions.set(id, reply);
    return reply.promise as Promise<Replies[Asked["type"]]>;
  }

  /** Asks for a step of the start. When it fails or takes too long, the process has gone before this rejects. */
  async #prepare<Asked extends Question>(question: Asked): Promise<Replies[Asked["type"]]> {
    const timeoutMs = (this.#host.loadTimeoutMs ?? DEFAULT_TIMEOUT_MS) || Infinity;
    try {
      return await within(timeoutMs, this.#ask(question), () => {
        const cause = `did not ${question.type} within ${timeoutMs} ms and was killed; raise loadTimeoutMs if it needs longer`;
        this.#child.kill(cause);
        throw new InferenceError("DEADLINE_EXCEEDED", `model ${quote(this.name)} ${cause}`);
      });
    } catch (thrown) {
      await this.stop();
      throw thrown;
    }
  }

  #newId(): number {
    return (this.#lastId = nextId(this.#lastId));
  }

  /** One timer for all executions, which sleeps until the earliest moment that one could count as stuck. */
  #watch(): void {
    const timeoutMs = (this.#host.executionTimeoutMs ?? DEFAULT_TIMEOUT_MS) || Infinity;
    const now = clockMs();
    const leftMs = Math.min(this.#jobs.oldestProgressMs(), now) + timeoutMs - now;
    if (leftMs > 0) {
      // Frames that are waiting to be read go first: it may be the server that was held up.
      const look = (): void => void setImmediate(() => this.#death ?? this.#watch());
      this.#watchdog = setTimeout(look, Math.min(leftMs, LONGEST_TIMER_MS)).unref();
    } else {
      this.#child.kill(`was stuck for ${timeoutMs} ms and was killed; raise executionTimeoutMs if it needs longer`);
    }
  }

  #onMessage(message: ChannelMessage): void {
    switch (message.type) {
      case "response":
        return this.#jobs.onResponse(message);
      case "end":
        return this.#onEnd(message);
      case "executed":
        return this.#jobs.onExecuted(message.id);
      case "infer":
        return this.#calls.onInfer(message);
      case "credit":
        return this.#calls.onCredit(message.id, message.weight);
      case "cancel":
        return this.#calls.onCancel(message.id, message.error);
      case "loaded":
      case "initialized":
      case "answer":
        return this.#takeQuestion(message.id)?.resolve(message);
      case "operation":
        return this.#calls.onOperation(message);
      case "log":
        return this.#host.log[message.level](message.text);
      case "metric":
        return this.#onMetric(message);
      case "sources":
        this.sources.push(...message.files);
        return this.#host.onImports?.(message.files.map(({ path }) => path));
      case "crash":
        return this.#child.explain(message.cause);
      default:
        throw brokenFrame(`a model process does not send ${message.type}`);
    }
  }

  #onEnd(message: ChannelMessage<"end">): void {
    const question = this.#takeQuestion(message.id);
    if (question) question.reject(message.error);
    else this.#jobs.onEnd(message);
  }

  #onMetric({ id, action, family, labels, value }: ChannelMessage<"metric">): void {
    if (action !== "read") return this.#access.updateMetric({ family, labels, action, value });
    try {
      this.#child.link.send({ type: "answer", id, json: String(this.#access.readMetric(family, labels)) });
    } catch (thrown) {
      this.#child.link.send(ended(id, toInferenceError(thrown)));
    }
  }

  #takeQuestion(id: number): Deferred<ChannelMessage> | undefined {
    const question = this.#questions.get(id);
    if (question) this.#questions.delete(id);
    return question;
  }

  #onDeath(cause: string): void {
    this.#stopListening?.();
    // Triton's wording, which clients and alerts match.
    const details = `Stub process ${quote(this.name)} is not healthy: it ${cause}`;
    const death = new InferenceError("INTERNAL", details, { delivery: "answered" });
    this.#death = death;
    clearTimeout(this.#watchdog);
    for (const question of this.#questions.values()) question.reject(death);
    this.#questions.clear();
    this.#jobs.failAll(death);
    this.#calls.cancelAll(death.with({ code: "CANCELLED" }));
    this.onEnd(death);
  }
}
