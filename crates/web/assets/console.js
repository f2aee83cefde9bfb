// What every page gains from a script: a choice of theme, fresh figures, keys, and buttons that copy.
'use strict';

const REFRESH_MS = 3000;
const PATIENCE_MS = 30000;
const root = document.documentElement;

/** Storage may be forbidden, and the theme then lasts for one page. @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch (error) {
    console.info('the theme cannot be stored', error);
  }
}

// This runs before the first paint, so that a page never flashes in the other theme.
root.dataset.script = '';
withStorage((storage) => (root.dataset.theme = storage.getItem('tidelog-theme') ?? ''));

/** Choosing what the system has means following the system again. */
function switchTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  root.dataset.theme = next === system ? '' : next;
  withStorage((storage) => storage.setItem('tidelog-theme', root.dataset.theme));
}

/**
 * Makes `shown` like `fresh` in place, so that focus, selection and what is being typed survive.
 * @param {Node} shown
 * @param {Node} fresh
 */
function morph(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName) {
    shown.replaceWith(fresh);
  } else if (!(shown instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.matches('input, output, .cursor, [aria-busy]')) {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
    wanted.forEach((node, place) => (old[place] ? morph(old[place], node) : shown.append(node)));
    old.slice(wanted.length).forEach((node) => node.remove());
  }
}

/** @param {Element} element @returns {string} where it leads, if it is a link or a form's button */
function destination(element) {
  return element.href ?? element.form?.action ?? '';
}

async function refresh() {
  const asked = location.href;
  const reply = await fetch(asked, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  const fresh = new DOMParser().parseFromString(await reply.text(), 'text/html');
  if (asked !== location.href) return;
  const [main, focused] = [document.querySelector('main'), destination(document.activeElement)];
  const hadFocus = main.contains(document.activeElement);
  morph(main, fresh.querySelector('main'));
  // Rows change places. The focus stays with what it was on, and never passes to another group's button.
  if (hadFocus && destination(document.activeElement) !== focused) {
    const same = [...main.querySelectorAll('a, button')].find((it) => destination(it) === focused);
    (same ?? main).focus({ preventScroll: true });
  }
}

/** @param {HTMLButtonElement} button */
function keepFresh(button) {
  const isOn = () => button.ariaPressed === 'true';
  const show = (failed) => {
    const whileOn = failed ? ['No answer', 'bad'] : ['Live', 'good'];
    [button.textContent, button.className] = isOn() ? whileOn : ['Frozen', ''];
  };
  const tick = async () => {
    if (isOn() && !document.hidden) await refresh().then(() => show(false), () => show(true));
    setTimeout(tick, REFRESH_MS);
  };
  button.addEventListener('click', () => {
    button.ariaPressed = String(!isOn());
    show(false);
  });
  show(false);
  setTimeout(tick, REFRESH_MS);
}

/** @param {HTMLInputElement} field */
function filterWhileTyping(field) {
  let timer;
  field.addEventListener('input', () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const url = new URL(field.form.action);
      if (field.value) url.searchParams.set(field.name, field.value);
      history.replaceState(null, '', url);
      refresh().catch(() => field.form.submit());
    }, 150);
  });
}

/** @param {HTMLButtonElement} button */
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Over plain HTTP from another machine there is no clipboard, and the selection has to do.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = 'Copied';
}

/** @param {number} step */
function moveToRow(step) {
  const links = [...document.querySelectorAll('tbody tr')].map((row) => row.querySelector('a')).filter(Boolean);
  const place = links.findIndex((link) => link.closest('tr').contains(document.activeElement));
  links[Math.max(0, place + step)]?.focus();
}

document.addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches('input, select')) {
    if (event.key === 'Escape') event.target.blur();
    return;
  }
  const target = [...document.querySelectorAll('[aria-keyshortcuts]')].find((it) => it.ariaKeyShortcuts === event.key);
  if (target) {
    event.preventDefault();
    target.focus();
    target.click();
  } else if (event.key === 'j' || event.key === 'k') {
    moveToRow(event.key === 'j' ? 1 : -1);
  }
});

document.addEventListener('click', ({ target }) => {
  if (target.matches('#theme')) switchTheme();
  if (target.matches('[data-copy]')) copy(target);
});

document.addEventListener('mouseover', ({ target }) => {
  if (target instanceof HTMLTimeElement) target.title = new Date(target.dateTime).toString();
});

// A second click must not replay twice.
document.addEventListener('submit', ({ target, submitter }) => {
  if (target.method !== 'post') return;
  Object.assign(submitter, { disabled: true, ariaBusy: 'true', textContent: 'Working…' });
});

// The back button may bring a page back as it was left, with such a button.
addEventListener('pageshow', ({ persisted }) => persisted && location.reload());

document.addEventListener('DOMContentLoaded', () => {
  document.querySelectorAll('#live').forEach(keepFresh);
  document.querySelectorAll('.filter input').forEach(filterWhileTyping);
});
