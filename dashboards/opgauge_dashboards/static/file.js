// Filters, sorts and pages the cases of a report's file, which has no server to do it.
(() => {
  const table = document.getElementById("table");
  if (!table) return;

  const FIELDS = ["case", "op", "dtype", "check", "verdict", "base", "head", "change", "speedup"];
  const rowsAtOnce = Number(table.dataset.rowsAtOnce);
  const [form, pager] = [".filters", ".pager nav"].map((selector) => document.querySelector(selector));
  const [previous, place, next] = pager.children;
  const lines = [...document.getElementById("lines").content.children].map((row, urgency) => {
    const values = JSON.parse(row.dataset.line);
    return { row, urgency, ...Object.fromEntries(FIELDS.map((field, index) => [field, values[index]])) };
  });
  let [page, sort, descending] = [0, "verdict", false];

  function matching() {
    const { q, ...wanted } = Object.fromEntries(new FormData(form));
    const words = q.toLowerCase().split(/\s+/);
    const filters = Object.entries(wanted).filter(([, value]) => value);
    return lines.filter(
      (line) => filters.every(([field, value]) => line[field] === value) && words.every((word) => line.case.toLowerCase().includes(word)),
    );
  }

  function compare(first, second) {
    const [one, other] = [first, second].map((line) => line[sort === "verdict" ? "urgency" : sort]);
    const byUnit = one !== null && ["base", "head"].includes(sort) && (first.check === "accuracy") - (second.check === "accuracy");
    return (one === null) - (other === null) || byUnit || ((one > other) - (one < other)) * (descending ? -1 : 1);
  }

  function show(wantedPage) {
    const chosen = matching().sort(compare);
    const pages = Math.ceil(chosen.length / rowsAtOnce);
    page = Math.max(0, Math.min(wantedPage, pages - 1));
    table.querySelector("tbody").replaceChildren(...chosen.slice(page * rowsAtOnce, (page + 1) * rowsAtOnce).map((line) => line.row));
    place.textContent = pages ? `Page ${page + 1} of ${pages}` : "No case matches these filters";
    [previous.disabled, next.disabled] = [page === 0, page >= pages - 1];
  }

  table.addEventListener("click", ({ target }) => {
    if (!target.dataset.sort) return;
    descending = target.dataset.sort === sort ? !descending : ["base", "head", "change", "speedup"].includes(target.dataset.sort);
    sort = target.dataset.sort;
    table.querySelector("[aria-sort]").removeAttribute("aria-sort");
    target.parentElement.setAttribute("aria-sort", descending ? "descending" : "ascending");
    show(0);
  });
  pager.addEventListener("click", ({ target }) => target.dataset.turn && show(page + Number(target.dataset.turn)));
  form.addEventListener("input", () => show(0));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = pager.hidden = false;
  show(0);
})();
