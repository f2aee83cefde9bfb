// The programs that the browser test runs: tidelog, and Chromium with a page that reports all that goes wrong.
'use strict';

const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const { createInterface } = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { chromium } = require('playwright-core');

const { TIDELOG: binary, CHROMIUM: executablePath } = process.env;
/** Only a failing test waits this long. */
const PATIENCE_MS = 120000;

/** A tidelog that serves HTTP on a free port. */
class Server {
  /** @param {string[]} words @returns {Promise<Server>} */
  static async start(...words) {
    const server = new Server();
    server.child = spawn(binary, [...words, '--http', '127.0.0.1:0'], { stdio: ['ignore', 'pipe', 'inherit'] });
    server.exit = once(server.child, 'exit');
    const [line] = await Promise.race([once(createInterface(server.child.stdout), 'line'), server.exit]);
    const ready = /is ready: (?:kafka (\S+), )?http (\S+)/.exec(line);
    if (!ready) throw new Error(`tidelog ${words[0]} did not start: ${line}`);
    return Object.assign(server, { kafka: ready[1], url: `http://${ready[2]}/` });
  }

  /** @param {string[]} words @param {string} [input] @returns {string} */
  run(words, input = '') {
    return execFileSync(binary, [...words, '-b', this.kafka], { input, encoding: 'utf8', stdio: 'pipe' });
  }

  /** @param {string} group @returns {number[]} its commit in each partition */
  commits(group) {
    return JSON.parse(this.run(['lag', group, '--json'])).groups[0].partitions.map((it) => it.committed);
  }

  /** @param {string} group @returns {object[]} the replays in its history */
  replays(group) {
    return JSON.parse(this.run(['history', group, '--json'])).events.filter((it) => it.kind === 'replay');
  }

  /** @returns {Promise<number>} its exit code */
  async stop() {
    this.child.kill('SIGINT');
    return (await this.exit)[0];
  }
}

/** @template T @param {string} what @param {() => T | Promise<T>} look @returns {Promise<T>} */
async function eventually(what, look) {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline) {
    const found = await look();
    if (found) return found;
    await sleep(200);
  }
  throw new Error(`gave up waiting until ${what}`);
}

function launch() {
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/**
 * @param {import('playwright-core').Browser} browser
 * @param {string[]} troubles takes scripts' errors, breaches of the policy, dialogs, and requests to elsewhere
 * @param {import('playwright-core').BrowserContextOptions} [options]
 */
async function openPage(browser, troubles, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  page.on('pageerror', (error) => troubles.push(String(error)));
  page.on('console', (message) => /Content Security Policy/i.test(message.text()) && troubles.push(message.text()));
  page.on('dialog', (dialog) => troubles.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on('request', (request) => new URL(request.url()).hostname !== '127.0.0.1' && troubles.push(request.url()));
  return page;
}

module.exports = { Server, eventually, launch, openPage };
