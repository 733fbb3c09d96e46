// While a page's work is unfinished, fetches the page again and renews the parts that are marked `data-fresh`.
(() => {
  const PAUSE_MS = 2000;
  const address = document.body.dataset.live;
  const shown = new Map();

  function isInUse(part) {
    const selection = getSelection();
    const holdsFocus = part !== document.activeElement && part.contains(document.activeElement);
    return holdsFocus || part.querySelector("details[open]") || (!selection.isCollapsed && part.contains(selection.anchorNode));
  }

  function renew(part, fresh) {
    if (shown.get(part) === fresh.innerHTML) return true;
    if (isInUse(part)) return false;
    shown.set(part, fresh.innerHTML);
    const wasAtEnd = part.scrollTop + part.clientHeight >= part.scrollHeight - 8;
    part.replaceChildren(...fresh.childNodes);
    if (wasAtEnd) part.scrollTop = part.scrollHeight;
    return true;
  }

  // Whether to go on.
  async function refresh() {
    const reply = await fetch(address);
    if (reply.status >= 500) return true;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const pairs = [...document.querySelectorAll("[data-fresh]")].map((part) => [part, page.getElementById(part.id)]);
    if (pairs.some(([, fresh]) => !fresh) || (!page.body.dataset.live && page.title !== document.title)) {
      location.reload(); // it has become another page, as a run does when it ends
      return false;
    }
    const renewed = pairs.map(([part, fresh]) => renew(part, fresh));
    document.title = page.title;
    document.dispatchEvent(new Event("refreshed"));
    return Boolean(page.body.dataset.live) || renewed.includes(false);
  }

  async function follow() {
    // A service that is restarting does not answer for a while.
    if (document.hidden || (await refresh().catch(() => true))) setTimeout(follow, PAUSE_MS);
  }
  setTimeout(follow, PAUSE_MS);
})();
