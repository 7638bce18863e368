// Keeps the page fresh. On each server-sent event it fetches the page again and changes only what
// differs, so focus, typed text, selections and open details are left as they are.

const STALE_AFTER_MS = 25_000;
const RETRY_MS = 3_000;

let stream = null;
let updatedAt = Date.now();
let watchedSince = Date.now();
let problem = null;
let refreshing = false;
let wanted = false;

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // A field's attributes hold only its default, so setting them does not erase what was typed.
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!(old.matches("select") && old === document.activeElement)) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving a node blurs it, so the other nodes are arranged around the focused node.
  let after = null;
  for (const [kept, node] of pairs.reverse()) {
    if (kept) morph(kept, node);
    const child = kept ?? node;
    const placed = kept && child.nextSibling === after;
    if (kept?.contains(document.activeElement)) {
      while (child.nextSibling !== after) old.insertBefore(child.nextSibling, child);
    } else if (!placed) {
      old.insertBefore(child, after);
    }
    after = child;
  }
}

function keyOf(node) {
  return `${node.nodeName} ${node.getAttribute?.("id") ?? node.getAttribute?.("action") ?? ""}`;
}

async function load() {
  const reply = await fetch(location.href, {
    headers: { "X-Stablehand-Refresh": "1" },
    signal: AbortSignal.timeout(STALE_AFTER_MS),
  });
  if (reply.status === 401) return "You have been signed out. Reload to sign in.";
  if (!reply.ok) return `Stablehand answers with error ${reply.status}.`;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  document.title = fresh.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    morph(region, fresh.getElementById(region.id));
  }
  updatedAt = Date.now();
  return null;
}

async function refresh() {
  wanted = true;
  if (refreshing) return;
  refreshing = true;
  while (wanted) {
    wanted = false;
    problem = await load().catch(() => "Stablehand is not answering.");
  }
  refreshing = false;
  showAge();
}

function showAge() {
  const silent = Date.now() - Math.max(updatedAt, watchedSince) > STALE_AFTER_MS;
  const why = problem ?? (silent ? "Updates have stopped." : null);
  const seconds = Math.round((Date.now() - updatedAt) / 1000);
  const age = seconds < 120 ? `${seconds}s` : `${Math.round(seconds / 60)}m`;
  const label = document.getElementById("age");
  label.textContent = seconds < 3 ? "Updated just now" : `Updated ${age} ago`;
  label.className = `age state ${why ? "warn" : "ok"}`;
  const banner = document.getElementById("stale");
  const text = why ? `This page is out of date. ${why}` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !why;
}

function connect() {
  stream?.close();
  stream = null;
  if (document.hidden) return;
  const own = (stream = new EventSource(document.body.dataset.events));
  own.onmessage = refresh;
  own.onerror = () => {
    // A browser gives up for good on an error status, which a proxy sends during a restart.
    own.close();
    setTimeout(() => own === stream && refresh().then(connect), RETRY_MS);
  };
}

document.addEventListener("visibilitychange", () => {
  watchedSince = Date.now();
  connect();
});
setInterval(showAge, 1000);
showAge();
connect();
