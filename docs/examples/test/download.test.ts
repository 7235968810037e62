import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { download } from "../download.js";

test("a download shows progress, and leaves a file only when it is whole and right", async () => {
  const hub = createServer((request, response) => {
    if (request.url === "/absent") response.writeHead(404).end();
    else if (request.url === "/cut")
      response.writeHead(200, { "content-length": 7 }).write("wei", () => response.destroy());
    else response.end(request.url === "/right" ? "weights" : "changed");
  });
  await once(hub.listen(0, "127.0.0.1"), "listening");
  const folder = await mkdtemp(join(tmpdir(), "xinfer-download-"));
  const progress = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(async () => {
    progress.mockRestore();
    hub.close();
    await rm(folder, { recursive: true });
  });
  const sha256 = createHash("sha256").update("weights").digest("hex");
  const get = (path: string) =>
    download(`http://127.0.0.1:${(hub.address() as AddressInfo).port}/${path}`, join(folder, "file"), sha256, path);

  await expect(get("absent")).rejects.toThrow("HTTP 404");
  await expect(get("changed")).rejects.toThrow("SHA-256");
  await expect(get("cut")).rejects.toThrow(/terminated|fetch failed/);
  expect(await readdir(folder)).toEqual([]);
  await get("right");
  expect(await readFile(join(folder, "file"), "utf8")).toBe("weights");
  expect(progress).toHaveBeenLastCalledWith(expect.stringMatching(/^Downloading right: .*100%/));
});
