import { createRequire } from "node:module";
import { setImmediate as nextTurn } from "node:timers/promises";
import { isInferenceError, type ModelConfig } from "@x/protocol";
import { oneLine, toInferenceError } from "@x/protocol/internal";
import { modelCodeError } from "../backends/load-errors.js";
import { loadModelFile } from "../backends/load-file.js";
import { ChannelEnd, type Outlet } from "../channel/endpoint.js";
import { brokenFrame } from "../channel/frame-reader.js";
import { CHANNEL_VERSION } from "../channel/launch.js";
import { configJson, ended, type ChannelMessage, type Replies } from "../channel/messages.js";
import type { Loan, TensorPool } from "../channel/tensor-pool.js";
import type { Logger } from "../contracts/logger.js";
import type { FileSource, SourceFile } from "../contracts/source.js";
import type * as ClientCode from "../model/client.js";
import type { ModelCode } from "../model/declarations.js";
import { codeOf, describeThrown } from "../model/failures.js";
import { createModelLog, type ModelLog } from "../model/log.js";
import { ModelRunner } from "../model/runner.js";
import { ExecutionLine } from "./execution-line.js";
import { HostProxy } from "./host-proxy.js";
import { InputGarbage } from "./input-garbage.js";
import type { PlainConfig, PlainExecutor } from "./plain/index.js";
import type { PlainJob } from "./plain/job.js";
import { ReceivedJob } from "./received-job.js";

let clientCode: typeof ClientCode | undefined;
const loadClientCode = () => createRequire(import.meta.url)("#model-client") as typeof ClientCode;

