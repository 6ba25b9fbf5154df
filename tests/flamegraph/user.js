// Does what a user would, and logs what they would see.
const all = (selector) => [...document.querySelectorAll(selector)];
const box = (start) => all("#boxes g").find((each) => each.textContent.startsWith(start));
const width = (start) => box(start).querySelector("rect").getBoundingClientRect().width;
const point = (element, type) => {
  const { x, y, height } = element.getBoundingClientRect();
  document.elementFromPoint(x + 2, y + height / 2).dispatchEvent(new MouseEvent(type, { bubbles: true }));
};

console.log(`shown: ${all("#boxes text").map((text) => text.textContent).join("|")}`);
point(box("]]"), "mouseover");
console.log(`hovered: ${all("#details")[0].textContent}`);

const before = width("parse");
point(box("parse"), "click");
console.log(`zoomed: ${Math.round(width("parse") / before)} times as wide, ${box("tiny") ? "with" : "no"} detail`);

for (const text of ["^(parse|copy)$", "<b x=("]) {
  const [search] = all("#search");
  search.value = text;
  search.dispatchEvent(new Event("input"));
  console.log(`${text} ${all("#found")[0].textContent} in ${all(".match").length} boxes`);
}

point(all("#reset")[0], "click");
console.log(`reset: ${width("parse") === before}`);
console.log(`scripts: ${all("script").length}`);
