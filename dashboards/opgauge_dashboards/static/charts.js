// Draws each chart when it first comes into view, in the colours of the theme.
(() => {
  const plots = document.querySelectorAll(".plot");
  if (!plots.length) return;

  const { plotly: address } = document.currentScript.dataset; // a report's file has Plotly in it
  const loaded = new Promise((onload) => {
    if (address) document.head.append(Object.assign(document.createElement("script"), { src: address, onload }));
    else onload();
  });
  const drawn = new Set();

  function figureOf(plot) {
    const style = getComputedStyle(plot);
    const colour = (name) => style.getPropertyValue(name).trim();
    const isColour = (key, value) => /color$|^1$/.test(key) && /^--[a-z0-9-]+$/.test(value) && colour(value);
    const { data, layout } = JSON.parse(plot.nextElementSibling.textContent, (key, value) =>
      typeof value === "string" && isColour(key, value) ? colour(value) : value,
    );
    if (plot.clientWidth < 500 && layout.annotations?.length > 1) {
      for (const note of layout.annotations) note.text = note.name ?? note.text; // its short form
    }
    const axis = {
      automargin: true,
      fixedrange: true, // so that a finger on a chart scrolls the page
      zeroline: false,
      ticklabelstandoff: 4,
      gridcolor: colour("--line"),
      title: { standoff: 8, font: { size: 12 } },
    };
    layout.template = {
      layout: {
        font: { family: style.fontFamily, size: 11, color: colour("--muted") },
        paper_bgcolor: colour("--surface"),
        plot_bgcolor: colour("--surface"),
        margin: { l: 8, r: 20, t: 8, b: 8 },
        showlegend: true,
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { size: 12, color: colour("--text") } },
        hovermode: "closest",
        hoverlabel: { bgcolor: colour("--surface"), bordercolor: colour("--line-strong"), align: "left", font: { color: colour("--text") } },
        dragmode: false,
        xaxis: axis,
        yaxis: axis,
      },
    };
    return { data, layout, config: { displayModeBar: false, responsive: true, showTips: false } };
  }

  async function draw(plot) {
    await loaded;
    await Plotly.newPlot(plot, figureOf(plot));
    plot.on("plotly_hover", ({ points }) => plot.classList.toggle("leads", Boolean(points[0].customdata)));
    plot.on("plotly_unhover", () => plot.classList.remove("leads"));
    plot.on("plotly_click", ({ points: [{ customdata }], event }) => {
      if (customdata) open(customdata, event.ctrlKey || event.metaKey ? "_blank" : "_self");
    });
    drawn.add(plot);
  }

  const watcher = new IntersectionObserver(
    (seen) => {
      for (const { target, isIntersecting } of seen) {
        if (!isIntersecting) continue;
        watcher.unobserve(target);
        draw(target);
      }
    },
    { rootMargin: "1500px" },
  );
  plots.forEach((plot) => watcher.observe(plot));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach(draw));
})();
