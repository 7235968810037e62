import { spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { HttpClient } from "@x/http";
import { expect, onTestFinished, test } from "vitest";
import { freePorts } from "../../../tools/ports.js";
import { run } from "../../../tools/run.js";
import { examplePath } from "./run-example.js";

test("the README's model, server and call run as pasted", async () => {
  const readme = readFileSync(examplePath("../../README.md"), "utf8");
  const [, model = "", serve = "", call = ""] = [...readme.matchAll(/^```\w+\n(.*?)^```$/gms)].map(([, code]) => code!);
  const cwd = mkdtempSync(join(tmpdir(), "xinfer-readme-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  symlinkSync(examplePath("../../node_modules"), join(cwd, "node_modules"));
  const file = join(cwd, /as `(models\/.*?)`/.exec(readme)![1]!);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, model);

  // Only the ports differ from the page, so that the test can run beside a server.
  const [port] = await freePorts(1);
  const [, command = "", ...args] = serve.trim().split(" ");
  const ports = [`--http-port=${port}`, "--grpc-port=0", "--metrics-port=0"];
  const server = spawn(join(cwd, "node_modules/.bin", command), [...args, ...ports], { cwd, stdio: "ignore" });
  onTestFinished(() => void server.kill());
  await using client = new HttpClient(`localhost:${port}`);
  await client.waitUntilReady();
  writeFileSync(join(cwd, "call.ts"), call.replace(":8000", `:${port}`));
  expect((await run(join(cwd, "node_modules/.bin/jiti"), ["call.ts"], { cwd })).trim()).toBe(
    /\/\/ (.*)\n$/.exec(call)![1],
  );
});
