import { defineConfig, type Plugin } from "vitest/config";

/** Resolves imports of our packages to their source, so that a test never passes on the strength of an old build. */
const fromSource: Plugin = {
  name: "xinfer-from-source",
  enforce: "pre",
  async resolveId(id, importer, options) {
    if (!/^(@x\/|#)/.test(id)) return null;
    const built = await this.resolve(id, importer, { ...options, skipSelf: true });
    return built?.id.replace(/(\/packages\/[^/]+)\/dist\/(.+)\.js$/, "$1/src/$2.ts");
  },
};

export default defineConfig({
  plugins: [fromSource],
  test: {
    include: ["{packages,tools,docs}/**/*.test.ts"],
    // The interop and release suites need Python or a registry, and have configs of their own. They test the build.
    exclude: ["**/node_modules/**", "**/dist/**", "tools/interop/**", "tools/release/**", "**/*.gpu.test.ts"],
    // Built packages load as Node loads them for users, not through Vite's transform.
    server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
    // Most tests wait for sockets and child processes, so no core need be kept free.
    maxWorkers: "100%",
    execArgv: ["--expose-gc"],
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
