// What every page has. All of them can be read and used without it.
(() => {
  const showCopyButtons = () => document.querySelectorAll("[data-copy]").forEach((button) => (button.hidden = false));
  const showEndsOfLogs = () => document.querySelectorAll(".log").forEach((log) => (log.scrollTop = log.scrollHeight));
  const openMenus = () => document.querySelectorAll(".menu[open]");

  function copy(button) {
    // The clipboard API is there over HTTPS only, and a lab's service often has none.
    getSelection().selectAllChildren(button.previousElementSibling);
    const copied = document.execCommand("copy");
    if (copied) getSelection().removeAllRanges(); // a selection holds back a live page
    button.textContent = copied ? "Copied" : "Press Ctrl-C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-copy]")) copy(target);
    openMenus().forEach((menu) => (menu.open = menu.contains(target)));
  });

  // Arrow keys change a closed list at each step, so only a choice with the pointer sends the form.
  let byPointer = false;
  document.addEventListener("pointerdown", () => (byPointer = true));
  document.addEventListener("keydown", ({ key }) => {
    byPointer = false;
    for (const menu of key === "Escape" ? openMenus() : []) {
      menu.open = false;
      menu.querySelector("summary").focus();
    }
  });
  document.addEventListener("change", ({ target }) => {
    if (byPointer && target.matches("[data-eager] select")) target.form.requestSubmit();
  });

  // An address that is to be pasted should hold only the filters that are set.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.matches("[data-eager]")) for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });

  // A page that the browser kept would send its forms under keys that have been answered.
  addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("[name=once]") && location.reload());
  document.addEventListener("refreshed", showCopyButtons);
  document.addEventListener("toggle", ({ target }) => target.querySelector(".log") && showEndsOfLogs(), true);
  showCopyButtons();
  showEndsOfLogs();
  const tabs = document.querySelector(".tabs");
  if (tabs) tabs.scrollLeft = (tabs.querySelector("[aria-current]")?.offsetLeft ?? 0) - tabs.clientWidth / 2;
})();
