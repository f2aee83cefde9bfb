// The console in headless Chromium, against `tidelog demo`. `cargo xtask console` runs it.
'use strict';

const assert = require('node:assert/strict');
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const path = require('node:path');
const { after, afterEach, before, test } = require('node:test');
const { Server, eventually, launch, openPage } = require('./stage');

const HOSTILE = `<img src=x onerror=alert(1)>"'/../?&#</title><script>alert(2)</script>`;

const home = mkdtempSync(path.join(tmpdir(), 'tidelog-console-'));
const troubles = [];
const servers = [];
let demo, monitor, empty, browser, page;

before(async () => {
  const start = async (...words) => servers[servers.push(await Server.start(...words)) - 1];
  demo = await start('demo', '--listen', '127.0.0.1:0');
  monitor = await start('monitor', '-b', demo.kafka, '--window', '12s', '--data-dir', path.join(home, 'monitor'));
  empty = await start('serve', '--listen', '127.0.0.1:0', '--data-dir', path.join(home, 'empty'));
  browser = await launch();
  page = await openPage(browser, troubles);
});

afterEach(() => assert.deepEqual(troubles.splice(0), []));

after(async () => {
  await browser?.close();
  const codes = await Promise.all(servers.map((server) => server.stop()));
  rmSync(home, { recursive: true });
  assert.deepEqual(codes, [0, 0, 0]);
});

const link = (name, within = page) => within.getByRole('link', { name, exact: true });
const button = (name) => page.getByRole('button', { name, exact: true });
const card = (name) => page.getByRole('region', { name, exact: true });
const row = (...texts) => texts.reduce((rows, hasText) => rows.filter({ hasText }), page.locator('tbody tr'));
const badge = (hasText) => page.locator('.title .badge', { hasText });
const figure = async (hasText) =>
  Number((await page.locator('.tile', { hasText }).locator('.figure').innerText()).replaceAll(',', ''));