/** The inside of a model process: one model instance, driven by its host's messages. */
export class ModelSession {
  readonly link: ChannelEnd;
  readonly #pool: TensorPool | undefined;
  readonly #host: HostProxy;
  readonly #jobs = new Map<number, ReceivedJob>();
  readonly #garbage = new InputGarbage();
  readonly #log: Logger = {
    debug: (text) => this.#tell({ type: "log", id: 0, level: "debug", text }),
    info: (text) => this.#tell({ type: "log", id: 0, level: "info", text }),
    warn: (text) => this.#tell({ type: "log", id: 0, level: "warn", text }),
    error: (text) => this.#tell({ type: "log", id: 0, level: "error", text }),
  };
  /** What an earlier process of this model ran. */
  readonly #earlierSources: SourceFile[] = [];
  #source: FileSource | undefined;
  #model: ModelCode | undefined;
  #runner: ModelRunner | undefined;
  #plainConfig: PlainConfig | undefined;
  #plainExecutor: PlainExecutor | undefined;
  #decoupled = false;
  #line: ExecutionLine | undefined;
  /** Set for one turn of the event loop after a readiness check, so that its answer leaves before the model can block. */
  #checking: Promise<void> | undefined;

  constructor(outlet: Outlet, pool: TensorPool | undefined) {
    this.link = new ChannelEnd(outlet, pool, (message, loans) => this.#onMessage(message, loans));
    this.#pool = pool;
    this.#host = new HostProxy(this.link);
    this.#tell({ type: "hello", id: 0, version: CHANNEL_VERSION, nodeVersion: process.versions.node });
  }

  /** Tells the host why this process is about to exit. */
  reportCrash(thrown: unknown): void {
    const what = this.#source ? modelCodeError(this.#source, "crash", thrown).details : describeThrown(thrown);
    this.#modelLog().error("uncaught exception:", thrown);
    this.#tell({ type: "crash", id: 0, cause: `crashed on an uncaught exception: ${what}` });
  }

  /** A stray rejection is logged, and does not take the instance's other requests down. */
  reportRejection(reason: unknown): void {
    if (isInferenceError(reason) && codeOf(reason) === "CANCELLED") return;
    this.#modelLog().error("nothing handled", reason);
  }

  #onMessage(message: ChannelMessage, loans: readonly Loan[]): void {
    switch (message.type) {
      case "execute":
        return void this.#execute(message, loans);
      case "cancel":
        return this.#jobs.get(message.id)?.call.cancellation.cancel(message.error);
      case "credit":
        return this.#jobs.get(message.id)?.window.grant(message.weight);
      case "response":
      case "answer":
        return this.#host.onReply(message);
      case "end":
        return this.#host.onEnd(message.id, message.error);
      case "dropSequence":
        return this.#runner?.dropSequence(message.sequence);
      case "sources":
        return void this.#earlierSources.push(...message.files);
      case "load":
      case "initialize":
      case "isReady":
      case "ping":
      case "finalize":
        return void this.#reply(message)
          .then((reply) => this.link.send(reply))
          .catch((thrown: unknown) => this.link.send(ended(message.id, toInferenceError(thrown))));
      default:
        throw brokenFrame(`a host does not send ${message.type}`);
    }
  }

  async #execute({ id, jobs: messages }: ChannelMessage<"execute">, loans: readonly Loan[]): Promise<void> {
    const { link } = this;
    const plain = this.#plainExecutor;
    const jobs = messages.map((job) => plain?.receive(job, link) ?? new ReceivedJob(job, link, this.#decoupled));
    for (const job of jobs) this.#jobs.set(job.id, job);
    const turn = this.#line?.enter();
    if (turn) await turn;
    if (this.#checking) await this.#checking;
    if (this.#line) {
      // Whatever this execution does to the process, the one before it has been answered.
      link.flush();
      this.#pool?.markStarted(id);
    } else {
      link.flushPromptly();
    }
    await (plain ? plain.execute(jobs as PlainJob[]) : this.#runner!.execute(jobs));
    let batchSize = 0;
    for (const job of jobs) {
      this.#jobs.delete(job.id);
      batchSize += job.batchSize;
    }
    link.repay(loans);
    link.send({ type: "executed", id, batchSize });
    this.#line?.leave();
    this.#garbage.note(link.copiedBytes);
  }

  async #reply(question: ChannelMessage<keyof Replies>): Promise<ChannelMessage> {
    const { type, id } = question;
    if (type === "load") return await this.#load(question);
    if (type === "initialize") return await this.#initialize(question);
    if (type === "isReady") this.#checking ??= nextTurn().then(() => (this.#checking = undefined));
    if (type === "finalize") await this.#runner?.close();
    return { type: "answer", id, json: type === "isReady" ? String((await this.#runner?.isReady()) ?? false) : "" };
  }

  async #load(message: ChannelMessage<"load">): Promise<Replies["load"]> {
    const { id, name, version, modelDirectory, file } = message;
    // Tells model processes apart in a process list.
    process.title = `node model ${oneLine(name)}/${version}`;
    this.#host.isPlain = message.plain;
    const plain = message.plain
      ? new (await import("./plain/index.js")).PlainConfig(message, this.#earlierSources[0]?.path)
      : undefined;
    const source = plain?.source ?? {
      kind: message.backend === "onnxruntime" ? "onnxruntime" : "node",
      name,
      version,
      modelDirectory,
      file,
      config: message.config ? (JSON.parse(message.config) as ModelConfig) : undefined,
    };
    this.#plainConfig = plain;
    this.#source = source;
    this.#model = await loadModelFile(source, {
      earlier: this.#earlierSources.splice(0),
      report: (files) => files.length > 0 && this.#tell({ type: "sources", id: 0, files }),
      log: this.#modelLog(),
    });
    const { declared, takes, definition } = this.#model;
    this.link.lends = definition.borrowInputs === true;
    const config = plain ? plain.complete(declared) : configJson(declared);
    return { type: "loaded", id, takes, hasIsReady: definition.isReady !== undefined, config };
  }

  async #initialize({
    id,
    instanceName,
    first,
    config: json,
  }: ChannelMessage<"initialize">): Promise<Replies["initialize"]> {
    const source = this.#source!;
    const { config, dropped } = this.#plainConfig?.inForce(json) ?? {
      config: JSON.parse(json) as ModelConfig,
      dropped: [],
    };
    for (const setting of first ? dropped : []) {
      this.#log.warn(
        `model '${oneLine(source.name)}' declares ${setting}, which Triton did not take from it; write that setting in its config.pbtxt`,
      );
    }
    this.#decoupled = config.modelTransactionPolicy?.decoupled ?? false;
    const runner = (this.#runner = new ModelRunner(this.#model!, {
      source,
      config,
      instanceName,
      inline: false,
      service: this.#host,
      createClient: (...parts) => (clientCode ??= loadClientCode()).createModelClient(...parts),
      log: this.#log,
      metrics: this.#host,
    }));
    if (this.#plainConfig) this.#plainExecutor = new (await import("./plain/index.js")).PlainExecutor(runner, config);
    try {
      await runner.initialize();
    } catch (thrown) {
      throw modelCodeError(source, "initialize", thrown);
    }
    if (runner.concurrency === 1 && !this.#plainConfig) this.#line = new ExecutionLine();
    return { type: "initialized", id, concurrency: runner.concurrency, decoupled: this.#decoupled };
  }

  #modelLog(): ModelLog {
    return createModelLog(this.#log, this.#runner?.name ?? this.#source?.name ?? "model");
  }

  #tell(message: ChannelMessage): void {
    this.link.send(message);
    this.link.flushPromptly();
  }
}
