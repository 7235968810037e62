import { basename } from "node:path";
import { InferenceError, type LimitOptions, type ModelConfig } from "@x/protocol";
import { messageOf, resolveLimits } from "@x/protocol/internal";
import { type ModelHost, openModel } from "@x/runtime/internal";
import { misplacedModel, scanCatalog } from "./catalog.js";
import { checkForCycle, type LinkedPlan, linkPlan, missingDependency } from "./dependencies.js";
import { statOf } from "./files.js";
import { planModel, type VersionPlan } from "./model-plan.js";
import { prepareConfig, type PreparedConfig } from "./prepare-config.js";
import { type Finding, findingsOf, ModelMistakes, placeProblem } from "./problems.js";
import { DEFAULT_MAX_BATCH_SIZE, type ReadSettings } from "./settings.js";
import { Semaphore } from "./semaphore.js";

/** A mistake in a model repository. */
export interface RepositoryProblem {
  readonly model: string;
  /** An error keeps the model from loading. A warning does not stop the server from starting. */
  readonly severity: "error" | "warning";
  /** The file or folder that it is in. */
  readonly file: string;
  readonly line: number | undefined;
  readonly message: string;
}

/** One version of a model, with the config that a server would report for it. */
export interface RepositoryModel {
  readonly name: string;
  readonly version: string;
  /** For a backend that this server lacks, no more than the config file says. */
  readonly config: ModelConfig;
}

/** What `inspectRepository` finds. A model with an error appears in `problems` and not in `models`. */
export interface RepositoryReport {
  /** By name, and lowest version first. */
  readonly models: RepositoryModel[];
  readonly problems: RepositoryProblem[];
}

/** Options of `inspectRepository` and `checkRepository`. */
export interface InspectOptions {
  /** Prefers `configs/<name>.pbtxt` to `config.pbtxt`. */
  readonly modelConfigName?: string | undefined;
  readonly limits?: LimitOptions | undefined;
  /**
   * Skips reading a model's weights if its config lists every tensor, so that the weights need not be present. A
   * TypeScript model is still imported.
   */
  readonly trustConfigs?: boolean | undefined;
}

/**
 * The implementation of `inspectRepository`, in a separate module so that importing the package does not load it. With
 * `only`, it reads just that model.
 */
export function inspect(
  path: string | readonly string[],
  options: InspectOptions,
  only?: string,
): Promise<RepositoryReport> {
  const settings: ReadSettings = {
    limits: resolveLimits(options.limits),
    configName: options.modelConfigName,
    autoComplete: true,
    defaultMaxBatchSize: DEFAULT_MAX_BATCH_SIZE,
    tracksChanges: false,
    trustsConfigs: options.trustConfigs,
  };
  return new Inspection(settings).run([path].flat(), only);
}

type Versions = ReadonlyMap<string, PreparedConfig>;

class Inspection {
  readonly #settings: ReadSettings;
  readonly #imports = new Semaphore(4);
  readonly #plans = new Map<string, LinkedPlan>();
  readonly #versions = new Map<string, Promise<Versions>>();
  readonly #problems = new Map<string, RepositoryProblem>();

  constructor(settings: ReadSettings) {
    this.#settings = settings;
  }

