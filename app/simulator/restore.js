// Restores the entry for the inputs `key` and `restore-keys` into the workspace, with the requests
// that actions/cache makes. That action retries and then only warns. This one fails at the first
// error, so that a test sees every fault.
"use strict";

const { execFileSync } = require("node:child_process");
const fs = require("node:fs/promises");
const http = require("node:http");

const RANGE_SIZE = 4 * 1024 * 1024;
const RANGES_AT_ONCE = 10;
const SERVICE = "twirp/github.actions.results.api.v1.CacheService";
const agent = new http.Agent({ keepAlive: true });
const { env } = process;

function ask(method, url, headers, body) {
  const { hostname: host, port, pathname, search } = new URL(url);
  const options = { method, host, port, path: pathname + search, headers, agent };
  return new Promise((resolve, reject) => {
    const request = http.request(options, (reply) => {
      const chunks = [];
      reply.on("data", (chunk) => chunks.push(chunk));
      reply.on("error", reject);
      reply.on("end", () => {
        if (reply.statusCode < 300) resolve({ headers: reply.headers, body: Buffer.concat(chunks) });
        else reject(new Error(`${method} ${pathname} was answered with ${reply.statusCode}.`));
      });
    });
    request.on("error", reject).end(body);
  });
}

async function find() {
  const prefixes = (env["INPUT_RESTORE-KEYS"] || "").split("\n").filter(Boolean);
  const reply = await ask(
    "POST",
    `${env.ACTIONS_RESULTS_URL}${SERVICE}/GetCacheEntryDownloadURL`,
    { Authorization: `Bearer ${env.ACTIONS_RUNTIME_TOKEN}`, "Content-Type": "application/json" },
    JSON.stringify({ key: env.INPUT_KEY, restore_keys: prefixes }),
  );
  return JSON.parse(reply.body);
}

async function download(url, path) {
  const size = Number((await ask("HEAD", url)).headers["content-length"]);
  const file = await fs.open(path, "w");
  let next = 0;
  async function takeRanges() {
    while (next < size) {
      const start = next;
      const end = (next = Math.min(start + RANGE_SIZE, size));
      const { body } = await ask("GET", url, { Range: `bytes=${start}-${end - 1}` });
      if (body.length !== end - start) throw new Error(`The range at ${start} has the wrong size.`);
      await file.write(body, 0, body.length, start);
    }
  }
  await Promise.all(Array.from({ length: RANGES_AT_ONCE }, takeRanges));
  await file.close();
}

async function restore() {
  const entry = await find();
  if (!entry.ok) return console.log(`Cache not found for input keys: ${env.INPUT_KEY}`);
  const archive = `${env.RUNNER_TEMP}/cache.tar`;
  await download(entry.signed_download_url, archive);
  execFileSync("tar", ["-xf", archive, "-C", env.GITHUB_WORKSPACE], { stdio: "inherit" });
  await fs.rm(archive);
  console.log("Cache restored successfully");
  console.log(`Cache restored from key: ${entry.matched_key}`);
}

restore().catch((error) => {
  console.error(`::error::${error.message}`);
  process.exit(1);
});
