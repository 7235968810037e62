import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { DialectName } from "@x/llm";
import { languageStandIn, type LanguageStandInOptions, STAND_IN_TEMPLATE } from "@x/llm/testing";
import { serve } from "@x/stub";
import { onTestFinished } from "vitest";
import { identity } from "./support.js";

/** A folder that is removed after the test, with a chat template in it. */
export function templateFolder(): { folder: string; template: string } {
  const folder = mkdtempSync(join(tmpdir(), "xinfer-llm-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const template = join(folder, "chat_template.jinja");
  writeFileSync(template, STAND_IN_TEMPLATE);
  return { folder, template };
}

/** A server with the language model `llm` and the plain model `echo`, and the flags that reach it. */
export async function serveLlm(options: LanguageStandInOptions, dialect: DialectName = "vllm") {
  const llm = languageStandIn(dialect, options);
  const server = await serve({ models: { llm, echo: identity("FP32", [1]) } });
  onTestFinished(() => server.close());
  return { server, requests: llm.requests, url: ["-u", server.httpAddress], ...templateFolder() };
}

/** An answer that goes on until it is cancelled or cut. */
export function* endless(): Generator<string> {
  for (;;) yield " more";
}
