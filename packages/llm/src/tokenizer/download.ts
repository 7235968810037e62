import { disk } from "#disk";
import type { CallOptions } from "@x/client";
import { checkName, checkOptionNames, onAbort, wrongValue } from "@x/client/internal";
import { InferenceError, isInferenceError } from "@x/protocol";
import { isRecord, LONGEST_TIMER_MS, messageOf, quote } from "@x/protocol/internal";
import { decodeText } from "@x/protocol/internal/text";
import type { HubRepository } from "./types.js";

/** What bounds a download. */
export type DownloadLimits = Pick<CallOptions, "signal" | "timeoutMs">;

/** An id on the Hub: `owner/name`, or a bare name for the oldest models. */
export const HUB_ID = /^\w[\w.-]*(?:\/\w[\w.-]*)?$/;

const REPOSITORY_NAMES = new Set(["id", "revision", "token", "endpoint"]);
const DEFAULT_TIMEOUT_MS = 300_000;

/** Those of the named files that a Hub repository has. They are downloaded once, and then read from the cache. */
export async function readHub(
  repository: HubRepository,
  names: readonly string[],
  limits: DownloadLimits,
): Promise<Record<string, string>> {
  checkOptionNames(repository, REPOSITORY_NAMES, "tokenizer");
  const { id, revision = "main", token = disk.variable("HF_TOKEN") } = repository;
  if (typeof id !== "string" || !HUB_ID.test(id)) throw wrongValue("tokenizer.id", 'a Hub id, as in "owner/name"', id);
  const endpoint = (repository.endpoint ?? disk.variable("HF_ENDPOINT") ?? "https://huggingface.co").replace(/\/$/, "");
  const folder = `${endpoint}/${id}/resolve/${encodeURIComponent(checkName(revision, "tokenizer.revision"))}/`;
  const key = [folder, ...names].join(" ");
  const cached = parseCache(await disk.readCache(key));
  if (cached) return cached;
  if (/^(1|true|yes|on)$/i.test(disk.variable("HF_HUB_OFFLINE") ?? "")) {
    throw new InferenceError("FAILED_PRECONDITION", "it is not in the cache, and HF_HUB_OFFLINE forbids a download");
  }
  const files = await download(new URL(folder), names, limits, token?.trim());
  if (Object.keys(files).length > 0) await disk.writeCache(key, JSON.stringify(files));
  return files;
}

/** Those of the named files that a folder on the web has. */
export async function download(
  folder: URL,
  names: readonly string[],
  { signal, timeoutMs = DEFAULT_TIMEOUT_MS }: DownloadLimits,
  token?: string,
): Promise<Record<string, string>> {
  const controller = new AbortController();
  const stopListening = signal && onAbort(signal, (reason) => controller.abort(reason));
  const onTimeout = () => controller.abort(new InferenceError("DEADLINE_EXCEEDED", "the download timed out"));
  const timer = setTimeout(onTimeout, Math.min(timeoutMs, LONGEST_TIMER_MS));
  const files: Record<string, string> = {};
  const fetchFile = async (name: string): Promise<void> => {
    const url = new URL(folder);
    url.pathname = `${url.pathname.replace(/\/(tokenizer\.json)?$/, "")}/${name}`;
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const response = await fetch(url, { headers, signal: controller.signal });
    // Sites that serve one page for every path do so for a missing file too.
    if (response.ok && !response.headers.get("content-type")?.startsWith("text/html")) {
      files[name] = decodeText(new Uint8Array(await response.arrayBuffer()), name);
      return;
    }
    await response.body?.cancel();
    if (!response.ok && response.status !== 404) throw refusal(response.status, url.host, name);
  };
  try {
    await Promise.all(names.map(fetchFile));
    return files;
  } catch (thrown) {
    const cause: unknown = controller.signal.aborted ? controller.signal.reason : thrown;
    if (isInferenceError(cause)) throw cause;
    const reason = messageOf((cause as Error).cause ?? cause).replaceAll(token || "\0", "(the token)");
    throw new InferenceError("UNAVAILABLE", `${folder.host} cannot be reached (${reason})`);
  } finally {
    clearTimeout(timer);
    stopListening?.();
    controller.abort();
  }
}

function refusal(status: number, host: string, name: string): InferenceError {
  const details = `${host} answered HTTP ${status} for ${quote(name)}`;
  if (status !== 401 && status !== 403) return new InferenceError("UNAVAILABLE", details);
  return new InferenceError(
    "PERMISSION_DENIED",
    `${details}, so the name is wrong, or the repository is gated or private and needs HF_TOKEN`,
  );
}

function parseCache(text: string | undefined): Record<string, string> | undefined {
  try {
    const files: unknown = JSON.parse(text ?? "null");
    return isRecord(files) ? (files as Record<string, string>) : undefined;
  } catch {
    return undefined;
  }
}