/** With SCREENSHOTS set, saves the page as it is, light and dark. @param {string} name */
async function photograph(name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of ['dark', 'light']) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}-${colorScheme}.png`), fullPage: true });
  }
}

test('a new broker says what to do first', async () => {
  await page.goto(empty.url);
  assert.match(await page.locator('.empty').innerText(), new RegExp(`produce greetings -b ${empty.kafka}`));
  await photograph('empty');
  empty.run(['produce', 'greetings'], 'hello\n');
  empty.run(['consume', 'greetings', '--group', 'readers', '--from', 'start', '-n', '1']);
  await link('readers').waitFor();
});

test('groups come worst first, and the page follows them without a reload', async () => {
  await page.goto(demo.url);
  const worstFirst = /^billing.*Stalled.*analytics.*Falling behind.*emails\s+skipped records/is;
  await eventually('the faults show', async () => worstFirst.test((await row().allInnerTexts()).join()));
  await photograph('groups');
});

test('the slow group is replayed from a time on its chart, and that is undone', async () => {
  await page.goto(demo.url);
  await row(/falling behind/).getByRole('link').click();
  assert.equal(await page.locator('h1').innerText(), 'analytics');
  const plot = page.locator('.plot').first();
  const { width } = await plot.boundingBox();
  await plot.click({ position: { x: width * 0.85, y: 80 } });
  await button('Replay now').waitFor();
  assert.match(page.url(), /\/groups\/analytics\/replay\?to=as-of&time=\d{4}-/);
  assert.ok((await figure('processed twice')) > 0);
  assert.deepEqual(demo.replays('analytics'), [], 'a preview changes nothing');
  const previewed = await card('Preview').locator('td.strong').allInnerTexts();
  await photograph('replay');

  await button('Replay now').click();
  const banner = page.getByRole('status').filter({ hasText: 'Replayed' });
  await banner.waitFor();
  const [replay] = demo.replays('analytics');
  assert.deepEqual(replay.moves.map((it) => it.to.toLocaleString('en')), previewed);
  assert.ok(replay.moves.every((it) => it.to < it.from));
  await plot.locator('.mark.reset').waitFor({ state: 'attached' });

  await link('Undo', banner).click();
  await card('Preview').waitFor();
  await photograph('undo');
  await button('Undo it').click();
  await page.getByRole('status').filter({ hasText: `--undo ${replay.id}` }).waitFor();
  assert.deepEqual(demo.replays('analytics')[1].moves.map((it) => it.to), replay.moves.map((it) => it.from));
  await photograph('group-slow');
});

test('a paused group stands still until it is resumed', async () => {
  await page.goto(`${demo.url}groups/shipping`);
  await button('Pause').click();
  await page.getByText('Paused: all topics').waitFor();
  await badge('paused').waitFor();
  const [commits, lag] = [demo.commits('shipping'), await figure(/^Lag/)];
  await eventually('more has arrived', async () => (await figure(/^Lag/)) > lag);
  assert.deepEqual(demo.commits('shipping'), commits);
  await photograph('group-paused');
  await button('Resume').click();
  await eventually('it reads on', () => demo.commits('shipping').every((it, place) => it > commits[place]));
});

test('a monitor shows groups and records, and offers no change', async () => {
  await page.goto(`${monitor.url}groups/billing`);
  await card('The record it is stuck on').getByText('<payment').waitFor();
  assert.equal(await page.locator('main').locator('form[method=post], [data-pick], [href*="/replay"]').count(), 0);
  await photograph('monitor');
});

test('the stuck group shows its record, which can be skipped', async () => {
  await page.goto(`${demo.url}groups/billing`);
  await card('The record it is stuck on').getByText('<payment').waitFor();
  await photograph('group-stuck');
  await link('Skip this record').click();
  await button('Skip it').waitFor();
  assert.equal(await figure('will not be read'), 1);
  await photograph('skip');
  await button('Skip it').click();
  await card('Skips').getByText('10 to 10 · 1 record').waitFor();
  await eventually('it reads on', () => demo.commits('billing')[1] > 11);
});

test('skipped records are recovered', async () => {
  await page.goto(`${demo.url}skips`);
  const entry = row('emails', 'orders:0');
  await link('Recover', entry).waitFor();
  await photograph('skips');
  await link('Recover', entry).click();
  await button('Recover them').click();
  await entry.filter({ hasText: 'recovered' }).getByRole('button', { name: 'Dismiss' }).click();
  await page.waitForURL(`${demo.url}skips`);
  assert.equal(await entry.count(), 0);
});

test('records are browsed by offset and by time', async () => {
  await page.goto(`${demo.url}topics`);
  await photograph('topics');
  await link('orders').click();
  await page.getByLabel('From offset').fill('5');
  await button('Show').click();
  await page.waitForURL(/offset=5/);
  const first = card('Records').locator('tbody tr').first();
  assert.match(await first.innerText(), /^5\s.*order-10010/s);
  await photograph('topic');
  await link('Newer').click();
  await page.waitForURL(/offset=25/);
  const time = await first.locator('time').getAttribute('datetime');
  await page.getByLabel('Or from time').fill(time);
  await button('Show').click();
  await page.waitForURL(/time=/);
  assert.equal(await first.locator('time').getAttribute('datetime'), time);
  await first.getByRole('link').click();
  assert.match(await page.locator('pre').innerText(), /"currency":"EUR"/);
  await photograph('record');
});

test('the keyboard alone reaches every section, a group, and a time on its chart', async () => {
  await page.goto(demo.url);
  for (const [key, name, text] of [['3', 'nodes', 'controller'], ['4', 'alerts', 'tidelog.lag']]) {
    await page.keyboard.press(key);
    await page.waitForURL(demo.url + name);
    await row(text).first().waitFor();
    await photograph(name);
  }
  await page.keyboard.press('1');
  await page.waitForURL(demo.url);
  await page.keyboard.type('/ship');
  await eventually('one group is left', async () => (await row().count()) === 1 && page.url().endsWith('?q=ship'));
  for (const key of ['Escape', 'j', 'Enter']) await page.keyboard.press(key);
  await page.waitForURL(/shipping$/);
  await eventually('a chart has the focus', async () => {
    await page.keyboard.press('Tab');
    return page.locator('.plot:focus').count();
  });
  await page.keyboard.press('Shift+ArrowLeft');
  assert.match(await page.locator('output').first().innerText(), /\d\d:\d\d:\d\d/);
  await page.keyboard.press('Enter');
  await card('Preview').waitFor();
});

test('the chosen theme outlasts the page, and a phone needs no sideways scrolling', async () => {
  const background = () =>
    page.locator('body').evaluate((body) => body.computedStyleMap().get('background-color').toString());
  await page.goto(`${demo.url}groups/analytics`);
  const light = await background();
  await button('Theme').click();
  await page.reload();
  assert.notEqual(await background(), light);
  await button('Theme').click();
  assert.equal(await background(), light);

  const desk = page.viewportSize();
  await page.setViewportSize({ width: 390, height: 800 });
  assert.equal(await page.locator('html').evaluate((html) => html.scrollWidth), 390);
  await photograph('phone');
  await page.setViewportSize(desk);
});

test('hostile names and records are shown as text, and their links work', async () => {
  demo.run(['produce', 'notes'], `${HOSTILE}\n${HOSTILE}\n`);
  for (const name of [HOSTILE, '..']) {
    demo.run(['consume', 'notes', '--group', name, '--from', 'start', '-n', '1']);
    await page.goto(demo.url);
    await link(name).click();
    await card('The record it stopped at').waitFor();
    assert.equal(await page.locator('h1').innerText(), name);
    assert.equal(await page.title(), `${name} · Tidelog`);
    assert.equal(await page.locator('pre').innerText(), HOSTILE);
    assert.equal(await page.locator('main').locator('img, script').count(), 0);
    if (name === HOSTILE) await photograph('hostile');
    await link('Replay…').click();
    await page.getByLabel('Move the group to').selectOption('earliest');
    await button('Preview').click();
    await button('Replay now').click();
    await eventually('it is at the start', () => demo.commits(name)[0] === 0);
  }
});

test('a replay needs no script', async () => {
  const plain = await openPage(browser, troubles, { javaScriptEnabled: false });
  await plain.goto(`${empty.url}groups/readers/replay?to=offset&offset=0`);
  await plain.getByRole('button', { name: 'Replay now' }).click();
  await eventually('it is at the start', () => empty.commits('readers')[0] === 0);
});

test('a page says when its broker no longer answers', async () => {
  await page.goto(`${empty.url}groups/nobody`);
  assert.match(await page.getByRole('alert').innerText(), /no group named "nobody"/);
  await photograph('not-found');
  await page.goto(empty.url);
  await button('Live').waitFor();
  await empty.stop();
  await button('No answer').waitFor();
});
