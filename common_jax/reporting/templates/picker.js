for (const picker of document.querySelectorAll(".picker")) {
  const controls = picker.firstElementChild;
  const select = controls.querySelector("select");
  const [previous, next] = controls.querySelectorAll("button");
  const panels = picker.querySelectorAll(":scope > .panel");
  const show = (index) => {
    select.selectedIndex = index;
    panels.forEach((panel, place) => (panel.hidden = place !== index));
    previous.disabled = index === 0;
    next.disabled = index === panels.length - 1;
  };
  select.addEventListener("change", () => show(select.selectedIndex));
  previous.addEventListener("click", () => show(select.selectedIndex - 1));
  next.addEventListener("click", () => show(select.selectedIndex + 1));
  controls.hidden = false;
  show(0);
}