  async run(paths: readonly string[], only: string | undefined): Promise<RepositoryReport> {
    const { models: catalog, otherFolders } = scanCatalog({ paths, inline: {}, namespacing: false });
    for (const directory of otherFolders) {
      const finding = misplacedModel(directory);
      if (finding) this.#report({ name: basename(directory), directory }, "warning", [finding]);
    }
    const plans = new Map<string, LinkedPlan>();
    for (const location of catalog.values()) {
      await this.#reporting(location, async () =>
        plans.set(
          location.id,
          linkPlan(await planModel(location, this.#settings), (name) => [name]),
        ),
      );
    }
    for (const plan of plans.values()) {
      await this.#reporting(plan, async () => {
        checkForCycle(plan, (id) => plans.get(id));
        this.#plans.set(plan.id, plan);
      });
    }
    const models = await Promise.all(
      (only === undefined ? [...catalog.keys()] : [only])
        .sort()
        .map(async (name) =>
          [...(await this.#versionsOf(name))].map(([version, { config }]) => ({ name, version, config })),
        ),
    );
    const problems = [...this.#problems.values()].sort(
      (a, b) => a.file.localeCompare(b.file) || (a.line ?? 0) - (b.line ?? 0),
    );
    return { models: models.flat(), problems };
  }

  #versionsOf(id: string): Promise<Versions> {
    if (!this.#versions.has(id)) this.#versions.set(id, this.#prepareAll(this.#plans.get(id)));
    return this.#versions.get(id)!;
  }

  async #prepareAll(plan: LinkedPlan | undefined): Promise<Versions> {
    const versions = new Map<string, PreparedConfig>();
    if (!plan) return versions;
    this.#report(plan, "warning", plan.warnings);
    if (plan.missingBackend)
      this.#report(plan, "warning", [
        placeProblem({ path: ["backend"], message: plan.missingBackend }, plan.configFile),
      ]);
    for (const version of plan.versions) {
      await this.#reporting(plan, async () => versions.set(version.version, await this.#prepare(plan, version)));
    }
    return versions;
  }

  async #prepare(plan: LinkedPlan, versionPlan: VersionPlan): Promise<PreparedConfig> {
    const steps: (PreparedConfig | undefined)[] = [];
    for (const [index, { id, version }] of plan.dependencies.entries()) {
      const versions = await this.#versionsOf(id);
      const step = version === "" ? [...versions.values()].at(-1) : versions.get(version);
      if (!step) throw missingDependency(plan, index, "which is not in the repository or cannot load");
      // Another backend may fill in what its config file leaves out.
      steps.push(step.config.output.length > 0 ? step : undefined);
    }
    const declared = await this.#imports.run(() => this.#readDeclarations(versionPlan));
    const prepared = prepareConfig(plan, versionPlan, { declared, steps }, this.#settings);
    if (!plan.missingBackend) this.#report(plan, "warning", prepared.warnings);
    return prepared;
  }

  async #readDeclarations({ source }: VersionPlan) {
    if (!source || source.kind === "inline") return undefined;
    try {
      const opened = await openModel(source, offlineHost(this.#settings));
      await opened.close();
      return opened.declared;
    } catch (error) {
      const text = messageOf(error);
      const [, file = source.file, line, message = text] = /^(.+?\.\w+)(?::(\d+))?(?::\d+)?: (.*)$/s.exec(text) ?? [];
      const isPlaced = statOf(file) !== undefined;
      throw new ModelMistakes(
        isPlaced ? { file, line: line ? Number(line) : undefined, message } : { file: source.file, message: text },
      );
    }
  }

  async #reporting(
    model: { name: string; directory?: string | undefined },
    step: () => Promise<unknown>,
  ): Promise<void> {
    await step().catch((error: unknown) => this.#report(model, "error", findingsOf(error)));
  }

  /** Several versions share a config, so a finding is kept once. */
  #report(
    { name, directory = name }: { name: string; directory?: string | undefined },
    severity: RepositoryProblem["severity"],
    findings: readonly Finding[],
  ): void {
    for (const { file = directory, line, message } of findings) {
      this.#problems.set(JSON.stringify([file, line, message]), { model: name, severity, file, line, message });
    }
  }
}

function offlineHost({ limits }: ReadSettings): ModelHost {
  const refuse = (): never => {
    throw new InferenceError("UNAVAILABLE", "no server is running while a repository is checked");
  };
  const ignore = (): void => undefined;
  return {
    service: { inferStream: refuse, unary: async () => refuse() },
    log: { debug: ignore, info: ignore, warn: ignore, error: ignore },
    limits,
    updateMetric: ignore,
  };
}
