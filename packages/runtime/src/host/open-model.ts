import type { ModelConfig } from "@x/protocol";
import { modelCodeError } from "../backends/load-errors.js";
import type { Declared } from "../config/graph-facts.js";
import type { ModelHost, OpenedModel } from "../contracts/host.js";
import type { ModelInstance } from "../contracts/instance.js";
import type { FileSource, ModelSource } from "../contracts/source.js";
import { createModelClient } from "../model/client.js";
import { completeDeclarations, readDefinition } from "../model/declarations.js";
import { ModelRunner } from "../model/runner.js";
import { HostAccess } from "./host-access.js";
import { ModelProcess } from "./model-process.js";
import { ProcessInstance } from "./process-instance.js";
import type { SpareProcess } from "./spare-process.js";

/** Reads one version of a model. Rejects with the file and line of a fault in it. */
export function openModel(source: ModelSource, host: ModelHost, spare?: SpareProcess): Promise<OpenedModel> {
  return source.kind === "inline" ? openInline(source, host) : openFile(source, host, spare);
}

/** Each instance runs in a model process. The process that reads the file becomes the first of them. */
async function openFile(source: FileSource, host: ModelHost, spare: SpareProcess | undefined): Promise<OpenedModel> {
  let first: ModelProcess | undefined = new ModelProcess(source, host, spare?.take());
  const { takes, hasIsReady, config: declared } = await first.load();
  const { sources } = first;

  async function createInstance(config: ModelConfig, instanceName: string): Promise<ModelInstance> {
    const reused = first?.alive ? first : undefined;
    first = undefined;
    const process = reused ?? new ModelProcess(source, host);
    process.name = instanceName;
    if (!reused) await process.load(sources);
    const { concurrency } = await process.initialize(config);
    return new ProcessInstance({ source, host, config, instanceName, takes, hasIsReady, concurrency }, process);
  }

  async function close(): Promise<void> {
    const unused = first;
    first = undefined;
    await unused?.stop();
  }

  return { declared: JSON.parse(declared) as Declared, createInstance, close };
}

/** Each instance runs in the server's own process. */
async function openInline(source: ModelSource & { kind: "inline" }, host: ModelHost): Promise<OpenedModel> {
  const model = await completeDeclarations(readDefinition(source.definition), source);
  const access = new HostAccess(host, source.name, process.pid);

  async function createInstance(config: ModelConfig, instanceName: string): Promise<ModelInstance> {
    const runner = new ModelRunner(model, {
      source,
      config,
      instanceName,
      inline: true,
      service: access,
      createClient: createModelClient,
      log: host.log,
      metrics: access,
      onComputed: (job) => access.recordCompute(job),
    });
    try {
      await runner.initialize();
    } catch (thrown) {
      throw modelCodeError(source, "initialize", thrown);
    }
    return runner;
  }

  return { declared: model.declared, createInstance, close: () => Promise.resolve() };
}
