import { expect, test } from "vitest";
import { ReceiveWindow, SendWindow } from "../src/channel/credit.js";

const KIB = 1024;

test("many requests with no reader together run a bounded way ahead, and give their part back when they end", () => {
  const total = { weight: 0 };
  const windows = Array.from({ length: 100 }, () => new SendWindow(total));
  let sent = 0;
  for (const window of windows) while (!window.full) void (sent++, window.spend(256 * KIB));
  expect(sent).toBe(64 + 96);
  for (const window of windows) window.open();
  expect(total.weight).toBe(0);
});

test("a request whose reader keeps up is never stuck behind others, whatever the sizes of its responses", () => {
  const total = { weight: 0 };
  void new SendWindow(total).spend(64 * KIB * KIB);
  const [sender, reader] = [new SendWindow(total), new ReceiveWindow()];
  const unread: number[] = [];
  let waits = 0;
  for (let seed = 1, count = 0; count < 5000; count++) {
    const byteSize = [0, 10, 10, 1023, KIB, 20 * KIB, 5000 * KIB][(seed = (seed * 48_271) % 2_147_483_647) % 7]!;
    unread.push(byteSize);
    if (!sender.spend(byteSize)) continue;
    waits++;
    for (const size of unread.splice(0)) sender.grant(reader.consume(size));
    expect(sender.full).toBe(false);
  }
  expect(waits).toBeGreaterThan(1000);
});
