import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { InferenceError, type LoadModelRequest, type ModelIndexEntry } from "@x/protocol";
import { didYouMean, invalidArgument, messageOf, quote } from "@x/protocol/internal";
import {
  type Catalog,
  describeOtherFolder,
  misplacedModel,
  type ModelLocation,
  modelsCalled,
  scanCatalog,
} from "./catalog.js";
import { ChangeOrder } from "./change-order.js";
import { loadRound, namesLoadedWith, pollError } from "./load-round.js";
import { type LoadFailure, ModelLoader } from "./model-loader.js";
import type { ModelTable } from "./model-table.js";
import { type ModelOverride, readOverride } from "./overrides.js";
import { formatFinding } from "./problems.js";
import type { LoadEnvironment } from "./version-loader.js";
import { RepositoryWatcher } from "./watcher.js";

// How long an unload waits for an idle model's `finalize`, so that the caller usually finds it gone.
const TEARDOWN_WAIT_MS = 2000;

/** Decides what is loaded and when: at start, on request, or when files change. */
export class ModelRepository {
  readonly #table: ModelTable;
  readonly #environment: LoadEnvironment;
  readonly #loader: ModelLoader;
  readonly #order = new ChangeOrder();
  readonly #watcher = new RepositoryWatcher((id) => this.#loader.hasChangedImports(id));
  /** The models that were asked for by name, as opposed to those that an ensemble pulled in. */
  readonly #named = new Set<string>();
  readonly #changes = new Set<Promise<unknown>>();
  /** The repositories that could not be read at start, and have not been read since. */
  #unread = new Set<string>();
  #warnings = new Set<string>();
  #pollTimer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(table: ModelTable, environment: LoadEnvironment) {
    this.#table = table;
    this.#environment = environment;
    this.#loader = new ModelLoader(table, environment);
  }

  /** False while a repository has never been read. The server is then neither live nor ready, as Triton is. */
  get isComplete(): boolean {
    return this.#unread.size === 0;
  }

  /** Loads the first models, and gives the errors of those that should have loaded. */
  async start(): Promise<InferenceError[]> {
    const { settings, log } = this.#environment;
    const { mode, startupModels } = settings;
    const catalog = scanCatalog(settings, (repository, error) => {
      if (settings.exitOnError) throw error;
      log.error(error.details);
      this.#unread.add(repository);
    });
    this.#warnOfMisplacedModels(catalog);
    const errors: InferenceError[] = [];
    let roots = [...catalog.models.values()];
    if (mode === "explicit" && !startupModels.includes("*")) {
      roots = roots.filter(({ name, inline }) => inline ?? startupModels.includes(name));
      const unknown = startupModels.filter((name) => !roots.some((root) => root.name === name));
      errors.push(...unknown.map((name) => unknownModel(name, catalog)));
      for (const error of errors) log.error(error.details);
    }
    if (mode === "poll") await this.#watcher.look(catalog);
    const failures = await this.#load(roots, catalog, true);
    if (mode === "poll") this.#schedulePoll();
    return [
      ...errors,
      ...[...failures.values()].flatMap((failure) => (failure && !failure.lacksBackend ? [failure.error] : [])),
    ];
  }

  index(onlyReady: boolean): ModelIndexEntry[] {
    return onlyReady
      ? this.#table.index().filter(({ state }) => state === "READY")
      : this.#table.index(this.#scan(false));
  }

  /** Loads or reloads a model for a client. Resolves when it serves. */
  async load(request: LoadModelRequest): Promise<void> {
    const { model: name } = request;
    const { settings } = this.#environment;
    this.#checkControl(name);
    const catalog = this.#scan(true);
    const found = modelsCalled(catalog, name);
    const roots = found.length > 0 ? found : [{ id: name, name }];
    const reading = readOverride(request, settings.limits);
    const touches = reading.then(
      (override) => namesLoadedWith(roots, override, catalog, settings),
      () => new Set<string>(),
    );
    const change = async (): Promise<void> => {
      const override = await reading.catch((cause: unknown) => Promise.reject(pollError(name, cause)));
      try {
        if (found.length === 0 && !override?.folder) throw unknownModel(name, catalog);
        const outcomes = await this.#load(roots, catalog, false, override);
        const failure = roots.map(({ id }) => outcomes.get(id)).find(Boolean);
        if (failure) throw failure.error;
      } finally {
        await override?.folder?.release();
      }
    };
    await this.#track(this.#order.run("load", touches, change));
  }

  /** Unloads a model for a client, after any load that involves it. Requests in flight finish first. */
  async unload(reference: string, withDependents: boolean): Promise<void> {
    this.#checkControl(reference);
    const names = new Set([this.#table.present(reference)[0]?.name ?? reference]);
    for (const name of withDependents ? names : []) {
      for (const { id } of this.#table.present(name))
        for (const step of this.#loader.wanted.get(id)?.dependencies ?? []) names.add(step.name);
    }
    const change = () => this.#unload(this.#table.present(reference), withDependents);
    await this.#track(this.#order.run("unload", Promise.resolve(names), change));
  }

  /** Takes no more changes. Resolves when those under way are done. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#pollTimer);
    await Promise.allSettled(this.#changes);
  }

  /** A repository that was read before and cannot be read now is an error, so that its models are not unloaded. */
  #scan(isForLoading: boolean): Catalog {
    const unread = new Set<string>();
    const catalog = scanCatalog(this.#environment.settings, (repository, error) => {
      if (!this.#unread.has(repository)) throw error;
      unread.add(repository);
    });
    if (isForLoading) this.#unread = unread;
    return catalog;
  }

  #warnOfMisplacedModels({ otherFolders }: Catalog): void {
    const warnings = new Set(otherFolders.flatMap((folder) => misplacedModel(folder) ?? []).map(formatFinding));
    for (const warning of warnings) if (!this.#warnings.has(warning)) this.#environment.log.warn(warning);
    this.#warnings = warnings;
  }

  #checkControl(name: string): void {
    if (this.#isStopped) throw new InferenceError("UNAVAILABLE", "Server is stopping", { delivery: "not-run" });
    if (this.#environment.settings.mode !== "explicit") {
      throw new InferenceError(
        "UNAVAILABLE",
        "explicit model load / unload is not allowed if polling is enabled or model control is off; " +
          'start the server with --model-control-mode=explicit, or modelControlMode: "explicit"',
      );
    }
    if (name.trim() === "") throw invalidArgument("model name cannot be empty");
    if (/^\.\.?$|[/\\\0]/.test(name) && !this.#table.has(name)) {
      throw invalidArgument(`failed to load ${quote(name)}: a model name must not contain path traversal characters`);
    }
  }

  #track<T>(change: Promise<T>): Promise<T> {
    const running = change.finally(() => this.#changes.delete(running));
    this.#changes.add(running);
    return running;
  }

  async #load(
    roots: readonly ModelLocation[],
    catalog: Catalog,
    isStrict: boolean,
    override?: ModelOverride,
  ): Promise<Map<string, LoadFailure | undefined>> {
    const { settings, log } = this.#environment;
    const before = new Set(this.#table.ready());
    for (const { id } of roots) this.#named.add(id);
    const context = { catalog, table: this.#table, loader: this.#loader, settings, log, isStrict };
    const outcomes = await loadRound(roots, override, context);
    for (const [id, failure] of outcomes) this.#watcher.failed[failure ? "add" : "delete"](id);
    const after = new Set(this.#table.ready());
    const changed = [...before, ...after].filter(
      (model) => before.has(model) !== after.has(model) && outcomes.has(model.plan.id),
    );
    await this.#refreshEnsembles(new Set(changed.map(({ plan }) => plan.id)), [...outcomes.keys()]);
    return outcomes;
  }

  async #unload(models: readonly ModelLocation[], withDependents: boolean): Promise<void> {
    const steps = models.flatMap(({ id }) => this.#loader.wanted.get(id)?.dependencies ?? []);
    const teardowns = await Promise.all(
      models.map(async ({ id, name }) => {
        const isBusy = this.#table.serving(id).some((model) => model.isInUse);
        this.#named.delete(id);
        const { tornDown } = await this.#loader.unload(id, name);
        return isBusy ? [] : [tornDown];
      }),
    );
    await this.#refreshEnsembles(new Set(models.map(({ id }) => id)), []);
    const used = new Set([...this.#loader.wanted.values()].flatMap((plan) => plan.dependencies.map(({ id }) => id)));
    const orphans = steps.filter(({ id }) => this.#loader.wanted.has(id) && !this.#named.has(id) && !used.has(id));
    if (withDependents && orphans.length > 0) await this.#unload(orphans, true);
    await Promise.race([Promise.all(teardowns.flat()), sleep(TEARDOWN_WAIT_MS, undefined, { ref: false })]);
  }

  /** Reloads the ensembles whose steps have changed or now name other models, and then those that use them. */
  async #refreshEnsembles(changed: ReadonlySet<string>, done: readonly string[]): Promise<void> {
    for (const plan of this.#loader.wanted.values()) {
      const { id, dependencies } = plan;
      if (dependencies.length === 0 || done.includes(id)) continue;
      const isRelinked = !isDeepStrictEqual(dependencies, this.#loader.relink(plan).dependencies);
      if (!isRelinked && !dependencies.some((step) => changed.has(step.id))) continue;
      await this.#loader.refresh(id);
      await this.#refreshEnsembles(new Set([id]), [...done, id]);
    }
  }

  #schedulePoll(): void {
    const { settings, log } = this.#environment;
    if (this.#isStopped || settings.pollIntervalMs === 0) return;
    const poll = (): void =>
      void this.#track(this.#poll())
        .catch((error: unknown) => log.error(`Could not poll the model repository: ${messageOf(error)}`))
        .then(() => this.#schedulePoll());
    this.#pollTimer = setTimeout(poll, settings.pollIntervalMs).unref();
  }

  async #poll(): Promise<void> {
    const catalog = this.#scan(true);
    this.#warnOfMisplacedModels(catalog);
    const { changed, removed } = await this.#watcher.look(catalog);
    if (removed.length > 0) await this.#unload(removed, false);
    if (changed.length > 0) await this.#load(changed, catalog, true);
  }
}

function unknownModel(name: string, { models, otherFolders }: Catalog): InferenceError {
  const folder = otherFolders.find((path) => basename(path) === name);
  const names = [...models.values()].map((model) => model.name);
  return pollError(name, folder ? describeOtherFolder(folder) : `there is no such model${didYouMean(name, names)}`);
}
