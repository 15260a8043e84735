// Shows a PNG, and tells Python where each drag on it began and ended, in shares of its size.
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
  image.onpointerup = (event) => start && model.send([start, place(event)]);
  image.onlostpointercapture = () => {
    start = null;
    band.style.cssText = "";
  };
  model.on("change:png", show);
  show();
}

export default { render };
