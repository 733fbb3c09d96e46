// While what a page shows can change, fetches the page again and renews the parts that are marked `data-fresh`.
(() => {
  const PAUSE_MS = 2000;
  const LONGEST_WAIT_MS = 20000;
  const address = document.body.dataset.live;
  const stale = document.getElementById("stale");
  let answeredAt = new Date();
  const shown = new Map();
  const CONTROLS = "a, button, summary, [tabindex]";

  // Renewing would lose what is being typed or selected.
  function isInUse(part) {
    const selection = getSelection();
    return part.querySelector(".menu[open]") || (!selection.isCollapsed && part.contains(selection.anchorNode));
  }

  function renew(part, fresh) {
    const content = fresh?.innerHTML.replace(/name="once" value="\w+"/g, ""); // a form's key is new each time
    if (!fresh || shown.get(part) === content || isInUse(part)) return;
    shown.set(part, content);
    const wasAtEnd = part.scrollTop + part.clientHeight >= part.scrollHeight - 8;
    const all = (selector) => [...part.querySelectorAll(selector)];
    const focused = all(CONTROLS).find((each) => each === document.activeElement);
    const placeOf = (details) => details.closest("[id]").id + details.querySelector("summary").textContent;
    const opened = all("details[open]").map(placeOf);
    part.replaceChildren(...fresh.childNodes);
    all("details").forEach((each) => (each.open = opened.includes(placeOf(each))));
    document.dispatchEvent(new Event("refreshed"));
    // The focus goes to the same control or to none, lest a key meant for one press another.
    const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent;
    if (focused) all(CONTROLS).find((each) => nameOf(each) === nameOf(focused))?.focus({ preventScroll: true });
    if (wasAtEnd) part.scrollTop = part.scrollHeight;
  }

  // A service that is restarting does not answer for a while, so this goes on.
  function sayStale() {
    stale.querySelector("time").textContent = answeredAt.toLocaleString();
    stale.hidden = false;
    return true;
  }

  // Whether to go on.
  async function refresh() {
    const reply = await fetch(address, { signal: AbortSignal.timeout(LONGEST_WAIT_MS) });
    if (reply.status >= 500) return sayStale();
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    [answeredAt, stale.hidden] = [new Date(), true];
    if (!page.body.dataset.live) {
      if (document.querySelector(".menu[open]")) return true; // a note may be half written
      location.reload(); // with the work done, all of the page may differ, as a run's does
      return false;
    }
    for (const part of document.querySelectorAll("[data-fresh]")) renew(part, page.getElementById(part.id));
    document.title = page.title;
    return true;
  }

  async function follow() {
    if (document.hidden || (await refresh().catch(sayStale))) setTimeout(follow, PAUSE_MS);
  }
  setTimeout(follow, PAUSE_MS);
})();
