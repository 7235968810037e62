import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { deferred } from "@x/protocol/internal";
import { listen } from "../../../ports.js";
import { scratch } from "../scratch.js";

const PAGE = `<!doctype html><meta charset="utf-8"><script type="module">
  import("./main.js")
    .then(({ main }) => main())
    .catch((error) => ({ failure: String(error.stack) }))
    .then((report) => fetch("/report", { method: "POST", body: JSON.stringify(report) }));
</script>`;

/** A web server for one page at a time. `open` runs a module's `main` in headless Chromium, and gives its result. */
export async function pageServer() {
  let current = { script: "", report: deferred<string>() };
  const server = createServer((request, response) => {
    if (request.url === "/report") current.report.resolve(text(request).finally(() => response.end()));
    else if (request.url === "/") response.setHeader("content-type", "text/html").end(PAGE);
    else response.setHeader("content-type", "text/javascript").end(current.script);
  });
  const origin = `http://${await listen(server)}`;

  async function open(script: string, from = origin): Promise<unknown> {
    const { report } = (current = { script, report: deferred<string>() });
    const flags = [
      "--headless",
      "--no-sandbox",
      "--disable-gpu",
      "--disable-background-networking",
      "--no-proxy-server",
    ];
    const loopbackOnly = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";
    const browser = spawn("chromium", [...flags, loopbackOnly, `--user-data-dir=${scratch().path}`, from], {
      stdio: "ignore",
      detached: true,
    });
    const exited = once(browser, "exit");
    try {
      const quit = exited.then(() => Promise.reject(new Error("Chromium ended before the page had reported")));
      return JSON.parse(await Promise.race([report.promise, quit]));
    } finally {
      // The whole group, since its helpers would go on writing to the profile.
      if (browser.pid && browser.exitCode === null) process.kill(-browser.pid, "SIGKILL");
      await exited;
    }
  }
  return { origin, open, close: () => server.close().closeAllConnections() };
}

/** Runs a module's `main` within some requests at once to workerd, with no compatibility flag, and gives the results. */
export async function runInWorkerd(tools: string, script: string, requests = 1): Promise<unknown[]> {
  const { Miniflare } = createRequire(join(tools, "package.json"))("miniflare");
  const worker = `
    import { main } from "./main.js";
    export default { fetch: async () => Response.json(await main().catch((error) => ({ failure: String(error.stack) }))) };`;
  const miniflare = new Miniflare({
    modules: [
      { type: "ESModule", path: "worker.js", contents: worker },
      { type: "ESModule", path: "main.js", contents: script },
    ],
    compatibilityDate: "2025-01-01",
    host: "127.0.0.1",
    // Otherwise it downloads a sample of Cloudflare's request properties.
    cf: false,
  });
  try {
    const ask = async (): Promise<unknown> => await (await miniflare.dispatchFetch("http://worker/")).json();
    return await Promise.all(Array.from({ length: requests }, ask));
  } finally {
    await miniflare.dispose();
  }
}
