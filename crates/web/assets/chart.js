// A cursor on the charts, moved by pointer or keys, with which a time is picked.
'use strict';

/** How many presses of an arrow cross a chart. */
const CHART_STEPS = 60;

/** @type {number | null} */
let cursorMs = null;

/** @param {SVGSVGElement} plot @returns {[number, number]} */
function spanOf(plot) {
  return [Number(plot.dataset.from), Number(plot.dataset.to)];
}

/** Moves the cursor of every chart, and shows the nearest reading. @param {number | null} atMs */
function moveCursor(atMs) {
  cursorMs = atMs;
  for (const plot of document.querySelectorAll('.plot')) {
    const [cursor, output] = [plot.querySelector('.cursor'), plot.parentElement.querySelector('output')];
    cursor.setAttribute('visibility', atMs === null ? 'hidden' : 'visible');
    output.value = '';
    if (atMs === null) continue;
    const [from, to] = spanOf(plot);
    for (const end of ['x1', 'x2']) cursor.setAttribute(end, `${((atMs - from) * 100) / (to - from)}%`);
    const readings = JSON.parse(plot.dataset.readings);
    const isMeasured = readings[0]?.[0] <= atMs;
    const [nearest] = readings.sort(([one], [other]) => Math.abs(one - atMs) - Math.abs(other - atMs));
    const time = new Date(atMs).toISOString().slice(0, 19).replace('T', ' ');
    output.value = isMeasured ? `${time} · ${nearest[1]}` : time;
  }
}

/** @param {SVGSVGElement} plot @param {number} atMs */
function moveWithin(plot, atMs) {
  const [from, to] = spanOf(plot);
  moveCursor(Math.min(to, Math.max(from, atMs)));
}

/** @param {SVGSVGElement} plot @param {MouseEvent} event */
function follow(plot, event) {
  const [[from, to], box] = [spanOf(plot), plot.getBoundingClientRect()];
  moveWithin(plot, from + ((event.clientX - box.left) / box.width) * (to - from));
}

/** @param {SVGSVGElement} plot */
function pick(plot) {
  if (!plot.dataset.pick || cursorMs === null) return;
  const time = `${new Date(cursorMs).toISOString().slice(0, 19)}Z`;
  location.assign(new URL(plot.dataset.pick + time, document.baseURI));
}

document.addEventListener('pointermove', (event) => {
  const plot = event.target.closest?.('.plot');
  if (plot) follow(plot, event);
  else if (cursorMs !== null && !document.activeElement.matches('.plot')) moveCursor(null);
});

document.addEventListener('click', (event) => {
  const plot = event.target.closest('.plot');
  if (!plot) return;
  follow(plot, event);
  pick(plot);
});

document.addEventListener('focusout', ({ target }) => target.matches?.('.plot') && moveCursor(null));

document.addEventListener('keydown', (event) => {
  const plot = event.target.closest('.plot');
  if (!plot || event.altKey || event.metaKey) return;
  if (event.key === 'Enter') pick(plot);
  const [from, to] = spanOf(plot);
  const [at, step] = [cursorMs ?? to, ((to - from) / CHART_STEPS) * (event.shiftKey ? 10 : 1)];
  const next = { ArrowLeft: at - step, ArrowRight: at + step, Home: from, End: to }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  moveWithin(plot, next);
});
