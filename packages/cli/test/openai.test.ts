import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { selfSigned } from "../../../tools/certificates.js";
import { endless, serveLlm, templateFolder } from "./llm-support.js";
import { eventually, spawnServer } from "./serve-support.js";
import { expectRefusal, launch } from "./support.js";

const request = { model: "llm", messages: [{ role: "user" as const, content: "Hi" }] };

async function clientOf(output: { stdout: string; stderr: string }, apiKey = "none"): Promise<OpenAI> {
  await eventually(() => expect(output.stdout + output.stderr).toMatch(/\/v1\n/));
  return new OpenAI({ baseURL: /http\S+\/v1$/m.exec(output.stdout)![0], apiKey, maxRetries: 0 });
}

async function startGateway(args: string[], env: Record<string, string> = {}) {
  const running = launch(["openai", "--port", "0", ...args], { env });
  return { ...running, openai: await clientOf(running.output, env["XINFER_API_KEY"]) };
}

/** A repository whose model `llm` is a stand-in. */
function standInRepository(): { repository: string; template: string } {
  const { folder, template } = templateFolder();
  const testing = fileURLToPath(new URL("../../llm/dist/testing/index.js", import.meta.url));
  mkdirSync(join(folder, "models/llm/1"), { recursive: true });
  writeFileSync(
    join(folder, "models/llm/1/model.mjs"),
    `import { languageStandIn } from ${JSON.stringify(testing)};
     export default languageStandIn("vllm", { replies: ["One two three"], tokenDelayMs: 100 });`,
  );
  return { repository: join(folder, "models"), template };
}

test.each(["http", "grpc"] as const)(
  "fronts a server over %s, on loopback, and passes a caller's leaving on",
  async (protocol) => {
    const { server, folder, requests } = await serveLlm({
      replies: ["It is Madrid.", endless(), endless()],
      tokenDelayMs: 20,
    });
    const { openai } = await startGateway([
      "-i",
      protocol,
      "-u",
      server[`${protocol}Address`],
      "--tokenizer",
      `llm=${folder}`,
    ]);
    expect(openai.baseURL).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/v1$/);
    expect(await openai.chat.completions.stream(request).finalContent()).toBe("It is Madrid.");
    for await (const _ of await openai.chat.completions.create({ ...request, stream: true })) break;
    const controller = new AbortController();
    const whole = openai.chat.completions.create(request, { signal: controller.signal });
    await eventually(() => expect(requests).toHaveLength(3));
    controller.abort();
    await expect(whole).rejects.toThrow("aborted");
    expect(await Promise.all(requests.map(({ ended }) => ended))).toEqual(["stop", "cancelled", "cancelled"]);
  },
);

test("asks for the key of XINFER_API_KEY, limits bodies, and tells a probe when the server has gone", async () => {
  const { server, url, template } = await serveLlm({ replies: ["Hi"] });
  const flags = [...url, "--chat-template", template, "--max-body-bytes", "1000"];
  const { openai, output } = await startGateway(flags, { XINFER_API_KEY: "secret" });
  await expect(openai.withOptions({ apiKey: "guess" }).models.list()).rejects.toMatchObject({ status: 401 });
  await expect(openai.completions.create({ model: "llm", prompt: "x".repeat(3e6) })).rejects.toMatchObject({
    status: 413,
  });
  expect((await openai.models.list()).data).toMatchObject([{ id: "llm" }]);
  const probe = async () => (await fetch(new URL("/health/ready", openai.baseURL))).status;
  expect(await probe()).toBe(200);
  await server.close();
  expect(await probe()).toBe(503);
  await expect(openai.chat.completions.create(request)).rejects.toMatchObject({ status: 503 });
  await eventually(() => expect(output.stderr).toContain("error: POST /v1/chat/completions: UNAVAILABLE"));
});

test("a signal lets an answer finish, and cuts one that outlasts the timeout", async () => {
  const { url, template } = await serveLlm({ replies: ["One two three", endless()], tokenDelayMs: 100 });
  const endings = [];
  for (const seconds of ["30", "0"]) {
    const { openai, child, done } = await startGateway([
      ...url,
      "--chat-template",
      template,
      "--exit-timeout-secs",
      seconds,
    ]);
    const stream = openai.chat.completions.stream(request).once("content", () => child.kill("SIGTERM"));
    endings.push([await stream.finalContent().catch(() => "cut"), (await done).code]);
  }
  expect(endings).toEqual([
    ["One two three", 0],
    ["cut", 1],
  ]);
});

test("refuses at the start what would fail every request", async () => {
  const { url, template } = await serveLlm({ replies: ["Hi"] });
  const taken = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void taken.close());
  await once(taken, "listening");
  const start = ["openai", ...url, "--port", "0", "--chat-template", template];
  await expectRefusal([...start, "--port", String((taken.address() as AddressInfo).port)], "the port is in use");
  await expectRefusal([...start, "--tokenizer", "/no/such/folder"], "cannot load the tokenizer");
  await expectRefusal([...start, "--dialect", "vlm"], "vllm");
  await expectRefusal(start, "an API key must be", { env: { XINFER_API_KEY: "" } });
});

test("xinfer serve offers the API beside its own, and finishes its answers before it ends", async () => {
  const { repository, template } = standInRepository();
  const flags = ["--openai-port", "0", "--openai-api-key", "secret", "--chat-template", template];
  const { child, output, exit } = spawnServer([repository, ...flags]);
  onTestFinished(() => void child.kill("SIGKILL"));
  const openai = await clientOf(output, "secret");
  await expect(openai.withOptions({ apiKey: "guess" }).models.list()).rejects.toMatchObject({ status: 401 });
  const stream = openai.chat.completions.stream(request).once("content", () => child.kill("SIGTERM"));
  expect(await stream.finalContent()).toBe("One two three");
  expect(await exit).toBe(0);
});

test("xinfer serve does not let the API open what its other flags have closed", async () => {
  const { repository, template } = standInRepository();
  const flags = [repository, "--openai-port", "0", "--chat-template", template];
  await expectRefusal(["serve", ...flags, "--http-restricted-api", "inference:key=secret"], "add --openai-api-key");
  await expectRefusal(["serve", repository, "--openai-api-key", "secret"], "need --openai-port");

  const identity = selfSigned();
  const [cert, key] = [join(repository, "../cert.pem"), join(repository, "../key.pem")];
  writeFileSync(cert, identity.cert);
  writeFileSync(key, identity.key);
  const tls = ["--http-use-ssl-mutual", "--http-server-cert", cert, "--http-server-key", key, "--http-root-cert", cert];
  const { child, output } = spawnServer([...flags, ...tls]);
  onTestFinished(() => void child.kill("SIGKILL"));
  const { baseURL } = await clientOf(output);
  const list = (credentials: object) =>
    once(get(`${baseURL}/models`, { ca: identity.cert, agent: false, ...credentials }), "response");
  await expect(list({})).rejects.toThrow(/certificate required|hang up|ECONNRESET/);
  expect(await list(identity)).toMatchObject([{ statusCode: 200 }]);
});
