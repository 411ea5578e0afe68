const HINT = "Click to zoom, / to search, Esc to reset";
const hint = document.getElementById("hint");
const boxes = [...document.getElementById("frames").children].map((element) => {
  const [left, width, top] = ["x", "width", "y"].map((key) => parseFloat(element.getAttribute(key)));
  return { element, left, width, top, name: element.firstChild.textContent.split("\n")[0] };
});

function zoom(focus) {
  for (const box of boxes) {
    const [inner, outer] = box.top < focus.top ? [focus, box] : [box, focus];
    const middle = inner.left + inner.width / 2;
    const isShown = outer.left <= middle && middle <= outer.left + outer.width;
    box.element.style.display = isShown ? "" : "none";
    if (!isShown) continue;
    const width = (100 * inner.width) / focus.width;
    box.element.setAttribute("x", `${(100 * (inner.left - focus.left)) / focus.width}%`);
    box.element.setAttribute("width", `${width}%`);
    box.element.lastChild.textContent = width >= 1.5 ? box.name : "";
  }
}

function search(text) {
  let [share, end] = [0, 0];
  for (const box of boxes) {
    const isFound = Boolean(text) && box.top > 0 && box.name.toLowerCase().includes(text.toLowerCase());
    box.element.classList.toggle("found", isFound);
    // Callers come first, so a box that lies before `end` is already counted.
    if (isFound && box.left + box.width / 2 > end) [share, end] = [share + box.width, box.left + box.width];
  }
  hint.textContent = text ? `${share.toFixed(1)}% matches ${text}` : HINT;
}

for (const box of boxes) box.element.addEventListener("click", () => zoom(box));
addEventListener("keydown", (event) => {
  if (event.key === "/") {
    event.preventDefault();
    search(prompt("Search for"));
  } else if (event.key === "Escape") {
    zoom(boxes[0]);
    search("");
  }
});
search("");
