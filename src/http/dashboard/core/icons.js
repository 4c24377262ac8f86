// Line icons, each a path on a grid of 24 by 24.

const SVG = "http://www.w3.org/2000/svg";

const PATHS = {
  cameras: "M3 7h12v10H3zM15 11l6-3v8l-6-3",
  events: "M3 12h4l3-7 4 14 3-7h4",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  counts: "M5 20v-7M12 20V5M19 20V10",
  alerts: "M5 17c2-2 1-12 7-12s5 10 7 12zM10 20h4",
  fleet: "M4 5h16v5H4zM4 14h16v5H4zM7.5 7.5h.1M7.5 16.5h.1",
  system: "M4 7h9M17 7h3M15 4.5v5M4 17h3M11 17h9M9 14.5v5",
  lines: "M5 19L19 5M12 12l5 5M17 13.5V17h-3.5",
  zones: "M4 9l9-5 7 6-3 10H7z",
  ignore: "M5 5h14v14H5zM5 19L19 5",
  masks: "M3 12c5-8 13-8 18 0-5 8-13 8-18 0M5 19L19 5",
  ground: "M8 6h8l5 12H3zM12 6v12M5.8 11.5h12.4",
  up: "M12 19V5M6 11l6-6 6 6",
  down: "M12 5v14M6 13l6 6 6-6",
  moved: "M4 9h15l-4-4M20 15H5l4 4",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.1",
  track: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5M12 12h.1",
  add: "M12 5v14M5 12h14",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.classList.add("icon");
  svg.ariaHidden = true;
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
