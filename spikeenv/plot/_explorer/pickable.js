// Shows a PNG, and tells Python where each drag on it began and ended, in its pixels.
function render({ model, el }) {
  const image = el.appendChild(document.createElement("img"));
  const band = el.appendChild(document.createElement("div"));
  image.draggable = false;
  let start = null;

  const show = () => {
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(new Blob([model.get("png")], { type: "image/png" }));
    image.alt = model.get("words");
  };
  const place = (event) => {
    const box = image.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  };
  const inPixels = ([x, y]) => [x * image.naturalWidth, y * image.naturalHeight];
  image.onpointerdown = (event) => {
    start = event.button === 0 ? place(event) : null;
    image.setPointerCapture(event.pointerId);
  };
  image.onpointermove = (event) => {
    if (!start) return;
    const [xs, ys] = place(event).map((end, axis) => [start[axis], end]);
    const edges = [Math.min(...ys), 1 - Math.max(...xs), 1 - Math.max(...ys), Math.min(...xs)];
    band.style.cssText = `display: block; inset: ${edges.map((e) => `${100 * e}%`).join(" ")}`;
  };
  image.onpointerup = (event) => start && model.send([start, place(event)].map(inPixels));
  image.onlostpointercapture = () => {
    start = null;
    band.style.cssText = "";
  };
  model.on("change:png", show);
  show();

  // JupyterLab takes the keys of a focused control, and "m" would wipe the cell's output.
  const explorer = () => el.closest(".spikeenv-explorer");
  const keepKey = ({ ctrlKey, metaKey, shiftKey, key, target }) => {
    const isCommand = ctrlKey || metaKey || (shiftKey && key === "Enter");
    if (explorer()?.contains(target)) target.toggleAttribute("data-lm-suppress-shortcuts", !isCommand);
  };
  window.addEventListener("keydown", keepKey, true);
  // It marks widgets as disconnected when their kernel restarts, but not when it is shut down.
  const kernel = () => model.widget_manager?.kernel?.id;
  const own = kernel();
  const check = () => kernel() !== own && explorer()?.classList.add("jupyter-widgets-disconnected");
  const timer = setInterval(check, 500);
  return () => {
    clearInterval(timer);
    window.removeEventListener("keydown", keepKey, true);
  };
}

export default { render };
